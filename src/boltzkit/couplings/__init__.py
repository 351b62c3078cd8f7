"""Couplings: the ways in which weights are stored, and how they act on units."""

from .dense import Dense
from .protocol import Coupling, States
from .symmetric import Symmetric

__all__ = ["Coupling", "Dense", "States", "Symmetric"]
