"""What the two sweep kernels share: their arguments, and how events reach the fields."""

from typing import NamedTuple

import numpy as np

from ..layout import Array, Layout, Path
from .events import TILE, Events, add_products, add_rows, empty_events, of_task, rows_at_once
from .launch import NO_MATRIX, NO_VECTOR, TRUE, ZERO, count_tasks, inline, routine
from .packing import empty_aligned, pack
from .products import project
from .simd import LANES

REFRESH = 256  # sweeps after which fields are summed afresh, so that rounding cannot build up
_NO_TILES = np.zeros((0, 0, 0), np.float32)


class Annealing(NamedTuple):
    """The path from a mixture of independent units to the machine. By default there is none."""

    betas: Array = np.zeros((0, 0))  # [sweep, rung]
    fields: Array = np.zeros((1, 0), np.float32)  # [component, column]
    precision: Array = NO_VECTOR
    half_offsets: Array = NO_VECTOR  # Each layer's share of a component's logit starts from these.
    up: Array = _NO_TILES  # the components' fields on the first layer, packed as weights are
    down: Array = _NO_TILES  # the same for the second layer
    logits: Array = _NO_TILES  # [layer, chain, component]


class Job(NamedTuple):
    layout: Layout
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
    path: Annealing
    events: Events  # This and the rest are scratch space, with a row for each task.
    components: Array  # the mixture component of each chain in the current group
    work: Array


_NO_ANNEALING = Annealing()


def _annealing(path: Path, first_width: int, n_chains: int) -> Annealing:
    fields, half_offsets = path.fields.numpy(), path.offsets.numpy() / 2
    up = pack(fields[:, :first_width].T)
    down = pack(fields[:, first_width:].T) if first_width < fields.shape[1] else _NO_TILES
    betas, logits = path.betas.contiguous().numpy(), np.tile(half_offsets, (2, n_chains, 1))
    return Annealing(betas, fields, path.precision, half_offsets, up, down, logits)


def prepare(
    layout: Layout, edges: Array, bias: Array, precision: Array, tiles: tuple[Array, Array] | None,
    states: Array, counters: Array, free: Array | None, path: Path | None, n_sweeps: int,
) -> tuple[int, Job]:  # fmt: skip
    """Return the number of tasks to run, and their job. Rounded sweeps need no `tiles`."""
    (n_chains, n_units), width = states.shape, len(bias)
    (up, down), first_width = tiles or (_NO_TILES, _NO_TILES), int(layout.starts[edges[1]])
    n_weights = first_width * (width - first_width or width)
    n_tasks = count_tasks(n_chains * n_sweeps * (n_weights // 8 + 16 * width), n_chains)
    group = rows_at_once(n_chains, n_tasks, 2 * n_units)
    fields = empty_aligned(n_chains, width + -width % LANES)
    fields[:, width:] = 0
    annealing = _annealing(path, first_width, n_chains) if path else _NO_ANNEALING
    events = empty_events(n_tasks, group, 2 * group * n_units)
    components = np.zeros((n_tasks, group), np.int64)
    work = np.empty((n_tasks, 2 * (width + len(annealing.half_offsets) + TILE)), np.float32)
    free, log_weights = NO_MATRIX if free is None else free, np.zeros(n_chains, np.float64)
    return n_tasks, Job(
        layout, edges, bias, precision, up, down, states, counters, free, fields, log_weights,
        annealing, events, components, work,
    )  # fmt: skip


@inline
def sum_logits(job: Job, task: int, top: int, n_chains: int, side: int) -> None:
    """Sum a layer's share of the mixture's logits afresh."""
    path, begin, end = job.path, job.edges[side], job.edges[side + 1]
    project(
        job.layout, job.states, top, n_chains, begin, end, path.down if side else path.up,
        path.half_offsets, TRUE, path.logits[side], ZERO, of_task(job.events, task),
    )  # fmt: skip


@inline
def add_to_logits(job: Job, task: int, top: int, n_chains: int, side: int) -> None:
    """Add a layer's events to its share of the mixture's logits."""
    tiles, events = job.path.down if side else job.path.up, of_task(job.events, task)
    for i in range(n_chains):
        logits = job.path.logits[side, top + i]
        for tile in range(len(tiles)):
            add_rows(tiles, tile, events, events.ends[i], events.ends[i + 1], logits, logits)


@routine
def update_fields(
    job: Job, task: int, top: int, n_chains: int, side: int, target: int, afresh: bool
) -> None:
    """Add the events of layer `side` to the fields of layer `target`, and to the mixture's logits.

    The chains are those from `top` on. `afresh` starts from the biases and the whole state.
    """
    starts, edges, path, events = job.layout.starts, job.edges, job.path, of_task(job.events, task)
    at, stop = starts[edges[target]], starts[edges[target + 1]]
    tiles, bias = job.down if side else job.up, job.bias[at:stop]
    if afresh:
        project(
            job.layout, job.states, top, n_chains, edges[side], edges[side + 1],
            tiles, bias, afresh, job.fields, at, events,
        )  # fmt: skip
        if len(path.betas):
            sum_logits(job, task, top, n_chains, side)
        return
    add_products(tiles, events, n_chains, bias, afresh, job.fields, top, at)
    if len(path.betas):
        add_to_logits(job, task, top, n_chains, side)
