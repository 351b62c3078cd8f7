"""Counter-based uniform numbers: bit for bit those of the CPU."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import hashing
from . import grid

_STEP, _UNIT_STEP, _BITS = map(tl.constexpr, (hashing.STEP, hashing.UNIT_STEP, hashing.BITS))
_KEY_FIRST, _KEY_SECOND = map(tl.constexpr, hashing.SPLITMIX)
_UNIT_FIRST, _UNIT_SECOND = map(tl.constexpr, hashing.UNIT_MIX)


@triton.jit
def uniforms(counters, ahead, units):
    """Return the numbers [stream, unit] of the draw that lies `ahead` draws after each counter."""
    z = counters.to(tl.uint64, bitcast=True) + tl.cast(ahead, tl.uint64) * _STEP
    z = (z ^ (z >> 30)) * _KEY_FIRST
    z = (z ^ (z >> 27)) * _KEY_SECOND
    key = (z ^ (z >> 31))[:, None]
    x = units.to(tl.uint32)[None, :] * _UNIT_STEP + key.to(tl.uint32)
    x = (x ^ (x >> 16)) * _UNIT_FIRST
    x = (x ^ (x >> 15) ^ (key >> 32).to(tl.uint32)) * _UNIT_SECOND
    x = (x ^ (x >> 16)) * _UNIT_FIRST
    return ((x >> (32 - _BITS)).to(tl.float32) + 0.5) * (1 / 2**_BITS)


@triton.jit(do_not_specialize=["n_rows", "width"])
def _fill_uniform(counters, out, n_rows, width):
    rows, columns, inside = grid.my_tile(n_rows, width)
    numbers = uniforms(tl.load(counters + rows, rows < n_rows), 0, columns)
    tl.store(out + rows[:, None] * width + columns[None, :], numbers, inside)


def uniform(counters: Tensor, width: int) -> Tensor:
    out = counters.new_empty(len(counters), width, dtype=torch.float32)
    with torch.cuda.device(counters.device):
        _fill_uniform[grid.tiles(*out.shape)](counters.contiguous(), out, *out.shape)
    return out
