"""Random streams: one 64-bit counter for each chain or row, and no global generator."""

import hashlib
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from .cpu import random as cpu
from .cpu import units
from .devices import CPU, has_triton
from .hashing import BITS, SPLITMIX, STEP, UNIT_MIX, UNIT_STEP
from .layout import GAUSSIAN, plain_layout

_WORD = 2**32 - 1


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _shift(x: Tensor, by: int) -> Tensor:
    """A logical right shift: PyTorch has no arithmetic on unsigned 64-bit integers."""
    return (x >> by) & (2 ** (64 - by) - 1)


def _mix(z: Tensor) -> Tensor:
    z = (z ^ _shift(z, 30)) * _signed(SPLITMIX[0])
    z = (z ^ _shift(z, 27)) * _signed(SPLITMIX[1])
    return z ^ _shift(z, 31)


@lru_cache(maxsize=256)
def derive(seed: int, *purpose: str | int) -> int:
    """A seed for one purpose, unrelated to the seed of any other."""
    text = " ".join(str(part) for part in (seed, *purpose))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def streams(seed: int, count: int, first: int = 0, device: torch.device | None = None) -> Tensor:
    """The counters of the streams numbered from `first`. Each starts at a random place."""
    if device is None or device == CPU:
        return cpu.streams(seed, first, count)
    return _mix(torch.arange(first, first + count, device=device) * _signed(STEP) + seed)


def split(counters: Tensor, count: int) -> Tensor:
    """`count` new streams for each given one, in the order of `repeat_interleave`."""
    if counters.is_cpu:
        return cpu.split(counters, count)
    return _mix(_mix(counters)[:, None] + torch.arange(count, device=counters.device)).flatten()


def streams_of_rows(seed: int, rows: Tensor) -> Tensor:
    """Streams keyed by content, so that a row's draws do not depend on its batch or place."""
    # Adding zero turns -0.0 into 0.0, and NaN has many bit patterns.
    words = (rows.float().nan_to_num(np.inf) + 0.0).view(torch.int32).long()
    return _mix(words + streams(seed, rows.shape[1], device=rows.device)).sum(1)


def ahead(counters: Tensor, n_draws: np.ndarray) -> Tensor:
    """Counters on the host as they will be after each number of draws, end to end."""
    return torch.from_numpy((counters.numpy() + n_draws[:, None] * _signed(STEP)).ravel())


def advance(counters: Tensor, n_draws: int = 1) -> None:
    if counters.is_cpu:  # NumPy starts sooner.
        own = counters.numpy()
        own += np.int64(_signed(n_draws * STEP))
    else:
        counters += _signed(n_draws * STEP)


def plain_uniform(counters: Tensor, width: int) -> Tensor:
    key = _mix(counters)[:, None]
    x = (torch.arange(width, device=counters.device) * UNIT_STEP + key) & _WORD
    x = ((x ^ (x >> 16)) * UNIT_MIX[0]) & _WORD
    x = ((x ^ (x >> 15) ^ _shift(key, 32)) * UNIT_MIX[1]) & _WORD
    x = ((x ^ (x >> 16)) * UNIT_MIX[0]) & _WORD
    return ((x >> (32 - BITS)).float() + 0.5) * 2.0**-BITS


def uniform(counters: Tensor, width: int) -> Tensor:
    """A row of numbers in (0, 1) from each stream, which moves on by one draw."""
    if counters.is_cpu:
        numbers = cpu.uniform(counters, width)
    elif has_triton(counters.device):
        from .cuda import random as cuda

        numbers = cuda.uniform(counters, width)
    else:
        numbers = plain_uniform(counters, width)
    advance(counters)
    return numbers


def normal(counters: Tensor, width: int) -> Tensor:
    u = uniform(counters, width)
    if not u.is_cpu:
        return torch.special.ndtri(u)
    standard = np.zeros((1, width), np.float32), np.ones(width, np.float32)
    return torch.from_numpy(units.draw(plain_layout(width, GAUSSIAN), *standard, u.numpy()))
