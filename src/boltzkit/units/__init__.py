"""Unit types: exponential families, as plain PyTorch functions of the field."""

from .binary import Binary
from .categorical import Categorical
from .family import Units
from .gaussian import Gaussian
from .layer import Layer
from .names import FAMILIES, family_named, name_of
from .quadratic import Quadratic
from .relu import ReLU
from .spin import Spin

__all__ = [
    "FAMILIES", "Binary", "Categorical", "Gaussian", "Layer", "Quadratic", "ReLU", "Spin", "Units",
    "family_named", "name_of",
]  # fmt: skip
