"""Dense matrix products.

PyTorch gives float32 products to MKL, which leaves the widest vector units of AMD processors
idle. Its other library, oneDNN, uses them on any make, and is twice as fast there.
"""

from typing import Any

import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
_FEWEST_ROWS, _LEAST_WORK = 8, 2**22  # below these, oneDNN's set-up costs more than it saves


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(left, right)
        return product(left.detach(), right.detach(), None if bias is None else bias.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (left, right), needs, (gradient,) = (
            context.saved_tensors,
            context.needs_input_grad,
            gradients,
        )
        return (
            product(gradient, right.detach().T) if needs[0] else None,
            product(left.detach().T, gradient) if needs[1] else None,
            gradient.sum(0) if needs[2] else None,
        )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """bias + left @ right."""
    n_rows = left.shape[0]
    is_large = n_rows >= _FEWEST_ROWS and n_rows * right.numel() >= _LEAST_WORK
    if not (is_large and _HAS_ONEDNN and left.is_cpu and left.dtype == torch.float32):
        return left @ right if bias is None else torch.addmm(bias, left, right)
    if right.requires_grad:
        return _Differentiable.apply(left, right, bias)
    if not (right.is_contiguous() or right.T.is_contiguous()):
        right = right.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
