"""Counter-based uniform numbers."""

from typing import Any

import numpy as np

from ..hashing import BITS, SPLITMIX, STEP, UNIT_MIX, UNIT_STEP
from ..layout import Array
from .functions import Floats
from .launch import Kernel, count_tasks, inline, share
from .simd import LANES, lane_numbers, store, to_floats

_STEP, _FIRST, _SECOND = (np.uint64(constant) for constant in (STEP, *SPLITMIX))


@inline
def key_at(counter: int, ahead: int) -> np.uint64:
    """Return the key of a stream's draw that lies `ahead` draws after its counter."""
    z = np.uint64(counter) + np.uint64(ahead) * _STEP
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@inline
def _hashed(x: Any, high_key: Any) -> Floats:
    x = (x ^ (x >> 16)) * UNIT_MIX[0]
    x = (x ^ (x >> 15) ^ high_key) * UNIT_MIX[1]
    x = (x ^ (x >> 16)) * UNIT_MIX[0]
    return to_floats(x >> (32 - BITS)) * 2.0**-BITS + 2.0 ** -(BITS + 1)


@inline
def uniforms(key: np.uint64, unit: int) -> Floats:
    """Return the numbers of sixteen units, from `unit` on."""
    x = lane_numbers() * UNIT_STEP + (np.uint64(unit) * np.uint64(UNIT_STEP) + key)
    return _hashed(x, key >> np.uint64(32))


@inline
def keyed_uniforms(low_keys: Any, high_keys: Any, unit: int) -> Floats:
    """Return one unit's numbers in sixteen streams, from vectors of the halves of their keys."""
    return _hashed(low_keys + np.uint64(unit) * np.uint64(UNIT_STEP), high_keys)


@Kernel
def _fill_uniform(task: int, n_tasks: int, counters: Array, out: Array) -> None:
    begin, end = share(task, n_tasks, len(out))
    width = out.shape[1]
    for row in range(begin, end):
        key = key_at(counters[row], 0)
        for unit in range(0, width, LANES):
            store(out, row * width + unit, width - unit, uniforms(key, unit))


def uniform(counters: Array, width: int) -> Array:
    out = np.empty((len(counters), width), np.float32)
    _fill_uniform(count_tasks(4 * out.size, len(out)), counters, out)
    return out


@Kernel
def mix(task: int, n_tasks: int, words: Array) -> None:
    """Hash each word in place by SplitMix64."""
    for i in range(*share(task, n_tasks, len(words))):
        words[i] = key_at(words[i], 0)
