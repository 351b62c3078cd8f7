"""Samplers and approximate inference."""

from .gibbs import Chains
from .protocol import Sampler

__all__ = ["Chains", "Sampler"]
