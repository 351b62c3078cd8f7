"""The steps of a machine whose weights lie on the edges of a sparse graph."""

from torch import Tensor

from ...couplings import Sparse
from .ascent import Ascent
from .optimizers import Rate


class EdgeAscent(Ascent):
    """The formulas are those of `Ascent`, entry by entry."""

    IS_DAMPED = False  # Damping mixes all pairs of units.

    @property
    def _coupling(self) -> Sparse:
        assert isinstance(self.machine.coupling, Sparse)
        return self.machine.coupling

    def _centre_and_penalise(
        self, direction: Tensor, bias: Tensor, scale: Tensor | None, size: Rate | None
    ) -> None:
        weights, centres, (i, j) = self.machine.weights, self._centres, self._coupling.ends
        direction -= centres[i] * bias[j] + bias[i] * centres[j]
        direction -= self.settings.l2 * weights + self.settings.l1 * weights.sign()
        if size is not None:
            self._move(direction, size)

    def _move(self, step: Tensor, size: Rate) -> None:
        step *= size
        self.machine.weights.add_(step)
        (neighbours,) = self._coupling.graph.neighbours(step.device)
        self.machine.bias.sub_(neighbours.sums(step, self._centres[:, None])[:, 0])
