"""Mean-field inference in a machine of two layers."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..couplings import States
from ..models.machine import Machine, has_gaps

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
    gaps: bool | None = None,
) -> MeanField:  # fmt: skip
    """Coordinate ascent on the bound, for visible rows whose NaN cells are free.

    Free units `start` at these mean features, best those of typical rows. The count of iterations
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
    tensors = given, means, free, n_iterations
    if machine.has_cpu_kernels and (prepared := machine.coupling.prepared) is not None:
        results = prepared.mean_field([machine.for_kernels(side) for side in (0, 1)], *tensors)
    else:
        results = plain_iterations(machine, *tensors)
    field, means, other_field, other_means = results
    means = means if free is None else known + means
    return MeanField(machine, (field, other_field), (means, other_means))


def plain_iterations(
    machine: Machine, given: Tensor, means: Tensor,
    free: Tensor | None, n_iterations: int,
) -> list[Tensor]:  # fmt: skip
    """The reference for the kernel. `given` is the field that the known units give."""
    for iteration in range(n_iterations + 1):
        other_field = torch.addmm(given, means, machine.weights)
        other_means = machine.mean(1, other_field)
        if iteration < n_iterations:
            field = machine.field_of_features(1, other_means)
            means = machine.mean(0, field) if free is None else machine.mean(0, field) * free
    return [field, means, other_field, other_means]
