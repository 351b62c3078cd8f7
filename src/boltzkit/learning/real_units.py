"""Steps for machines with real-valued visible units.

Each unit is measured in its own conditional deviations, in which the weights W between real
units give a finite Z while their singular values stay below 1. The model's variance grows as
1 / (1 - s^2) along a singular value s, so steps must shrink as it nears that edge.
"""

import torch
from torch import Tensor

from ..kernels.products import product
from ..models.machine import Machine

_MOST_PRECISION = 1000.0  # of a standardised column: a deviation of about 0.03
_MOST_SINGULAR_VALUE = 0.999
_LONGEST_STEP = 0.1


def _gram(matrix: Tensor) -> Tensor:
    return (
        product(matrix.T, matrix) if len(matrix) >= matrix.shape[1] else product(matrix, matrix.T)
    )


def _svd(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Several times faster than LAPACK's, and as good for the large singular values."""
    squares, basis = torch.linalg.eigh(_gram(matrix))
    singular = squares.clamp(min=1e-6).sqrt()
    if len(matrix) >= matrix.shape[1]:
        return product(matrix, basis) / singular, singular, basis.T
    return basis, singular, product(basis.T, matrix) / singular[:, None]


class RealUnits:
    """Real units come last in their layers. `offsets` are the running means of all features."""

    def __init__(self, machine: Machine, offsets: Tensor) -> None:
        self.machine, self.offsets = machine, offsets
        first, second = machine.layers
        self.rows = slice(first.width - int(first.real_columns.sum()), first.width)
        self.columns = slice(second.width - int(second.real_columns.sum()), second.width)
        self.hidden = slice(first.width + self.columns.start, None)  # the same, among the biases
        self.are_coupled = self.columns.start < self.columns.stop  # to real hidden units
        self.forget()

    def forget(self) -> None:
        """Drop the decomposition that the end of one update leaves for the next."""
        self._decomposed: tuple[Tensor, Tensor, Tensor] | None = None

    @property
    def scale(self) -> Tensor:
        """For each column of the first layer: 1 / deviation, or 1 if it is discrete."""
        precision = self.machine.precision[: self.rows.stop]
        return torch.where(precision > 0, precision.sqrt(), 1)

    def stretch_direction(self, weights: Tensor, bias: Tensor, squares: Tensor) -> Tensor:
        """The gradient for narrowing each unit about its offset, couplings and all."""
        machine, rows = self.machine, self.rows
        offset, precision, shift = self.offsets[rows], machine.precision[rows], bias[rows]
        couplings = machine.weights[rows]
        coupled = (couplings * weights[rows]).sum(1) - offset * (couplings @ bias[rows.stop :])
        own = (machine.bias[rows] - precision * offset) * shift
        return coupled + own - precision * (squares[rows] - 2 * offset * shift)

    def stretch(self, step: Tensor) -> None:
        machine, rows = self.machine, self.rows
        offset, precision, bias = self.offsets[rows], machine.precision[rows], machine.bias[rows]
        # A narrow unit is tied to others, and has less room to move alone.
        factor = (step * precision.clamp(min=1) ** -0.25).exp()
        factor = torch.minimum(factor, (_MOST_PRECISION / precision).sqrt())
        bias.copy_(factor * (bias + (factor - 1) * precision * offset))
        precision *= factor.square()
        machine.weights[rows] *= factor[:, None]

    def temper(self, weight_step: Tensor, size: float | Tensor, bias_step: Tensor) -> None:
        """Multiply the steps by (I - W W')^1/2 on the visible side and (I - W'W)^1/2 on the hidden.

        A step of norm t then closes at most about 2 t of the way to the edge, so t is capped.
        """
        if not self.are_coupled:
            return
        between = weight_step[self.rows, self.columns]
        norm = _gram(between).norm().sqrt() * size  # at least the largest singular value
        between *= (_LONGEST_STEP / norm.clamp(min=1e-20)).clamp(max=1)
        left, singular, right = self._decomposed or _svd(self._block())
        loss = 1 - (1 - singular.clamp(max=_MOST_SINGULAR_VALUE).square()).sqrt()
        for basis, steps in (
            (left, (weight_step[self.rows], bias_step[self.rows, None])),
            (right.T, (weight_step[:, self.columns].T, bias_step[self.hidden, None])),
        ):
            shrunk = basis * loss
            for step in steps:
                step -= product(shrunk, product(basis.T, step))

    def _block(self) -> Tensor:
        deviations = self.machine.precision[self.rows, None].rsqrt()
        return (self.machine.weights[self.rows, self.columns] * deviations).nan_to_num(0, 0, 0)

    def keep_normalisable(self) -> None:
        if not self.are_coupled:
            return
        machine, block = self.machine, self._block()
        left, singular, right = self._decomposed = _svd(block)
        if singular[-1] <= _MOST_SINGULAR_VALUE:
            return
        self.forget()
        if machine.mask is None:
            change = (left * (_MOST_SINGULAR_VALUE - singular).clamp(max=0)) @ right
        else:  # Only shrinking the whole block keeps its zeros.
            change = block * (_MOST_SINGULAR_VALUE / singular.max() - 1)
        change *= machine.precision[self.rows, None].sqrt()
        machine.weights[self.rows, self.columns] += change
        machine.bias[self.rows] -= change @ self.offsets[self.hidden]
        machine.bias[self.hidden] -= self.offsets[self.rows] @ change
