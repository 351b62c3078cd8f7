"""The units of a hidden layer."""

from ..models.activation import UNITS_OF
from ..units import FAMILIES, Binary, Gaussian, Layer, Units

UnitType = str | type[Units]


def layer(size: int, hidden: UnitType, activation: str | None = None, n_real: int = 0) -> Layer:
    """With "auto", binary units, and a Gaussian one for each of `n_real` visible ones.

    Gaussian units carry the linear correlations of real columns, which binary units model
    poorly. Binary units, at least half of the layer, carry clusters.
    """
    if hidden == "auto" and activation is not None:
        hidden = UNITS_OF[activation]
    if hidden != "auto":
        family = FAMILIES[hidden] if isinstance(hidden, str) else hidden
        return Layer((family(size),) if size else ())
    n_gaussian = min(n_real, size // 2)
    blocks = Binary(size - n_gaussian), Gaussian(n_gaussian)
    return Layer(tuple(block for block in blocks if block.size))
