"""Keep the caller's PyTorch modes out of a model's work."""

import functools
from collections.abc import Callable
from contextlib import ExitStack

import torch

from ..backends.devices import CPU, explaining_memory


def isolated[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    """For each public method that touches tensors. It also explains running out of memory.

    Autocast would round products to 16 bits, a default device would take tensors away from the
    kernels, and tensors made in inference mode could never be trained again.
    """
    explained = explaining_memory(method)

    @functools.wraps(method)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        with ExitStack() as modes:
            if torch.is_inference_mode_enabled():
                modes.enter_context(torch.inference_mode(False))
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    modes.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device() != CPU:
                modes.enter_context(CPU)
            return explained(*arguments, **keywords)

    return run
