"""The steps of a Potts model of a family, whose penalty differs from one pair of sites to the next.

Most pairs do not interact, and an even penalty must either keep their noise or shrink the few that
do. This one follows the weights as they are learned.
"""

import torch
from torch import Tensor

from ...models.machine import Machine
from ..rules.protocol import Direction
from ..settings import Settings
from .ascent import Ascent

_UPDATES_A_REVIEW = 20
_FREQUENCY_POWER, _LEAST_FREQUENCY = 0.25, 0.02  # The latter is a share of an even frequency.


def factors_of_pairs(weights: Tensor, n_sites: int) -> Tensor:
    """Return sqrt(2 E / (E + S)) for each pair of sites, with S the sum of its squared couplings.

    E is what noise alone would give, judged by the median S of each of the two sites. The penalty
    then grows as sqrt(E + S), which is a group lasso. Under a concave one, noise would break free.
    """
    by_row = torch.linalg.vector_norm(weights.unflatten(1, (n_sites, -1)), dim=2)
    squares = by_row.square_().unflatten(0, (n_sites, -1)).sum(1)
    medians = torch.where(squares > 0, squares, torch.nan).nanmedian(0).values
    by_chance = torch.outer(medians, medians) / medians.nanmean()
    return (2 * by_chance / (by_chance + squares)).nan_to_num(1).sqrt_()


class SitePairAscent(Ascent):
    """A coupling's penalty is `l2` times a factor for its pair of sites and one for each letter."""

    def __init__(self, machine: Machine, settings: Settings, seed: int) -> None:
        super().__init__(machine, settings, seed)
        self._n_sites = machine.units.size
        self._n_letters = machine.units.width // self._n_sites
        self._of_pairs = machine.bias.new_ones(self._n_sites, self._n_sites)

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"factors": self._of_pairs}

    def apply(self, number: int, direction: Direction, rate: float) -> None:
        weights, n_letters = self.machine.weights, self._n_letters
        if number % _UPDATES_A_REVIEW == 0:
            self._of_pairs.copy_(factors_of_pairs(weights, self._n_sites))
        # Under an even penalty, common letters take up noise while rare ones learn nothing.
        of_letters = (n_letters * self.offsets + _LEAST_FREQUENCY) ** _FREQUENCY_POWER
        by_column = self._of_pairs.repeat_interleave(n_letters, 1).mul_(of_letters)
        for letter in range(n_letters):  # No temporary is then as large as the weights.
            rows = slice(letter, None, n_letters)
            excess = (by_column * of_letters[rows, None]).sub_(1)  # `Ascent` applies `l2` itself.
            direction.weights[rows].addcmul_(excess, weights[rows], value=-self.settings.l2)
        super().apply(number, direction, rate)
