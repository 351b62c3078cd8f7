"""Counter-based uniform numbers."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..hashing import BITS, SPLITMIX, STEP, UNIT_MIX, UNIT_STEP
from .functions import Floats
from .launch import Kernel, count_tasks, inline, share
from .simd import LANES, lane_numbers, store, to_floats

_STEP, _FIRST, _SECOND = (np.uint64(constant) for constant in (STEP, *SPLITMIX))


@inline
def key_at(counter: int, ahead: int) -> Any:
    """The key of a stream's draw that lies `ahead` draws after its counter."""
    z = np.uint64(counter) + np.uint64(ahead) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@inline
def uniforms(key: Any, unit: int) -> Floats:
    """The numbers of sixteen units, from `unit` on."""
    x = lane_numbers() * UNIT_STEP + (np.uint64(unit) * np.uint64(UNIT_STEP) + key)
    x = (x ^ (x >> 16)) * UNIT_MIX[0]
    x = (x ^ (x >> 15) ^ (key >> np.uint64(32))) * UNIT_MIX[1]
    x = (x ^ (x >> 16)) * UNIT_MIX[0]
    return (to_floats(x >> (32 - BITS)) + 0.5) * 2.0**-BITS


@Kernel
def _fill_uniform(task: int, n_tasks: int, arguments: Any) -> None:
    counters, out = arguments
    begin, end = share(task, n_tasks, len(out))
    width = out.shape[1]
    for row in range(begin, end):
        key = key_at(counters[row], 0)
        for unit in range(0, width, LANES):
            store(out, row * width + unit, width - unit, uniforms(key, unit))


def uniform(counters: Tensor, width: int) -> Tensor:
    out = np.empty((counters.shape[0], width), np.float32)
    _fill_uniform(count_tasks(4 * out.size, len(out)), (counters.numpy(), out))
    return torch.from_numpy(out)


@Kernel
def _fill_streams(task: int, n_tasks: int, arguments: Any) -> None:
    seed, first, out = arguments
    for i in range(len(out)):
        out[i] = key_at(seed, first + i)


def streams(seed: int, first: int, count: int) -> Tensor:
    out = np.empty(count, np.int64)
    _fill_streams(1, (seed, first, out))
    return torch.from_numpy(out)


@Kernel
def _split(task: int, n_tasks: int, arguments: Any) -> None:
    counters, out = arguments
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = key_at(key_at(counters[i], 0) + np.uint64(j), 0)


def split(counters: Tensor, count: int) -> Tensor:
    out = np.empty((counters.shape[0], count), np.int64)
    _split(1, (np.ascontiguousarray(counters.numpy()), out))
    return torch.from_numpy(out.ravel())
