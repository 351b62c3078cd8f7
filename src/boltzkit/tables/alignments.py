"""Weights and clusters, which undo the uneven sampling of a sequence family."""

from typing import Any

import numpy as np
import pandas as pd

from ..backends.cpu.neighbours import count_similar, link_similar
from .codes import of_residues
from .containers import as_table, dense
from .families import USUAL_IDENTITY, Alignment
from .order import held_out_rows


def _compared(sequences: Any, identity: float) -> tuple[np.ndarray, int]:
    """The sequences as bytes, and the number of sites that two similar ones share."""
    if not 0 < identity <= 1:
        raise ValueError(f"identity must be above 0 and at most 1, but got {identity!r}.")
    letters = dense(as_table(sequences))
    if isinstance(sequences, Alignment):  # All unknown residues are alike.
        letters = of_residues(sequences.alphabet, letters)
    codes, alphabet = pd.factorize(letters.ravel(), use_na_sentinel=False)
    if len(alphabet) > 256:
        raise ValueError(f"Sequences may use 256 different symbols, but these use {len(alphabet)}.")
    least = int(np.ceil(identity * letters.shape[1] - 1e-9))
    return codes.astype(np.uint8).reshape(letters.shape), least


def sequence_weights(sequences: Any, identity: float = USUAL_IDENTITY) -> np.ndarray:
    """For each sequence, 1 / the number that share at least `identity` of its sites.

    Give the result to `fit` as `sample_weight`. The time grows with the square of the count.
    """
    return 1 / count_similar(*_compared(sequences, identity))


def sequence_clusters(sequences: Any, identity: float = USUAL_IDENTITY) -> np.ndarray:
    """For each sequence, the number of its cluster, as scikit-learn's `groups` take it.

    No two sequences of different clusters share `identity` of their sites (single linkage).
    """
    return link_similar(*_compared(sequences, identity))


def split_by_cluster(
    sequences: Any, test_size: float = 0.2, identity: float = USUAL_IDENTITY, random_state: int = 0
) -> tuple[Any, Any]:
    """Training and test sequences, of which no two share `identity` of their sites.

    The test sequences are whole clusters, and at most the share `test_size` of all.
    """
    if not 0 < test_size < 1:
        raise ValueError(f"test_size must be a share between 0 and 1, but got {test_size!r}.")
    clusters = sequence_clusters(sequences, identity)
    is_test = held_out_rows(clusters, round(test_size * len(clusters)), random_state)
    if is_test.all() or not is_test.any():
        raise ValueError(
            f"The sequences form {clusters.max() + 1:,} clusters, which cannot be split at "
            f"test_size={test_size}. Raise identity, or change test_size."
        )
    rows = np.array(sequences) if isinstance(sequences, list | tuple) else sequences
    return rows[~is_test], rows[is_test]
