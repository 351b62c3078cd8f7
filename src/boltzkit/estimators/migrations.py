"""Bring the content of older model files up to the present format."""

import math
from typing import Any

import torch

from ..data.numbers import Numbers
from ..data.schema import Schema
from .run import Journal


def numbers_of_format_2(nonnegative: torch.Tensor, **fields: Any) -> Numbers:
    """Formats 1 and 2 know of a column's range only whether it stays above zero."""
    high = torch.full(nonnegative.shape, math.inf, dtype=torch.float64)
    return Numbers(low=torch.where(nonnegative, 0, -high), high=high, **fields)


def journal_without_schema(journal: Journal, schema: Schema) -> Journal:
    """Checkpoints of formats 1 and 2 rely on finding the same schema again.

    Whole numbers are now mapped to their units in another way, so the saved weights do not suit
    them. Such a run starts over, with its seed and its settings.
    """
    if schema.numbers is None or not (
        schema.numbers.whole.any() or schema.numbers.only_atoms.any()
    ):
        return journal
    return Journal(journal.seed, journal.fingerprint, journal.n_ranks)


def records_of(version: int, records: dict[str, Any]) -> dict[str, Any]:
    """What builds each record of a file of this format."""
    return records if version >= 3 else records | {"numbers": numbers_of_format_2}
