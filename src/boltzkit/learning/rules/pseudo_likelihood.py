"""The gradient of sum_i log p(x_i | the other units), for a machine of visible units alone."""

from torch import Tensor

from .errors import compare
from .protocol import Direction, Rule


class PseudoLikelihood(Rule):
    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        machine, layer = self.machine, self.machine.units
        features = layer.features(data)
        errors = compare(features, machine.mean(0, machine.field(0, data), True))
        weights = machine.coupling.correlation_both_ways(layer, data, errors.values)
        return Direction(weights, errors.sums, errors.target_means, lambda side: features)
