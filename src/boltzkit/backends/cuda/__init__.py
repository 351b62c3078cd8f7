"""Triton kernels. Import them only for tensors on a GPU: PyTorch's CPU build has no Triton."""
