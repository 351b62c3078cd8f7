"""All the iterations of mean-field inference, for a few rows at a time while they are in cache."""

from typing import Any

import numpy as np

from ..layout import Layout, plain_layout
from .events import Array, event_buffers, rows_at_once
from .launch import Kernel, count_tasks, share
from .products import project
from .simd import LANES, load, store, where
from .units import NO_MATRIX, means_or_draws, work_space


@Kernel
def _iterate(task: int, n_tasks: int, arguments: Any) -> None:
    n_iterations, given, bias, free, other, plain_blocks, plain_starts = arguments[:7]
    columns, amounts, ends, work = arguments[7:11]
    sides = arguments[11:17], arguments[17:]
    begin, end = share(task, n_tasks, len(given))
    group, zero, none = ends.shape[1] - 1, np.int64(0), given[:0]
    for top in range(begin, end, group):
        count = min(group, end - top)
        for half in range(2 * n_iterations + 1):
            side = 1 - half % 2
            blocks, starts, precision, tiles, fields, means = sides[side]
            source, width = sides[1 - side][5], fields.shape[1]
            last = (top + count) * width
            for at in range(top * width, last if side else 0, LANES):
                store(fields, at, last - at, load(given, at, last - at))
            project(
                plain_blocks, plain_starts, source, top, count, zero, source.shape[1], tiles,
                given[0] if side else bias, side == 0, fields, zero,
                columns[task], amounts[task], ends[task],
            )  # fmt: skip
            means_or_draws(
                blocks, starts, fields, precision, none, means, top, top + count, work[task]
            )
            clamps = other if side else free
            for at in range(top * width, last if len(clamps) else 0, LANES):
                x, clamp = load(means, at, last - at), load(clamps, at, last - at)
                store(means, at, last - at, where(clamp != clamp, x, clamp) if side else x * clamp)


def iterate(
    layers: list[tuple[Layout, Array, Array]], tiles: tuple[Array, Array], given: Array,
    start: Array, free: Array | None, other: Array | None, n_iterations: int,
) -> list[Array]:  # fmt: skip
    """The fields and then the means of the first layer, and the same for the second.

    A layer is its layout, biases and precisions, and `tiles` are the packed weights into each.
    """
    (n_rows, n_second), n_first = given.shape, start.shape[1]
    n_tasks = count_tasks(n_iterations * start.size * n_second // 8, n_rows)
    widest = max(n_first, n_second)
    group = rows_at_once(n_rows, n_tasks, 16 * widest)
    results = [
        np.empty_like(start, order="C"),
        start.copy(),
        np.empty_like(given),
        np.empty_like(given),
    ]
    sides = (
        x
        for side, (layout, _, precision) in enumerate(layers)
        for x in (*layout, precision, tiles[side], *results[2 * side : 2 * side + 2])
    )
    clamps = (NO_MATRIX if x is None else np.ascontiguousarray(x) for x in (free, other))
    scratch = *event_buffers(n_tasks, group * widest), np.zeros((n_tasks, group + 1), np.int64)
    arguments = n_iterations, given, layers[0][1], *clamps, *plain_layout(widest), *scratch
    _iterate(n_tasks, (*arguments, work_space(n_tasks, widest), *sides))
    return results
