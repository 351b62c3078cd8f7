"""Unit types: exponential families, as plain PyTorch functions of the field."""

from .binary import Binary
from .categorical import Categorical
from .family import Units
from .gaussian import Gaussian
from .layer import Layer
from .relu import ReLU
from .spin import Spin

FAMILIES: dict[str, type[Units]] = {
    family.name: family for family in (Binary, Spin, Categorical, Gaussian, ReLU)
}

__all__ = ["FAMILIES", "Binary", "Categorical", "Gaussian", "Layer", "ReLU", "Spin", "Units"]
