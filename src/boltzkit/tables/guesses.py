"""The best guess of each cell, from its column's mean features."""

import numpy as np
import torch
from torch import Tensor

from ..units import Categorical
from .columns import DISCRETE_TYPES
from .schema import Schema


def best_codes(schema: Schema, summary: Tensor, soft: bool = False) -> np.ndarray:
    """The likeliest category or the mean of each column. `soft` rounds no plain numbers."""
    summary, parts = summary.cpu(), []
    if soft and schema.is_plain and not schema.has_real:
        return summary.numpy()
    for block, units, columns in schema.discrete.spans:
        means = summary[:, columns]
        if isinstance(block, Categorical):
            parts.append(block.by_unit(means).argmax(2).to(means.dtype))
            continue
        if block.name not in DISCRETE_TYPES:
            parts.append(means)
            continue
        is_on = means > (0 if block.name == "spin" else 0.5)
        keep = torch.from_numpy(schema.unrounded[soft][units])
        parts.append(torch.where(keep, means, block.nth_state(is_on.to(means.dtype))))
    if schema.has_real:
        real = summary[:, schema.n_discrete - len(schema.places) :]
        parts.append(real if soft else schema.settled(real))
    return torch.cat(parts, 1).numpy()
