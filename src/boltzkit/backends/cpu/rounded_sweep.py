"""The sweeps of `sweep.py` for a layer of bits or spins on each side, by rounded weights.

A chain is a bit and a 16-bit sum for each unit, so hundreds of chains stay in the cache.
"""

from typing import NamedTuple

import numpy as np

from ..layout import BINARY, SPIN, Array, Layout
from . import annealing, draws
from .blocks import WIDE_TILE, add_short_rows
from .events import Events, list_active, of_task
from .functions import Floats, rough_exp2
from .job import Job, add_to_logits, sum_logits
from .launch import ONE, ZERO, Kernel, count_tasks, inline, routine, share
from .random import key_at, uniforms
from .rounding import Rounded
from .simd import (
    LANES,
    bits,
    flags,
    load,
    load_shorts,
    lowest_bit,
    splat,
    store,
    store_shorts,
    where,
    wide_total,
)

_WORD, _CHAINS_POLLED = 64, 15


class _Group(NamedTuple):
    """The chains that a task sweeps together. Each array is [layer, chain, unit or word]."""

    sums: Array  # of the rounded weights from the other layer's features
    on: Array  # a bit for each unit
    free: Array  # the same, and 0 where a unit is clamped or there is none


@routine
def _to_bits(values: Array, begin: int, end: int, words: Array) -> None:
    """Set a bit for each of these values that is above zero."""
    parts = words.view(np.uint16)
    for k in range(len(parts)):
        at = begin + k * LANES
        parts[k] = bits(splat(0) < load(values, at, end - at))


@inline
def _field(bias: Array, sums: Array, step: float, j: int) -> Floats:
    return load(bias, j, LANES) + step * load_shorts(sums, j)


@inline
def _hand_back(
    job: Job, bias: Array, weights: Rounded, group: _Group, i: int, chain: int, side: int
) -> None:
    begin, size = job.edges[side], job.edges[side + 1] - job.edges[side]
    on, off = group.on[side, i].view(np.uint16), weights.lows[side]
    for j in range(0, size, LANES):
        store(job.states[chain], begin + j, size - j, where(flags(on[j // LANES]), 1, off))
        field = _field(bias[side], group.sums[side, i], weights.step, j)
        store(job.fields[chain], begin + j, size - j, field)


@inline
def _log_density(
    job: Job, bias: Array, weights: Rounded, group: _Group, i: int, side: int
) -> float:
    """Return the rounded machine's -E(x). The sums of layer `side` must be current."""
    terms = splat(0)
    for layer in range(2):
        on, off = group.on[layer, i].view(np.uint16), weights.lows[layer]
        size, own_step = job.edges[layer + 1] - job.edges[layer], weights.step * (layer == side)
        for j in range(0, size, LANES):
            field = _field(bias[layer], group.sums[layer, i], own_step, j)
            terms = terms + field * where(flags(on[j // LANES]), 1, off)
    return wide_total(terms)


@routine
def _add_events(
    weights: Rounded, edges: Array, side: int, events: Events, n_chains: int, sums: Array
) -> None:
    """Add the other layer's events to the sums of layer `side`."""
    tiles, size = weights.up if side else weights.down, edges[side + 1] - edges[side]
    for tile in range(len(tiles)):
        at = tile * WIDE_TILE
        for i in range(n_chains):
            first, count = events.ends[i], events.ends[i + 1] - events.ends[i]
            add_short_rows(
                tiles[tile], events.columns[first:], events.amounts[first:], count,
                sums[i][at:], size - at,
            )  # fmt: skip


@routine
def _draw(
    bias: Array, sums: Array, step: float, first_unit: int, size: int, off: int,
    key: np.uint64, beta: float, hot_field: Array, work: Array, drawn: Array,
) -> None:  # fmt: skip
    """Draw as `draws.two_valued` does. Three short loops keep the processor busier than one."""
    n_vectors, to_base_2 = -(-size // LANES), np.float32((off - 1) / np.log(2))
    numbers, odds_against = work, work[n_vectors * LANES :]
    for j in range(0, size, LANES):
        store(numbers, j, LANES, uniforms(key, first_unit + j))
    for j in range(0, size, LANES):
        field = draws.temper(hot_field, first_unit + j, size - j, beta, _field(bias, sums, step, j))
        store(odds_against, j, LANES, rough_exp2(to_base_2 * field))
    for k in range(n_vectors):
        u = load(numbers, k * LANES, LANES)
        drawn[k] = bits(u + u * load(odds_against, k * LANES, LANES) < 1)


@inline
def _list_flips(old: Array, new: Array, size: int, off: int, events: Events, count: int) -> int:
    """Append the changes between two states of a layer, and return the new count of events."""
    for k in range(-(-size // _WORD)):
        word, flipped = new[k], new[k] ^ old[k]
        while flipped:
            bit = lowest_bit(flipped)
            events.columns[np.uint64(count)] = k * _WORD + bit
            events.amounts[np.uint64(count)] = np.float32((1 - off) * (2 * (word >> bit & 1) - 1))
            count += 1
            flipped &= flipped - 1
    return count


@routine
def _start_sums(
    job: Job, weights: Rounded, usual: Array, group: _Group, n_chains: int, side: int,
    scratch: Array, events: Events,
) -> None:  # fmt: skip
    """Give each chain the sums of the `usual` state of layer `side`, and list how it differs."""
    begin, end, sums = job.edges[side], job.edges[side + 1], group.sums[1 - side]
    for j in range(sums.shape[1]):
        sums[0, j] = 0
    list_active(job.layout, usual, ZERO, ONE, begin, end, events)
    _add_events(weights, job.edges, 1 - side, events, ONE, sums)
    _to_bits(usual[0], begin, end, scratch)
    for i in range(n_chains):
        for j in range(0, sums.shape[1], LANES):
            store_shorts(sums[i], j, load_shorts(sums[0], j))
        events.ends[i + 1] = _list_flips(
            scratch, group.on[side, i], end - begin, weights.lows[side], events, events.ends[i]
        )


@Kernel
def _sweep(
    task: int, n_tasks: int, job: Job, weights: Rounded, bias: Array, usual: Array,
    sums: Array, masks: Array, n_sweeps: int, first_side: int,
) -> None:  # fmt: skip
    events, work, components = of_task(job.events, task), job.work[task], job.components[task]
    group, drawn = _Group(sums[task], masks[task, 0], masks[task, 1]), masks[task, 2, 0, 0]
    step, edges, is_annealed = weights.step, job.edges, len(job.path.betas) > 0
    begin, end = share(task, n_tasks, len(job.states))
    for top in range(begin, end, len(components)):
        n_chains = min(len(components), end - top)
        for side in range(2):
            for i in range(n_chains):
                _to_bits(job.states[top + i], edges[side], edges[side + 1], group.on[side, i])
                free = job.free[(top + i) % len(job.free)]
                _to_bits(free, edges[side], edges[side + 1], group.free[side, i])
            if is_annealed:
                sum_logits(job, task, top, n_chains, side)
        for half in range(2 * n_sweeps):
            sweep, side = half // 2, (first_side + half) % 2
            size, off = edges[side + 1] - edges[side], weights.lows[side]
            if half < 2:
                _start_sums(job, weights, usual, group, n_chains, 1 - side, drawn, events)
            _add_events(weights, edges, side, events, n_chains, group.sums[side])
            for i in range(n_chains):
                chain, beta = top + i, np.float32(1)
                if is_annealed:
                    if side == first_side:
                        log_density = _log_density(job, bias, weights, group, i, side)
                        components[i] = annealing.step(job, chain, sweep, log_density, work)
                    beta = annealing.beta_of(job.path, chain, sweep)
                _draw(
                    bias[side], group.sums[side, i], step, edges[side], size, off,
                    key_at(job.counters[chain], sweep), beta, job.path.fields[components[i]],
                    work, drawn.view(np.uint16),
                )  # fmt: skip
                on, free = group.on[side, i], group.free[side, i]
                for k in range(len(on)):
                    on[k], drawn[k] = on[k] ^ ((on[k] ^ drawn[k]) & free[k]), on[k]
                events.ends[i + 1] = _list_flips(drawn, on, size, off, events, events.ends[i])
            if is_annealed:
                add_to_logits(job, task, top, n_chains, side)
        for side in range(2):
            for i in range(n_chains):
                _hand_back(job, bias, weights, group, i, top + i, side)


@Kernel
def _check_whole(
    task: int, n_tasks: int, states: Array, begin: int, end: int, low: int, is_whole: Array
) -> None:
    """Clear `is_whole` if one of these units is neither at 1 nor at its lower state."""
    for chain in range(*share(task, n_tasks, len(states))):
        for at in range(begin, end, LANES):
            state = load(states[chain], at, end - at)
            if bits((state - 1) * (state - low) != 0) & ((1 << min(LANES, end - at)) - 1):
                is_whole[0] = False


def lows(
    layout: Layout, edges: Array, states: Array, sides: tuple[int, ...]
) -> tuple[int, int] | None:
    """Return each layer's lower state, or None if a layer is not all bits or all spins.

    Nor can a bit hold a probability, so the layers `sides` must have whole states.
    """
    blocks, found, is_whole = layout.blocks.tolist(), [], np.ones(1, bool)
    for side in (0, 1):
        kinds = {kind for kind, low, _ in blocks if (low >= edges[1]) == side}
        if kinds not in ({BINARY}, {SPIN}):
            return None
        found.append(-(SPIN in kinds))
    for side in sides:
        n_tasks = count_tasks(8 * states.size, len(states))
        _check_whole(n_tasks, states, edges[side], edges[side + 1], found[side], is_whole)
    return (found[0], found[1]) if is_whole[0] else None


def sweep(n_tasks: int, job: Job, weights: Rounded, n_sweeps: int, first_side: int) -> None:
    n_chains, width = job.components.shape[1], WIDE_TILE * max(len(weights.up), len(weights.down))
    bias = np.zeros((2, width), np.float32)
    for side, own in enumerate((job.bias[: job.edges[1]], job.bias[job.edges[1] :])):
        bias[side, : len(own)] = own
    # Sums are exact, so the state from which they start changes nothing but the speed.
    is_usually_on = 2 * (job.states[:_CHAINS_POLLED] > 0).mean(0) > 1
    offs = np.repeat(np.array(weights.lows, np.float32), np.diff(job.edges))
    usual = np.where(is_usually_on, np.float32(1), offs)[None]
    job = job if len(job.free) else job._replace(free=np.ones_like(usual))
    sums = np.empty((n_tasks, 2, n_chains, width), np.int16)
    masks = np.empty((n_tasks, 3, 2, n_chains, width // _WORD), np.int64)
    _sweep(n_tasks, job, weights, bias, usual, sums, masks, n_sweeps, first_side)
