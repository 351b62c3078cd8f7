"""Steps for the weights between real-valued units of both layers.

Measured in the units' deviations, those weights W give a finite Z while their singular values
stay below 1. The model's variance grows as 1 / (1 - s^2) along a singular value s, so steps must
shrink as it nears that edge.

Decomposing W costs more than the rest of an update. So a decomposition is used for several
updates, while a Cholesky test shows that no direction has come much nearer to the edge.
"""

import torch
from torch import Tensor

from ...backends.products import product
from ...models.machine import Machine
from ...units.layer import Span
from ..loop import prefixed
from .optimizers import Rate
from .preconditioner import UPDATES_A_REFRESH, Shrinking

_MOST_SINGULAR_VALUE = 0.999
_LONGEST_STEP = 0.1
_LEAST_GAP_KEPT = 0.7  # of 1 - s^2 at the last decomposition


def _gram(matrix: Tensor) -> Tensor:
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    return product(tall.T, tall)


def _svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V. Several times faster than LAPACK's, and as good for the large singular values."""
    squares, basis = torch.linalg.eigh(_gram(matrix))
    singular = squares.clamp(min=1e-6).sqrt()
    if len(matrix) >= matrix.shape[1]:
        return product(matrix, basis) / singular, singular, basis
    return basis, singular, product(matrix.T, basis) / singular


class RealPairs:
    """`offsets` are the running means of all features."""

    def __init__(self, machine: Machine, first: Span, second: Span, offsets: Tensor) -> None:
        self.machine, self.offsets = machine, offsets
        self.rows, self.columns = first.columns, second.columns
        self.precision = first.block.parameters["precision"]
        rank = min(self._block().shape)
        self.sides = [Shrinking(offsets.new_zeros(layer.width, rank)) for layer in machine.layers]
        self.ceiling = offsets.new_zeros(rank, rank)  # for W'W; zero until the first decomposition
        self._is_ready = False

    def state(self) -> dict[str, Tensor]:
        left, right = (prefixed(f"side{i}", side.state()) for i, side in enumerate(self.sides))
        return left | right | {"ceiling": self.ceiling}

    def restored(self) -> None:
        self._is_ready = bool(self.ceiling.any())

    def prepare(self, number: int) -> None:
        if not self._is_ready or number % UPDATES_A_REFRESH == 0:
            self._decompose()

    def temper(self, weight_step: Tensor, size: Rate, bias_step: Tensor) -> None:
        """Multiply the steps by (I - W W')^1/2 on the visible side and (I - W'W)^1/2 on the hidden.

        A step of norm t then closes at most about 2 t of the way to the edge, so t is capped.
        """
        between = weight_step[self.rows, self.columns]
        gram = _gram(between).view(-1)
        norm = torch.dot(gram, gram).pow_(0.25).mul_(size)  # at least the largest singular value
        between /= norm.div_(_LONGEST_STEP).clamp_(min=1)
        steps = bias_step[self.machine.columns(0), None], bias_step[None, self.machine.columns(1)]
        for side, shrinking in enumerate(self.sides):
            shrinking.apply(weight_step, side)
            shrinking.apply(steps[side], side)

    def slack(self) -> Tensor:
        """A matrix that is positive definite while the decomposition serves."""
        return self.ceiling - _gram(self._block())

    def keep_normalisable(self, slack: Tensor) -> None:
        if torch.linalg.cholesky_ex(slack, upper=True).info.item():
            self._decompose()

    def _block(self) -> Tensor:
        deviations = self.precision[:, None].rsqrt()
        return self.machine.weights[self.rows, self.columns] * deviations

    def _decompose(self) -> None:
        """Weights that lie past the edge are first brought back to it."""
        block = self._block().nan_to_num_(0, 0, 0)
        left, singular, right = _svd(block)
        if singular[-1] > _MOST_SINGULAR_VALUE:
            given = singular
            if self.machine.coupling.mask is None:
                singular = given.clamp(max=_MOST_SINGULAR_VALUE)
                self._shift(product(left * (singular - given), right.T))
            else:  # Only shrinking the whole block keeps its zeros.
                singular = given * (_MOST_SINGULAR_VALUE / given[-1])
                self._shift(block * (_MOST_SINGULAR_VALUE / given[-1] - 1))
        gaps = 1 - singular.square()
        loss = 1 - gaps.sqrt()
        spans = self.rows, self.columns
        for side, span, basis in zip(self.sides, spans, (left, right), strict=True):
            side.directions[span] = basis
            torch.mul(side.directions, loss, out=side.scaled)
        basis = right if len(left) >= len(right) else left
        most = (1 - _LEAST_GAP_KEPT * gaps).clamp_(max=_MOST_SINGULAR_VALUE**2)
        product(basis * most, basis.T, out=self.ceiling)
        self._is_ready = True

    def _shift(self, change: Tensor) -> None:
        """Change the block, and let the biases absorb what that does at the offsets."""
        machine, (first, second) = self.machine, self.machine.biases
        change *= self.precision[:, None].sqrt()
        machine.weights[self.rows, self.columns] += change
        first[self.rows] -= change @ self.offsets[len(first) :][self.columns]
        second[self.columns] -= self.offsets[self.rows] @ change
