"""The units of a hidden layer, and how active they start."""

from ..models.activation import UNITS_OF
from ..units import FAMILIES, Binary, Gaussian, Layer, Units
from . import heuristics

UnitType = str | type[Units]

_ACTIVE_UNITS, _LEAST_ACTIVITY, _DEEP_ACTIVITY = 32, 0.1, 0.075


def activity(n_units: int) -> float:
    """A wide binary layer starts sparse: it learns as well, and fewer units flip in a sweep."""
    sparse = min(0.5, max(_LEAST_ACTIVITY, _ACTIVE_UNITS / n_units))
    return sparse if heuristics.active.sparse_start else 0.5


def deep_activity() -> float:
    """Half-on even layers would drown the layer below in noise, and unsettle mean field."""
    return _DEEP_ACTIVITY if heuristics.active.deep_sparse_start else 0.5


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
