"""Mean-field inference in a machine of two layers."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.dense import product
from ..models.machine import Machine


class MeanField(NamedTuple):
    """A factorised law: the fields and the mean features of both layers."""

    fields: tuple[Tensor, Tensor]
    means: tuple[Tensor, Tensor]


def infer(
    machine: Machine,
    rows: Tensor,
    start: Tensor,
    n_iterations: int = 30,
    other: Tensor | None = None,
) -> MeanField:
    """Coordinate ascent on the bound, for first-layer rows whose NaN cells are free.

    Free units `start` at these mean features, best those of typical rows.
    `other` may clamp units of the second layer in the same way. The count is fixed,
    so that a row's result does not depend on its batch.
    """
    first, missing = machine.layers[0], rows.isnan()
    known, free = first.known_features(rows), first.per_column(missing)
    # Columns that every row gives add the same to each iteration: multiply by them once.
    n_given = 0 if missing[:, : machine.n_visible].any() else machine.n_visible
    at = int(first.layout.starts[n_given])
    rest = first if n_given == 0 else first.after(n_given)
    weights, bias, precision = (
        machine.weights[at:],
        machine.bias[at : first.width],
        machine.precision[at : first.width],
    )
    given = machine.field(0, rows.nan_to_num()) if n_given else machine.field_of_features(0, known)

    field = bias.expand(len(rows), -1)
    means = start[at : first.width].to(rows) * free[:, at:]
    for iteration in range(n_iterations + 1):
        other_field = product(means, weights).add_(given)
        other_means = machine.mean(1, other_field)
        if other is not None:
            other_means = torch.where(other.isnan(), other_means, other)
        if iteration < n_iterations:
            field = product(other_means, weights.T, bias)
            means = rest.mean(field, precision) * free[:, at:]
    field, means = (torch.nn.functional.pad(x, (at, 0)) for x in (field, means))
    return MeanField((field, other_field), (known + means, other_means))
