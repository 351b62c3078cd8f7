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
    """Shift right and fill with zeros: PyTorch has no arithmetic on unsigned 64-bit integers."""
    return (x >> by) & (2 ** (64 - by) - 1)


def _plain_mix(z: Tensor) -> Tensor:
    z = (z ^ _shift(z, 30)) * _signed(SPLITMIX[0])
    z = (z ^ _shift(z, 27)) * _signed(SPLITMIX[1])
    return z ^ _shift(z, 31)


def _mix(words: Tensor) -> Tensor:
    """Hash each word by SplitMix64."""
    if not words.is_cpu:
        return _plain_mix(words)
    mixed = words.numpy().copy()
    cpu.mix(1, mixed.ravel())
    return torch.from_numpy(mixed)


@lru_cache(maxsize=256)
def derive(seed: int, *purpose: str | int) -> int:
    """Return a seed for one purpose, unrelated to the seed of any other."""
    text = " ".join(str(part) for part in (seed, *purpose))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def streams(seed: int, count: int, first: int = 0, device: torch.device | None = None) -> Tensor:
    """Return the counters of the streams numbered from `first`. Each starts at a random place."""
    return _mix(torch.arange(first, first + count, device=device or CPU) * _signed(STEP) + seed)


def split(counters: Tensor, count: int) -> Tensor:
    """Make `count` new streams for each given one, in the order of `repeat_interleave`."""
    return _mix(_mix(counters)[:, None] + torch.arange(count, device=counters.device)).flatten()


def streams_of_rows(seed: int, rows: Tensor) -> Tensor:
    """Key a stream by its row's content, so that its draws do not depend on the batch."""
    # Adding zero turns -0.0 into 0.0, and NaN has many bit patterns.
    words = (rows.float().nan_to_num(np.inf) + 0.0).view(torch.int32).long()
    return _mix(words + streams(seed, rows.shape[1], device=rows.device)).sum(1)


def ahead(counters: Tensor, n_draws: np.ndarray) -> Tensor:
    """Return counters on the host as they will be after each number of draws, end to end."""
    return torch.from_numpy((counters.numpy() + n_draws[:, None] * _signed(STEP)).ravel())


def advance(counters: Tensor, n_draws: int = 1) -> None:
    if counters.is_cpu:  # NumPy starts sooner.
        own = counters.numpy()
        own += _signed(n_draws * STEP)
    else:
        counters += _signed(n_draws * STEP)


def plain_uniform(counters: Tensor, width: int) -> Tensor:
    key = _plain_mix(counters)[:, None]
    x = (torch.arange(width, device=counters.device) * UNIT_STEP + key) & _WORD
    x = ((x ^ (x >> 16)) * UNIT_MIX[0]) & _WORD
    x = ((x ^ (x >> 15) ^ _shift(key, 32)) * UNIT_MIX[1]) & _WORD
    x = ((x ^ (x >> 16)) * UNIT_MIX[0]) & _WORD
    return ((x >> (32 - BITS)).float() + 0.5) * 2.0**-BITS


def uniform(counters: Tensor, width: int) -> Tensor:
    """Draw a row of numbers in (0, 1) from each stream, which moves on by one draw."""
    if counters.is_cpu:
        numbers = torch.from_numpy(cpu.uniform(counters.numpy(), width))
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
