"""Find training rows among a model's states."""

import numpy as np
import torch
from torch import Tensor

from .rows import Rows


def _keys(codes: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Sums of small whole numbers are exact, so equal rows get equal keys in any batch."""
    return (codes.astype(np.float64) @ factors).view(np.complex128)[:, 0]


def are_lone_rows(states: Tensor, rows: Rows) -> Tensor:
    """Whether each state of discrete visible units equals a row that stands only once."""
    n_columns = len(rows.schema.places)
    factors = np.random.default_rng(0).integers(2**20, size=(n_columns, 2)).astype(np.float64)
    keys, owner = np.unique(
        _keys(states[:, :n_columns].cpu().numpy(), factors), return_inverse=True
    )
    counts = np.zeros(len(keys), int)
    for codes in rows.sparse_chunks(1) or (part.numpy() for part in rows.chunks(1)):
        own = _keys(codes, factors)
        places = keys.searchsorted(own).clip(max=len(keys) - 1)
        counts += np.bincount(places[keys[places] == own], minlength=len(keys))
    return torch.from_numpy(counts[owner] == 1).to(states.device)
