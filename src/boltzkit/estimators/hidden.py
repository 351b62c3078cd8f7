"""Hidden layers from the parameters that describe them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.containers import dense
from ..models.activation import UNITS_OF
from ..units import FAMILIES, Binary, Gaussian, Layer


def layer(size: int, hidden: str, activation: str | None = None, n_real: int = 0) -> Layer:
    """With "auto", binary units, and a Gaussian one for each of `n_real` visible ones.

    Gaussian units carry the linear correlations of real columns, which binary units model
    poorly. Binary units, at least half of the layer, carry clusters.
    """
    if hidden == "auto" and activation is not None:
        hidden = UNITS_OF[activation]
    if hidden != "auto":
        return Layer((FAMILIES[hidden](size),)) if size else Layer(())
    n_gaussian = min(n_real, size // 2)
    return Layer(
        tuple(units for units in (Binary(size - n_gaussian), Gaussian(n_gaussian)) if units.size)
    )


def checked_mask(mask: Any, shape: tuple[int, int]) -> Tensor:
    array = dense(mask)
    if array.shape != shape or not np.isin(array, (0, 1)).all():
        raise ValueError(
            f"mask must be a {shape[0]} x {shape[1]} array of 0 and 1, but has shape {array.shape}."
        )
    return torch.from_numpy(array.astype(bool))
