"""Fast paths. They see tensors, never models; the plain PyTorch path is their reference."""
