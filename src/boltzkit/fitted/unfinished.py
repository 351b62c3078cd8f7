"""A run that a checkpoint can bring back."""

from dataclasses import dataclass

from ..learning.journal import Journal
from ..tables.schema import Schema


@dataclass(eq=False)
class Unfinished:
    journal: Journal
    schema: Schema | None  # Checkpoints of formats 1 and 2 have none.
