"""The gradient of sum_i log p(x_i | the other units), for a machine of visible units alone."""

from torch import Tensor

from ..models.machine import Machine
from .ascent import Direction
from .loop import Batch, Measures


class PseudoLikelihood:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def direction(self, number: int, data: Tensor, batch: Batch) -> Direction:
        machine, layer = self.machine, self.machine.units
        features = layer.features(data)
        residual = (features - machine.mean(0, machine.field(0, data))) / len(data)
        half = layer.correlate(data, residual)  # A coupling enters the fields of both its units.
        return Direction(half + half.T, residual.sum(0), features.mean(0), lambda side: features)

    def measure(self, data: Tensor) -> Measures:
        return {}

    def state(self) -> dict[str, Tensor]:
        return {}
