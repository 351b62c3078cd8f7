"""Damping of the directions in which a layer's activity varies most.

The likelihood curves most sharply along them, and chains are slowest there: undamped steps
make the weights of clustered data swing and run away. Only the leading directions are kept,
so the cost grows with the number of weights and not with the square of a layer's width.
"""

import torch
from torch import Tensor

from ...backends import random
from ...backends.products import product
from .. import ranks

RANK = 64
FLOOR = 0.1  # variances below this are not damped
UPDATES_A_REFRESH = 10
_MEMORY = 0.8


class Shrinking:
    """The matrix I - scaled directions', which shortens a few orthonormal directions."""

    def __init__(self, directions: Tensor) -> None:
        self.directions, self.scaled = directions, torch.zeros_like(directions)

    def state(self) -> dict[str, Tensor]:
        return {"directions": self.directions, "scaled": self.scaled}

    def apply(self, matrix: Tensor, side: int) -> None:
        """Multiply in place, from the left for side 0 and from the right for side 1."""
        if side:
            product(product(matrix, self.directions).neg_(), self.scaled.T, matrix)
        else:
            product(self.scaled, product(self.directions.T, matrix).neg_(), matrix)


class Damping(Shrinking):
    """Approximates floor * (covariance + floor)^-1."""

    def __init__(self, width: int, seed: int, device: torch.device) -> None:
        start = random.normal(random.streams(seed, width, device=device), min(RANK, width))
        super().__init__(torch.linalg.qr(start).Q.contiguous())
        self.variances = torch.zeros_like(start[0])

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"variances": self.variances}

    def observe(self, centred: Tensor) -> None:
        """One step of subspace iteration on a running covariance."""
        image = product(centred.T, product(centred, self.directions)) / len(centred)
        ranks.average(image)
        # The small constant keeps directions alive while the activity has a lower rank.
        image = image.lerp(self.directions * self.variances, _MEMORY)
        image = (image + 1e-3 * self.directions).double()
        squares, rotation = torch.linalg.eigh((image.T @ image).nan_to_num(0, 0, 0))
        variances = squares.clamp(min=1e-12).sqrt()
        self.directions.copy_(image @ rotation / variances)
        self.variances.copy_(variances)
        # Directions that are not tracked vary at most as much as the least tracked one.
        least = self.variances[0]
        torch.mul(self.directions, 1 - (least + FLOOR) / (self.variances + FLOOR), out=self.scaled)
