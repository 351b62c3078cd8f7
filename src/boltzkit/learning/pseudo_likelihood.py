"""The gradient of sum_i log p(x_i | the other units), for a machine of visible units alone."""

import torch
from torch import Tensor

from ..kernels.products import add_transpose
from .rule import Direction, Rule


class PseudoLikelihood(Rule):
    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        machine, layer = self.machine, self.machine.units
        features = layer.features(data)
        residual = torch.sub(features, machine.mean(0, machine.field(0, data), True)).div_(
            len(data)
        )
        # A coupling enters the fields of both its units.
        weights = add_transpose(layer.correlate(data, residual))
        return Direction(weights, residual.sum(0), features.mean(0), lambda side: features)
