"""Couplings: the ways in which weights are stored, and how they act on units."""

from .dense import Dense
from .protocol import Coupling, States
from .sparse import Sparse
from .symmetric import Symmetric

__all__ = ["Coupling", "Dense", "Sparse", "States", "Symmetric"]
