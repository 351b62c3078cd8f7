"""What the two sweep kernels share: their arguments, and how events reach the fields."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..layout import Layout, Path
from .events import (
    TILE,
    Array,
    add_products,
    add_rows,
    event_buffers,
    list_active,
    pack,
    rows_at_once,
)
from .launch import count_tasks, routine
from .simd import LANES

REFRESH = 256  # sweeps after which fields are summed afresh, so that rounding cannot build up

_NO_VECTOR, _NO_MATRIX = np.zeros(0, np.float32), np.zeros((0, 0), np.float32)
_NO_TILES = np.zeros((0, 0, 0), np.float32)
_NO_PATH = np.zeros((0, 0)), np.zeros((1, 0), np.float32), *[_NO_VECTOR] * 2, *[_NO_TILES] * 3


class Job(NamedTuple):
    blocks: Array
    starts: Array
    edges: Array  # the first unit of each layer, then the unit count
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
    logits: Array  # [chain, layer, component]
    columns: Array  # from here on: scratch space, a row for each task
    amounts: Array
    ends: Array
    components: Array
    work: Array


def prepare(
    layout: Layout, edges: Array, bias: Tensor, precision: Tensor, up: Array, down: Array,
    states: Tensor, counters: Tensor, free: Tensor | None, path: Path | None,
    n_sweeps: int, first_side: int, overshoot: float,
) -> tuple[int, Job]:  # fmt: skip
    """The number of tasks to run, and their job."""
    (n_chains, n_units), width = states.shape, len(bias)
    n_tasks = count_tasks(n_chains * n_sweeps * (up.size // 8 + 16 * width), n_chains)
    group = rows_at_once(n_chains, n_tasks, 2 * n_units)
    fields = torch.empty(n_chains, width + -width % LANES, dtype=torch.float32).numpy()
    fields[:, width:] = 0
    annealing = _NO_PATH
    if path is not None:
        middle = layout.starts[edges[1]]
        half_offsets = np.pad(path.offsets.numpy() / 2, (0, TILE - len(path.offsets)))
        annealing = (
            path.betas.contiguous().numpy(),
            path.fields.numpy(),
            path.precision.numpy(),
            half_offsets,
            pack(path.fields[:, :middle], transpose=True),
            pack(path.fields[:, middle:], transpose=True) if middle < width else _NO_TILES,
            np.tile(half_offsets, (n_chains, 2, 1)),
        )
    arguments: tuple[Any, ...] = (
        *layout, edges, bias.numpy(), precision.numpy(), up, down,
        states.numpy(), counters.numpy(), _NO_MATRIX if free is None else free.float().numpy(),
        fields, np.zeros(n_chains),
        int(n_sweeps), first_side, np.float32(overshoot), *annealing,
        *event_buffers(n_tasks, 2 * group * n_units),
        np.zeros((n_tasks, group + 1), np.int64), np.zeros((n_tasks, group), np.int64),
        np.empty((n_tasks, width + 2 * TILE), np.float32),
    )  # fmt: skip
    return n_tasks, Job(*arguments)


@routine
def publish(job: Job, task: int, top: int, n_chains: int, side: int, to: int, afresh: bool) -> None:
    """Add the events of layer `side` to the fields of layer `to`, and to the mixture's logits.

    The chains are those from `top` on. `afresh` starts from the biases and the whole state.
    """
    columns, amounts, ends = job.columns[task], job.amounts[task], job.ends[task]
    if afresh:
        begin, end = job.edges[side], job.edges[side + 1]
        for i in range(n_chains):
            ends[i + 1] = list_active(
                job.blocks, job.starts, job.states[top + i], begin, end, columns, amounts, ends[i]
            )
    at, stop = job.starts[job.edges[to]], job.starts[job.edges[to + 1]]
    tiles, bias = job.down if side else job.up, job.bias[at:stop]
    add_products(tiles, columns, amounts, ends, n_chains, bias, afresh, job.fields, top, at)
    if len(job.betas):
        tiles = job.base_down if side else job.base_up
        for i in range(n_chains):
            target = job.logits[top + i, side]
            source = job.half_offsets if afresh else target
            add_rows(tiles, 0, columns, amounts, ends[i], ends[i + 1], source, target)
