"""A family of aligned sequences, and what a model keeps of it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .alphabets import Alphabet

USUAL_IDENTITY = 0.8


@dataclass(frozen=True)
class Sites:
    """Which residues a model's sites stand for."""

    numbers: list[int]
    focus: str | None  # the wild type's letter at each site
    is_kept: list[bool]  # for each of the file's sites, of which a named focus may lack some


@dataclass(frozen=True, eq=False, repr=False)
class Alignment:
    """Aligned sequences, which every model takes as `X`. Index it as an array of strings.

    Attributes:
        sequences: Equally long strings.
        names: One for each sequence.
        alphabet: Its `letters` are the states of each site.
        identity: Unless it is None or `fit` is given weights, each sequence is weighted by
            1 / the number that share this much of its sites.
    """

    sequences: np.ndarray
    names: list[str]
    alphabet: Alphabet
    sites: Sites
    identity: float | None = USUAL_IDENTITY

    ndim = 1

    @property
    def numbers(self) -> list[int]:
        """The residue number of each site."""
        return self.sites.numbers

    @property
    def focus(self) -> str | None:
        """The sequence that mutants are compared with."""
        return self.sites.focus

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return len(self.sequences)

    def __iter__(self) -> Iterator[str]:
        return iter(self.sequences.tolist())

    def __getitem__(self, rows: Any) -> Any:
        if np.ndim(chosen := self.sequences[rows]) == 0:
            return str(chosen)
        return replace(self, sequences=chosen, names=np.array(self.names, object)[rows].tolist())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.sequences, dtype, copy=copy)

    def __repr__(self) -> str:
        return (
            f"<Alignment of {len(self):,} {self.alphabet.name} sequences, with "
            f"{len(self.numbers):,} sites numbered {self.numbers[0]} to {self.numbers[-1]}>"
        )


def like(X: Any, rows: Any) -> Any:
    """New contents for the rows of `X`, under their names if it is an alignment."""
    return replace(X, sequences=rows) if isinstance(X, Alignment) else rows
