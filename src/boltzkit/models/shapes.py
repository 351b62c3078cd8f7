"""Untrained machines of each shape, and their canonical form."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..backends import random
from ..backends.devices import check_room
from ..backends.products import add_transpose
from ..couplings import Dense, Symmetric
from ..units import Categorical, Layer
from .machine import Machine

Means = Callable[[], Tensor]  # reads the data, which waits until the size is known to be fine
Activity = Callable[[int], float]  # how often each unit of a binary block of this size starts on

MOST_WEIGHTS = 2**28
_MOST_POTTS_WEIGHTS = 2**30  # 1,560 sites of a protein
BYTES_A_WEIGHT = 24  # training holds about six float32 copies
_BYTES_A_POTTS_WEIGHT = 8  # the weights, their mask and half a copy for the momentum
_STRIP = 512
_START_DEVIATION = 0.01


class Given(NamedTuple):
    weights: Tensor
    bias: Tensor


Start = Means | Given


def check_size(n_rows: int, n_columns: int, most: int = MOST_WEIGHTS) -> None:
    if n_rows * n_columns > most:
        raise ValueError(
            f"The model would need {n_rows:,} x {n_columns:,} weights, and the limit is "
            f"{most:,}. Use fewer hidden units, columns or categories."
        )


def _machine(
    layers: tuple[Layer, ...], visible: Layer, weights: Tensor, bias: Tensor, mask: Tensor | None
) -> Machine:
    form, device = Symmetric if len(layers) == 1 else Dense, weights.device
    coupling = form(weights, None if mask is None else mask.to(device))
    return Machine(tuple(x.initial(device) for x in layers), visible.size, coupling, bias)


def _given(layers: tuple[Layer, ...], visible: Layer, given: Given, mask: Tensor | None) -> Machine:
    if mask is not None and given.weights[~mask.to(given.weights.device)].any():
        raise ValueError("The mask forbids some nonzero weights. Set them to zero.")
    return _machine(layers, visible, *given, mask)


def _untrained(
    layers: tuple[Layer, ...], visible: Layer, start: Start, mask: Tensor | None, seed: int,
    activity: Activity | None = None,
) -> Machine:  # fmt: skip
    """Nearly independent units whose visible means are found so, or else the given parameters."""
    n_rows, n_columns = layers[0].width, layers[-1].width
    check_size(n_rows, n_columns)
    if isinstance(start, Given):
        return _given(layers, visible, start, mask)
    means = start()
    check_room("Training", BYTES_A_WEIGHT * n_rows * n_columns, means.device)
    bias = means.new_zeros(sum(layer.width for layer in layers), dtype=torch.float32)
    if activity is not None:
        for block, _, columns in layers[1].spans:
            if block.name == "binary":
                on = activity(block.size)
                bias[layers[0].width :][columns] = math.log(on / (1 - on))
    bias[: visible.width] = visible.initial(means.device).field_for(means)
    noise = random.normal(random.streams(seed, n_rows, device=means.device), n_columns)
    # The second bound keeps the weights' singular values below 1, as real units need.
    weights = noise * min(_START_DEVIATION, 0.25 / max(n_rows, n_columns) ** 0.5)
    if len(layers) == 1:
        weights = add_transpose(weights.triu_(1))
        weights[: visible.width, : visible.width] = 0
    if mask is not None:
        weights *= mask.to(means.device)
    machine = _machine(layers, visible, weights, bias, mask)
    offsets = machine.units.mean(bias)
    for side in range(len(layers)):  # The weights shall not move the means.
        own = machine.columns(machine.opposite(side))
        bias[own] -= offsets[machine.columns(side)] @ (weights.T if side else weights)
    return machine


def restricted(
    visible: Layer, hidden: Layer, start: Start, mask: Tensor | None, seed: int, activity: Activity
) -> Machine:
    return _untrained((visible, hidden), visible, start, mask, seed, activity)


def _lateral_mask(layer: Layer, mask: Tensor | None) -> Tensor:
    """`mask` is over units. No unit is coupled to itself."""
    owner = layer.unit_of_column
    allowed = owner[:, None] != owner
    return allowed if mask is None else allowed.logical_and_(mask[owner[:, None], owner])


def fully_connected(
    visible: Layer, hidden: Layer, start: Start, mask: Tensor | None, seed: int
) -> Machine:
    layer = visible + hidden
    check_size(layer.width, layer.width)
    return _untrained((layer,), visible, start, _lateral_mask(layer, mask), seed)


def potts(sites: Layer, start: Start, mask: Tensor | None) -> Machine:
    """A fully connected machine of sequences. It may be larger, since it can train in less room."""
    check_size(sites.width, sites.width, _MOST_POTTS_WEIGHTS)
    if isinstance(start, Given):
        return _given((sites,), sites, start, _lateral_mask(sites, mask))
    means = start()
    check_room("Training", _BYTES_A_POTTS_WEIGHT * sites.width**2, means.device)
    weights, bias = means.new_zeros(sites.width, sites.width), sites.field_for(means)
    return _machine((sites,), sites, weights, bias, _lateral_mask(sites, mask))


def deep_sizes(machine: Machine) -> list[int]:
    """The sizes of a deep machine's hidden layers, from the bottom up. Each is one block."""
    odd, even = machine.layers[1].blocks, machine.layers[0].split(machine.n_visible)[1].blocks
    return [(odd, even)[i % 2][i // 2].size for i in range(len(odd) + len(even))]


def deep_columns(widths: Sequence[int]) -> list[slice]:
    """Where each layer of a deep machine lies within its side: even layers first, odd second."""
    ends = [list(itertools.accumulate(widths[side::2], initial=0)) for side in (0, 1)]
    return [slice(*ends[i % 2][i // 2 : i // 2 + 2]) for i in range(len(widths))]


def deep_block(weights: Tensor, places: Sequence[slice], i: int) -> Tensor:
    """A view of the weights between layers i and i + 1 of a deep machine, lower by upper."""
    return weights[places[i + 1], places[i]].T if i % 2 else weights[places[i], places[i + 1]]


def deep(
    visible: Layer, hidden: Sequence[Layer], means: Means, seed: int, activity: Activity,
    even_activity: float,
) -> Machine:  # fmt: skip
    """The odd hidden layers start at `activity`, and the even ones at `even_activity`."""
    stack = [visible, *hidden]
    sides = tuple(sum(stack[side + 2 :: 2], stack[side]) for side in (0, 1))
    mask = None
    if len(stack) > 3:  # Up to three layers, every even one neighbours every odd one.
        check_size(sides[0].width, sides[1].width)
        mask = torch.zeros(sides[0].width, sides[1].width, dtype=torch.bool)
        for i in range(len(hidden)):
            deep_block(mask, deep_columns([layer.width for layer in stack]), i).fill_(True)
    latent = sides[0].split(visible.size)[1]

    def with_latent() -> Tensor:
        seen = means()
        return torch.cat([seen, latent.nth_state(seen.new_full((latent.size,), even_activity))])

    machine = _untrained(sides, sides[0], with_latent, mask, seed, activity)
    return replace(machine, n_visible=visible.size)


def fix_gauge(machine: Machine) -> None:
    """Make each categorical unit's weights and biases sum to zero. The law does not change."""
    layer, weights = machine.layers[0], machine.weights
    blocks = [(x.block, x.columns) for x in layer.spans if isinstance(x.block, Categorical)]

    def centre(matrix: Tensor) -> Tensor:
        """Take each unit's mean out of the matrix's rows, and return the sum of those means."""
        total = torch.zeros_like(matrix[0])
        for block, columns in blocks:
            rows = matrix[columns].unflatten(0, (block.size, block.n_states))
            common = rows.mean(1, keepdim=True)
            rows -= common
            total += common.sum((0, 1))
        return total

    if blocks:
        machine.biases[machine.opposite(0)] += centre(weights)
        if machine.is_lateral:
            centre(weights.T)
        centre(machine.bias[:, None])
    if isinstance(machine.coupling, Symmetric):  # Rounding leaves it a little asymmetric.
        _symmetrise(weights)


def _symmetrise(matrix: Tensor) -> None:
    """Average the matrix with its transpose, in place and with no temporary of its size."""
    strips = [slice(low, low + _STRIP) for low in range(0, len(matrix), _STRIP)]
    for i, j in itertools.combinations_with_replacement(strips, 2):
        mean = (matrix[i, j] + matrix[j, i].T).div_(2)
        matrix[i, j], matrix[j, i] = mean, mean.T
