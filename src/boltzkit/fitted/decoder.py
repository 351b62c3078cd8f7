"""The way back from a deep machine's top layer.

Clamping that layer would only nudge the rest, which then falls into its likeliest mode. So the way
back is a ridge regression of rows on their top layer's fields, over rows drawn from the machine.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..learning.trained import Trained
from ..sampling import gibbs
from ..units import Layer

_FEWEST_ROWS, _ROWS_A_UNIT, _ROWS_AT_ONCE, _N_SWEEPS = 4096, 4, 512, 10
_RIDGE, _RAREST = 1e-4, 1e-4


def _inputs(top: Layer, means: Tensor) -> Tensor:
    """Return the logits of the units' means, and a column of ones."""
    shares = (means.double() + 1) / 2 if top.is_spins else means.double()
    return torch.nn.functional.pad(shares.logit(_RAREST), (0, 1), value=1.0)


class Decoder(NamedTuple):
    visible: Layer
    hidden: Layer
    coefficients: Tensor

    @classmethod
    def fit(cls, trained: Trained, size: int, encode: Callable[[Tensor], Tensor]) -> "Decoder":
        """`encode` maps visible states to the means of the `size` units on top."""
        machine, base, seed = trained.machine, trained.find_base(), trained.seed
        visible, hidden, n_rows = machine.visible, machine.layers[1], _ROWS_A_UNIT * size
        streams = random.streams(seed, max(_FEWEST_ROWS, n_rows), device=machine.device)
        gram = (_RIDGE * len(streams) * torch.eye(size + 1).double()).to(machine.device)
        cross = gram.new_zeros(size + 1, visible.width)
        gram[-1, -1] = 0  # The intercept is free.
        for counters in random.split(streams, 1).split(_ROWS_AT_ONCE):
            starts = base.draw(base.log_shares.expand(len(counters), -1), counters)
            gibbs.run(machine, chains := gibbs.Chains(starts, counters), _N_SWEEPS)
            rows = chains.states[:, : visible.size].contiguous()
            inputs = _inputs(hidden, encode(rows))
            gram += inputs.T @ inputs
            cross += inputs.T @ visible.features(rows).double()
        return cls(visible, hidden, torch.linalg.solve(gram, cross))

    def __call__(self, top_means: Tensor) -> Tensor:
        """Return the nearest means that the visible units can have."""
        means = (_inputs(self.hidden, top_means) @ self.coefficients).float()
        lowest, highest = (x.to(means) for x in self.visible.mean_range(_RAREST))
        return self.visible.mean(self.visible.field_for(means.clamp(lowest, highest)))
