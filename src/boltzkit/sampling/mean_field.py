"""Mean-field inference in a machine of two layers."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..models.machine import Machine, States, has_gaps

N_ITERATIONS = 30


class MeanField(NamedTuple):
    """A factorised law: the fields and the mean features of both layers of `machine`.

    That is the whole machine if the rows had gaps, and else the half with the latent units.
    """

    machine: Machine
    fields: tuple[Tensor, Tensor]
    means: tuple[Tensor, Tensor]


def infer(
    machine: Machine, rows: States, start: Tensor, n_iterations: int = N_ITERATIONS,
    other: Tensor | None = None, gaps: bool | None = None,
) -> MeanField:  # fmt: skip
    """Coordinate ascent on the bound, for visible rows whose NaN cells are free.

    Free units `start` at these mean features, best those of typical rows. Rows with gaps may go
    on into the latent units, and `other` may clamp the second layer in the same way. The count
    is fixed, so that a row's result does not depend on its batch.
    """
    first, free = machine.layers[0], None
    if has_gaps(rows) if gaps is None else gaps:
        rows = machine.with_latent(rows)
        known, free = first.known_features(rows), first.per_column(rows.isnan()).to(rows.dtype)
        given, means = machine.field_of_features(0, known), start[: first.width] * free
    else:
        visible, machine = machine.halves
        given = visible.field(0, rows)
        means = start[visible.layers[0].width : first.width].expand(len(given), -1)
    for iteration in range(n_iterations + 1):
        is_last = iteration == n_iterations
        other_field = machine.coupling.product(means, given.clone())
        other_means = machine.mean(1, other_field, overwrite=not is_last)
        if other is not None:
            other_means = torch.where(other.isnan(), other_means, other)
        if not is_last:
            field = machine.field_of_features(1, other_means)
            means = machine.mean(0, field, overwrite=iteration + 1 < n_iterations)
            means = means if free is None else means.mul_(free)
    means = means if free is None else known + means
    return MeanField(machine, (field, other_field), (means, other_means))
