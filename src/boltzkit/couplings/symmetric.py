"""A symmetric matrix of weights within one layer."""

from collections.abc import Iterator

from ..units import Layer
from .dense import Dense


class Symmetric(Dense):
    """Both sides are the same layer, so the energy's term is -f' W f / 2."""

    _IS_SYMMETRIC = True

    def independent_runs(self, layer: Layer) -> Iterator[slice]:
        return (slice(unit, unit + 1) for unit in range(layer.size))
