"""Activations of unrolled machines."""

from functools import lru_cache

import torch
from torch import Tensor

from ..units import FAMILIES, Layer
from ..units.family import FLAT, Slope
from .machine import Machine

# The units whose mean is the activation, or comes closest to it.
UNITS_OF = {"sigmoid": "binary", "tanh": "spin", "relu": "relu", "linear": "gaussian"}
# "truncated_normal" is the mean of a ReLU unit: a smooth max(0, x).
MEAN_OF = {units: name for name, units in UNITS_OF.items()} | {"relu": "truncated_normal"}
_FAMILY_OF = {name: FAMILIES[units] for units, name in MEAN_OF.items()}
_THRESHOLD = torch.ops.aten.threshold_backward.grad_input


@lru_cache(maxsize=64)
def _units(name: str, width: int, device: torch.device) -> Layer:
    return Layer((_FAMILY_OF[name](width),)).initial(device)


def apply(name: str, field: Tensor, overwrite: bool = False) -> Tensor:
    if name in ("linear", "relu"):
        return field if name == "linear" else field.relu()
    return _units(name, field.shape[-1], field.device).mean(field, overwrite)


def pull_back(name: str, field: Tensor, output: Tensor, error: Tensor) -> Tensor:
    """Turn a derivative by the output into that by the field, perhaps in place."""
    if name in ("linear", "relu"):
        return error if name == "linear" else _THRESHOLD(error, output, 0, grad_input=error)
    return _units(name, field.shape[-1], field.device).pull_back(field, output, error)


def slope(layer: Layer, name: str | None) -> Slope | None:
    """Return the slope of the named function, or else of the units' mean, if it is a `Slope`."""
    if name is not None:
        return FLAT if name == "linear" else _FAMILY_OF[name].slope if name in _FAMILY_OF else None
    return layer.blocks[0].slope if len(layer.blocks) == 1 else None


def activate(
    machine: Machine, side: int, name: str | None, field: Tensor, overwrite: bool = False
) -> Tensor:
    """Apply the named function, or else take the units' mean."""
    return machine.mean(side, field, overwrite) if name is None else apply(name, field, overwrite)
