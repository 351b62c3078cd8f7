"""All the iterations of mean-field inference, for a few rows at a time while they are in cache."""

from typing import NamedTuple

import numpy as np

from ..layout import Array, LayerArrays, Layout, plain_layout
from .events import Events, empty_events, of_task, rows_at_once
from .launch import NO_MATRIX, ZERO, Kernel, count_tasks, share
from .products import project
from .simd import LANES, load, store
from .units import means_or_draws, work_space


class _Side(NamedTuple):
    layer: LayerArrays
    tiles: Array  # the packed weights into the layer
    free: Array  # 0 where a unit is clamped; empty if none is
    fields: Array
    means: Array


@Kernel
def _iterate(
    task: int, n_tasks: int, sides: tuple[_Side, _Side], given: Array, n_iterations: int,
    plain: Layout, group: int, events: Events, work: Array,
) -> None:  # fmt: skip
    begin, end = share(task, n_tasks, len(given))
    for top in range(begin, end, group):
        bottom = min(top + group, end)
        for half in range(2 * n_iterations + 1):
            side = 1 - half % 2
            (layout, bias, precision), tiles, free, fields, means = sides[side]
            source = sides[1 - side].means
            first, last = top * fields.shape[1], bottom * fields.shape[1]
            for at in range(first, last if side else 0, LANES):
                store(fields, at, last - at, load(given, at, last - at))
            project(
                plain, source, top, bottom - top, ZERO, source.shape[1],
                tiles, bias, side == 0, fields, ZERO, of_task(events, task),
            )  # fmt: skip
            means_or_draws(layout, fields, precision, given[:0], means, top, bottom, work[task])
            for at in range(first, last if len(free) else 0, LANES):
                store(means, at, last - at, load(means, at, last - at) * load(free, at, last - at))


def iterate(
    layers: list[LayerArrays], up: Array, down: Array, given: Array, start: Array,
    free: Array | None, n_iterations: int,
) -> list[Array]:  # fmt: skip
    """Alternate m1 = mean(given + m0 W) and m0 = free * mean(bias + m1 W'), from m0 = `start`.

    The result is each layer's fields and then its means.
    """
    n_rows, widest = len(given), max(start.shape[1], given.shape[1])
    n_tasks = count_tasks(n_iterations * start.size * given.shape[1] // 8, n_rows)
    group = rows_at_once(n_rows, n_tasks, 16 * widest)
    free = NO_MATRIX if free is None else np.ascontiguousarray(free)
    first = _Side(layers[0], down, free, np.empty_like(start, order="C"), start.copy())
    second = _Side(layers[1], up, NO_MATRIX, np.empty_like(given), np.empty_like(given))
    _iterate(
        n_tasks, (first, second), given, n_iterations, plain_layout(widest), group,
        empty_events(n_tasks, group, group * widest), work_space(n_tasks, widest),
    )  # fmt: skip
    return [first.fields, first.means, second.fields, second.means]
