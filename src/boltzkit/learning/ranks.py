"""Data-parallel training: every process holds the whole model and a share of the rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.distributed as distributed
from torch import Tensor

_IS_SHARED = ContextVar("is_shared", default=False)


@contextmanager
def sharing(is_asked: bool) -> Iterator[None]:
    """Work is shared only when the user asks: a process group may exist for something else."""
    if is_asked and not (distributed.is_available() and distributed.is_initialized()):
        raise ValueError(
            "distributed=True needs a process group. Call torch.distributed.init_process_group "
            "on every rank first, or set distributed=False."
        )
    token = _IS_SHARED.set(is_asked)
    try:
        yield
    finally:
        _IS_SHARED.reset(token)


def count() -> int:
    return distributed.get_world_size() if _IS_SHARED.get() else 1


def mine() -> int:
    return distributed.get_rank() if count() > 1 else 0


def share(total: int) -> tuple[int, int]:
    """The first of this rank's items, and their number. Shares are equal, and round up."""
    each = -(-total // count())
    return mine() * each, each


def average(*tensors: Tensor) -> None:
    """Replace each tensor by its mean over the ranks, in one message."""
    if count() == 1:
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat)
    flat /= count()
    for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))


def agree[T](value: T) -> T:
    """The first rank's value."""
    box = [value]
    if count() > 1:
        distributed.broadcast_object_list(box)
    return box[0]


def gather[T](value: T) -> list[T]:
    """Every rank's value."""
    values = [value] * count()
    if count() > 1:
        distributed.all_gather_object(values, value)
    return values
