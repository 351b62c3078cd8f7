"""What the two sweep kernels share: their arguments, and how events reach the fields."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..layout import CATEGORICAL, GAUSSIAN, Layout, Path
from .events import (
    NO_MATRIX,
    NO_VECTOR,
    TILE,
    Array,
    add_products,
    add_rows,
    event_buffers,
    rows_at_once,
)
from .launch import count_tasks, inline, routine
from .packing import pack
from .products import project
from .simd import LANES

REFRESH = 256  # sweeps after which fields are summed afresh, so that rounding cannot build up
_FEW_WEIGHTS = 2**13

_NO_TILES = np.zeros((0, 0, 0), np.float32)
_NO_PATH = np.zeros((0, 0)), np.zeros((1, 0), np.float32), *[NO_VECTOR] * 2, *[_NO_TILES] * 3


class Job(NamedTuple):
    blocks: Array
    starts: Array
    edges: Array  # the first unit of each layer, then the unit count
    restless: Array  # whether a layer's product is faster afresh than by following its changes
    bias: Array
    precision: Array
    up: Array  # packed weights from the first layer
    down: Array  # packed weights from the second layer
    states: Array
    counters: Array
    free: Array  # 0 where a unit is clamped; empty if none is
    fields: Array  # padded to whole vectors
    log_weights: Array
    n_sweeps: int
    first_side: int
    overshoot: Any
    betas: Array  # empty unless the chains are on the annealing path
    base: Array  # the fields of each mixture component
    base_precision: Array
    half_offsets: Array  # each layer's share of a component's logit starts from half its offset
    base_up: Array  # the components' fields as packed weights, for each layer
    base_down: Array
    logits: Array  # [layer, chain, component]
    columns: Array  # from here on: scratch space, a row for each task
    amounts: Array
    ends: Array
    components: Array
    work: Array


def _restless(layout: Layout, edges: Array) -> Array:
    """Most real units change in every sweep. A small machine is too quick to need lists."""
    result, middle = np.zeros(2, bool), int(layout.starts[edges[1]])
    is_small = middle * (int(layout.starts[-1]) - middle) < _FEW_WEIGHTS
    for side, (begin, end) in enumerate(itertools.pairwise(edges.tolist())):
        own = [
            (kind, high - low) for kind, low, high in layout.blocks.tolist() if begin <= low < end
        ]
        n_real = sum(size for kind, size in own if kind >= GAUSSIAN)
        is_plain = all(kind != CATEGORICAL for kind, _ in own)
        result[side] = 2 * n_real >= end - begin or (is_small and is_plain)
    return result


def prepare(
    layout: Layout, edges: Array, bias: Tensor, precision: Array, up: Array, down: Array,
    states: Tensor, counters: Tensor, free: Tensor | None, path: Path | None,
    n_sweeps: int, first_side: int, overshoot: float,
) -> tuple[int, Job]:  # fmt: skip
    """The number of tasks to run, and their job."""
    (n_chains, n_units), width = states.shape, len(bias)
    n_tasks = count_tasks(n_chains * n_sweeps * (up.size // 8 + 16 * width), n_chains)
    group = rows_at_once(n_chains, n_tasks, 2 * n_units)
    fields = torch.empty(n_chains, width + -width % LANES, dtype=torch.float32).numpy()
    fields[:, width:] = 0
    annealing, n_components = _NO_PATH, 0 if path is None else len(path.fields)
    if path is not None:
        middle = layout.starts[edges[1]]
        half_offsets = (path.offsets / 2).numpy()
        annealing = (
            path.betas.contiguous().numpy(),
            path.fields.numpy(),
            path.precision,
            half_offsets,
            pack(path.fields[:, :middle], transpose=True),
            pack(path.fields[:, middle:], transpose=True) if middle < width else _NO_TILES,
            np.tile(half_offsets, (2, n_chains, 1)),
        )
    arguments: tuple[Any, ...] = (
        *layout, edges, _restless(layout, edges), bias.numpy(), precision, up, down,
        states.numpy(), counters.numpy(), NO_MATRIX if free is None else free.float().numpy(),
        fields, np.zeros(n_chains, np.float64),
        int(n_sweeps), first_side, np.float32(overshoot), *annealing,
        *event_buffers(n_tasks, 2 * group * n_units),
        np.zeros((n_tasks, group + 1), np.int64), np.zeros((n_tasks, group), np.int64),
        np.empty((n_tasks, width + 2 * (n_components + TILE)), np.float32),
    )  # fmt: skip
    return n_tasks, Job(*arguments)


@inline
def _project(
    job: Job, task: int, top: int, n_chains: int, side: int,
    tiles: Array, start: Array, out: Array, at: int,
) -> None:  # fmt: skip
    project(
        job.blocks, job.starts, job.states, top, n_chains, job.edges[side], job.edges[side + 1],
        tiles, start, np.bool_(True), out, at, job.columns[task], job.amounts[task], job.ends[task],
    )  # fmt: skip


@inline
def project_logits(job: Job, task: int, top: int, n_chains: int, side: int) -> None:
    """Sum a layer's share of the mixture's logits afresh."""
    tiles = job.base_down if side else job.base_up
    _project(job, task, top, n_chains, side, tiles, job.half_offsets, job.logits[side], np.int64(0))


@routine
def publish(job: Job, task: int, top: int, n_chains: int, side: int, to: int, afresh: bool) -> None:
    """Add the events of layer `side` to the fields of layer `to`, and to the mixture's logits.

    The chains are those from `top` on. `afresh` starts from the biases and the whole state.
    """
    at, stop = job.starts[job.edges[to]], job.starts[job.edges[to + 1]]
    tiles, bias = job.down if side else job.up, job.bias[at:stop]
    if afresh:
        _project(job, task, top, n_chains, side, tiles, bias, job.fields, at)
        if len(job.betas):
            project_logits(job, task, top, n_chains, side)
        return
    columns, amounts, ends = job.columns[task], job.amounts[task], job.ends[task]
    add_products(tiles, columns, amounts, ends, n_chains, bias, afresh, job.fields, top, at)
    if len(job.betas):
        tiles = job.base_down if side else job.base_up
        for i in range(n_chains):
            target = job.logits[side, top + i]
            for tile in range(len(tiles)):
                add_rows(tiles, tile, columns, amounts, ends[i], ends[i + 1], target, target)
