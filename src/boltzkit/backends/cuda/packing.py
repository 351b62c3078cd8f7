"""Weights and states in the form that tensor cores take: float16, in whole tiles.

Discrete features are exact in float16. A weight is held as a rounded part and the rounded rest,
which together are about as good as float32.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import CATEGORICAL, Layout
from . import grid

TILE = 64
_LARGEST_HALF = tl.constexpr(2.0**15)
_TWO_VALUED, _PADDING = tl.constexpr(-1), tl.constexpr(-2)


class _LikeUnits(NamedTuple):
    kind: int
    n_states: int
    n_units: int


class Segment(NamedTuple):
    """One launch redraws this run of like units."""

    kind: int
    first_unit: int
    n_units: int
    n_states: int  # the columns of a unit: 1 unless it is categorical
    room: int  # the same, padded to a power of two
    start: int  # padded columns
    width: int


class Padding(NamedTuple):
    segments: list[list[Segment]]  # of each layer
    edges: list[int]  # the first padded column of each layer, then the width
    # For each padded column: its column of fields, its unit and its category. Padding has 0, 0.
    columns: Tensor
    units: Tensor
    categories: Tensor
    places: Tensor  # for each column of fields, the padded one


def padding_for(layout: Layout, edges: np.ndarray, device: torch.device) -> Padding:
    layers: list[list[_LikeUnits]] = [[] for _ in edges[1:]]
    for kind, low, high in layout.blocks.tolist():
        runs = layers[int(low >= edges[1])]
        n_states = int(layout.starts[low + 1] - layout.starts[low])
        joins = runs and (runs[-1].kind, runs[-1].n_states) == (kind, n_states)
        runs.append(_LikeUnits(kind, n_states, high - low + (runs.pop().n_units if joins else 0)))
    return _padding(tuple(map(tuple, layers)), device)


@cache  # Never emptied: captured graphs hold the addresses of these small tensors.
def _padding(layers: tuple[tuple[_LikeUnits, ...], ...], device: torch.device) -> Padding:
    segments: list[list[Segment]] = []
    edges, maps, unit, column, start = [0], [], 0, 0, 0
    for runs in layers:
        segments.append([])
        for kind, n_states, n_units in runs:
            room = max(2, triton.next_power_of_2(n_states)) if kind == CATEGORICAL else 1
            width = n_units * room + -(n_units * room) % TILE
            segments[-1].append(Segment(kind, unit, n_units, n_states, room, start, width))
            own, state = np.divmod(np.arange(width), room)
            category = state if kind == CATEGORICAL else state + _TWO_VALUED.value
            used, unused = (own < n_units) & (state < n_states), [[0], [0], [_PADDING.value]]
            maps.append(
                np.where(used, [column + own * n_states + state, unit + own, category], unused)
            )
            unit, column, start = unit + n_units, column + n_units * n_states, start + width
        edges.append(start)
    columns, units, categories = np.concatenate(maps, 1)
    arrays = columns, units, categories, np.flatnonzero(categories != _PADDING.value)
    tensors = (torch.from_numpy(x.astype(np.int32)).to(device) for x in arrays)
    return Padding(segments, edges, *tensors)


@triton.jit
def weight_scale(largest):
    """Return what weights are divided by, so that none overflows."""
    return tl.maximum(largest / _LARGEST_HALF, 1.0)


@triton.jit(do_not_specialize=["n_columns", "first_column"])
def _pack(
    weights, largest, columns, categories, down, up, n_columns, first_column,
    height, start, width,
):  # fmt: skip
    left, right, _ = grid.my_tile(height, width)
    left = tl.minimum(left, height - 1)
    used = (tl.load(categories + left) != _PADDING)[:, None]
    used &= (tl.load(categories + start + right) != _PADDING)[None, :]
    row, column = tl.load(columns + left), tl.load(columns + start + right) - first_column
    whole = tl.load(weights + row[:, None] * n_columns + column[None, :], used, 0.0)
    whole /= weight_scale(tl.load(largest))
    rounded = whole.to(tl.float16)
    rest = (whole - rounded.to(tl.float32)).to(tl.float16)
    places, to_rest = left[:, None] * width + right[None, :], tl.cast(height, tl.int64) * width
    tl.store(down + places, rounded)
    tl.store(down + to_rest + places, rest)
    if up is not None:
        places = right[None, :] * height + left[:, None]
        tl.store(up + places, rounded)
        tl.store(up + to_rest + places, rest)


def pack(weights: Tensor, padding: Padding) -> tuple[list[Tensor], Tensor]:
    """Return each layer's weights as [part, own column, other column], and the largest weight."""
    height, start, end = padding.edges[1], *padding.edges[-2:]
    largest = torch.linalg.vector_norm(weights, torch.inf)
    shapes = [(height, end - start), (end - start, height)][: len(padding.segments)]
    packed = [weights.new_empty(2, *shape, dtype=torch.float16) for shape in shapes]
    _pack[grid.tiles(*shapes[0])](
        weights.contiguous(), largest, padding.columns, padding.categories,
        packed[0], packed[1] if start else None, weights.shape[1], len(weights) if start else 0,
        height, start, end - start,
    )  # fmt: skip
    return packed, largest


@triton.jit(do_not_specialize=["n_chains", "n_units"])
def _encode(states, free, units, categories, features, free_columns, n_chains, n_units, width):
    rows, columns, inside = grid.my_tile(n_chains, width)
    cells = rows[:, None] * n_units + tl.load(units + columns)[None, :]
    state, category = tl.load(states + cells, inside), tl.load(categories + columns)[None, :]
    feature = tl.where(category == _TWO_VALUED, state, (state == category).to(tl.float32))
    places = rows[:, None] * width + columns[None, :]
    tl.store(features + places, feature.to(tl.float16), inside)
    if free is not None:
        tl.store(free_columns + places, tl.load(free + cells, inside), inside)


def encode(
    padding: Padding, states: Tensor, free: Tensor | None,
    features: Tensor, free_columns: Tensor | None,
) -> None:  # fmt: skip
    _encode[grid.tiles(*features.shape)](
        states, None if free is None else free.contiguous(), padding.units, padding.categories,
        features, free_columns, *states.shape, features.shape[1],
    )  # fmt: skip


@triton.jit(do_not_specialize=["n_chains", "n_units"])
def _decode(features, units, categories, states, n_chains, n_units, width):
    rows, columns, inside = grid.my_tile(n_chains, width)
    feature = tl.load(features + rows[:, None] * width + columns[None, :], inside).to(tl.float32)
    category = tl.load(categories + columns)[None, :]
    state = tl.where(category == _TWO_VALUED, feature, category.to(tl.float32))
    holds_state = (category == _TWO_VALUED) | (feature != 0)
    cells = rows[:, None] * n_units + tl.load(units + columns)[None, :]
    tl.store(states + cells, state, inside & holds_state)


def decode(padding: Padding, features: Tensor, states: Tensor) -> None:
    _decode[grid.tiles(*features.shape)](
        features, padding.units, padding.categories, states, *states.shape, features.shape[1]
    )
