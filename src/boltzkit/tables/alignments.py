"""Weights that undo the uneven sampling of a sequence family."""

from typing import Any

import numpy as np
import pandas as pd

from ..backends.cpu.neighbours import count_similar
from .codes import of_residues
from .containers import as_table, dense
from .families import Alignment


def sequence_weights(sequences: Any, identity: float = 0.8) -> np.ndarray:
    """For each sequence, 1 / the number that share at least `identity` of its sites.

    Give the result to `fit` as `sample_weight`. The time grows with the square of the count.
    """
    if not 0 < identity <= 1:
        raise ValueError(f"identity must be above 0 and at most 1, but got {identity!r}.")
    letters = dense(as_table(sequences))
    if isinstance(sequences, Alignment):  # All unknown residues are alike.
        letters = of_residues(sequences.alphabet, letters)
    codes, alphabet = pd.factorize(letters.ravel(), use_na_sentinel=False)
    if len(alphabet) > 256:
        raise ValueError(f"Sequences may use 256 different symbols, but these use {len(alphabet)}.")
    least = int(np.ceil(identity * letters.shape[1] - 1e-9))
    return 1 / count_similar(codes.astype(np.uint8).reshape(letters.shape), least)
