"""The fixed map between a user's columns and a machine's visible units.

Values become codes (see `codes`), whose columns are sorted by unit type, and codes become states.
`checking` vets the codes, and `guesses` turns mean states back into them.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..backends import random
from ..units import FAMILIES, Categorical, Gaussian, Layer, family_named
from . import codes as coding
from .alphabets import Alphabet
from .columns import DISCRETE_TYPES, NUMBER_TYPES, Column, Hints, of_letters
from .containers import Table, column_names, dense, is_letters, singles
from .families import Sites
from .numbers import Numbers


@dataclass(eq=False)
class Schema:
    container: str  # "array", "frame" or "sequences"
    columns: list[Column]
    places: np.ndarray  # for each column of the codes, its place among `columns`
    numbers: Numbers | None  # for the Gaussian columns, which come last
    alphabet: Alphabet | None = None  # of a family of sequences
    sites: Sites | None = None  # of one that came with residue numbers

    @classmethod
    def of_sequences(cls, alphabet: Alphabet, sites: Sites, hints: Hints) -> "Schema":
        columns = of_letters(alphabet.letters, len(sites.numbers), hints)
        return cls("sequences", columns, np.arange(len(columns)), None, alphabet, sites)

    @classmethod
    def of_like_columns(cls, kind: str, count: int) -> "Schema":
        """For arrays of bits or of spins."""
        columns = [Column(i, kind, "float64") for i in range(count)]
        schema = cls("array", columns, np.arange(count), None)
        schema.discrete = Layer((FAMILIES[kind](count),))
        return schema

    @cached_property
    def modelled(self) -> list[Column]:
        return [self.columns[i] for i in self.places.tolist()]

    @property
    def residue_numbers(self) -> list[int]:
        """For each column. Without a focus that numbers them, they count from 1."""
        return list(self.sites.numbers if self.sites else range(1, len(self.columns) + 1))

    @cached_property
    def in_users_order(self) -> np.ndarray:
        """The columns of the codes."""
        return self.places.argsort()

    @cached_property
    def n_discrete(self) -> int:
        return self.discrete.size

    @cached_property
    def n_built_in(self) -> int:
        """How many of the leading columns are bits, spins or categories."""
        return sum(column.type in DISCRETE_TYPES for column in self.modelled)

    @property
    def has_own_types(self) -> bool:
        """Whether some columns have a user's own unit type, whose states are the values."""
        return self.n_built_in < self.n_discrete

    @cached_property
    def has_real(self) -> bool:
        """Known before `numbers` are fitted."""
        return self.n_discrete < len(self.places)

    @cached_property
    def n_binary(self) -> int:
        return sum(column.type == "binary" for column in self.modelled)

    @cached_property
    def has_fractions(self) -> bool:
        return any(column.fractions for column in self.columns)

    @cached_property
    def discrete(self) -> Layer:
        """The units of all columns but the numbers."""
        blocks = []
        for (_, kind, n_states), run in itertools.groupby(self.modelled, sort_key):
            size = len(list(run))
            if kind not in NUMBER_TYPES:
                is_categorical = kind == "categorical"
                blocks.append(
                    Categorical(size, n_states) if is_categorical else family_named(kind)(size)
                )
        return Layer(tuple(blocks))

    @cached_property
    def layer(self) -> Layer:
        if self.numbers is None:
            return self.discrete
        real = Gaussian(len(self.places) - self.n_discrete)
        return Layer((*self.discrete.blocks, *self.numbers.atom_blocks, real))

    @cached_property
    def place_of_unit(self) -> np.ndarray:
        """The user's column that each unit belongs to."""
        if self.numbers is None:
            return self.places
        discrete, real = np.split(self.places, [self.n_discrete])
        return np.concatenate([discrete, real[self.numbers.first_with_atoms :], real])

    @cached_property
    def feature_order(self) -> np.ndarray:
        """The layer's feature columns in the order of the user's columns."""
        return np.argsort(self.place_of_feature, kind="stable")

    @cached_property
    def is_plain(self) -> bool:
        """Whether a numeric array is its own codes."""
        in_order = np.array_equal(self.places, np.arange(len(self.columns)))
        return in_order and all(column.labels is None for column in self.columns)

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all columns are modelled, and have one type and one set of values."""
        first, n_columns = self.columns[0], len(self.columns)
        alike = all((c.type, c.labels) == (first.type, first.labels) for c in self.columns)
        return alike and np.array_equal(self.places, np.arange(n_columns))

    @cached_property
    def _array_coder(self) -> coding.ArrayCoder:
        return coding.ArrayCoder(self.modelled, self.places)

    def positions(self, table: Table) -> np.ndarray:
        """Where the table has each column of the codes."""
        if self.container != "frame" or not isinstance(table, pd.DataFrame):
            if table.shape[1] == len(self.columns):
                return self.places
            if table.shape[1] == len(self.places):  # as `sample` gives them
                return self.in_users_order.argsort()
            if self.sites and table.shape[1] == len(self.sites.is_kept):  # as the file has them
                return np.flatnonzero(self.sites.is_kept)
            if self.container == "sequences":
                raise ValueError(
                    f"The sequences have {table.shape[1]} sites, and the model has "
                    f"{len(self.columns)}. Align them to the family that it was fitted on."
                )
            raise ValueError(
                f"X has {table.shape[1]} features, but boltzkit is expecting "
                f"{len(self.columns)} features as input. Give the columns it was fitted on."
            )
        found = {name: i for i, name in enumerate(column_names(table))}
        if lacking := [c.name for c in self.modelled if str(c.name) not in found]:
            raise ValueError(
                f"The data lacks columns that the model was fitted on: {lacking[:10]}. "
                "Add them, filled with NaN if they are unknown."
            )
        return np.array([found[str(column.name)] for column in self.modelled])

    @cached_property
    def _was_numeric(self) -> bool:
        return self.container != "frame" and np.dtype(self.columns[0].dtype).kind in "biuf"

    def _is_like_training(self, table: Table) -> bool:
        if isinstance(table, pd.DataFrame) or table.shape[1] != len(self.columns):
            return False
        return self._was_numeric and table.dtype.kind in "biuf"

    def is_own_codes(self, table: Table) -> bool:
        return self.is_plain and self._is_like_training(table)

    def codes(self, table: Table) -> np.ndarray:
        """For a table that fits in memory."""
        if self._is_like_training(table):
            return dense(table) if self.is_plain else self._array_coder(dense(table))
        positions, alphabet = self.positions(table), self.columns[0].labels
        if self.alphabet and is_letters(table):
            return coding.of_residues(self.alphabet, table.take(positions, 1))
        are_letters = is_letters(table) and self.columns[0].dtype == "<U1"
        if are_letters and alphabet and (found := coding.of_letters(alphabet, table)) is not None:
            return found
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(dense(table))
        return coding.of_frame(self.modelled, frame, positions)

    def learnable(self, table: Table) -> Table:
        """The table as training takes it."""
        return self.alphabet.without_stops(table) if self.alphabet and is_letters(table) else table

    def floats(self, codes: np.ndarray) -> np.ndarray:
        """Codes in the dtype that the units need: a real column keeps all its digits."""
        if not self.has_real or codes.dtype.itemsize < 4 or codes.dtype == np.float32:
            return singles(codes)
        return np.require(codes, np.float64, ["C", "W"])

    @cached_property
    def is_one_coding(self) -> bool:
        """Whether all columns are plain bits, or all plain spins. Other values are then errors."""
        first = self.modelled[0]
        return not self.has_real and all(
            column.type == first.type and column.labels is None for column in self.modelled
        )

    def states(self, codes: Tensor, counters: Tensor | None = None) -> Tensor:
        """Float32 states. With random streams, they are drawn from all that a row stands for."""
        if self.numbers is None:
            return codes
        real, u = codes[:, self.n_discrete :], None
        if counters is not None and self.numbers.is_dithered:
            u = random.uniform(counters, real.shape[1])
        encoded = self.numbers.encode(real, u)
        if not self.n_discrete:
            return encoded
        return torch.cat([codes[:, : self.n_discrete].float(), encoded], 1)

    def values(self, codes: Tensor) -> Tensor:
        """One-hot categories and two-valued codes, then numbers in the user's units. Gaps stay."""
        discrete, layer = codes[:, : self.n_discrete], self.discrete
        if not self.n_discrete:
            return codes.double()
        features = layer.known_features(discrete).masked_fill(
            layer.per_column(discrete.isnan()), torch.nan
        )
        return torch.cat([features.double(), codes[:, self.n_discrete :].double()], 1)

    @cached_property
    def is_amount(self) -> np.ndarray:
        """For each column of `values`."""
        n_real = len(self.places) - self.n_discrete
        return np.repeat([False, True], [self.discrete.width, n_real])

    @cached_property
    def place_of_feature(self) -> np.ndarray:
        """The user's column that each of the layer's feature columns belongs to."""
        return self.place_of_unit[self.layer.unit_of_column.numpy()]

    def log_scale(self, codes: Tensor, states: Tensor) -> Tensor | float:
        """log p(row) = log p(states) + this, on average over the states of a row."""
        if self.numbers is None:
            return 0.0
        return self.numbers.log_scale(codes[:, self.n_discrete :], states[:, self.n_discrete :])

    def decode(self, states: Tensor, counters: Tensor) -> np.ndarray:
        """Codes for these states. The random streams serve where a state stands for many."""
        states = states.cpu()
        if self.numbers is None:
            return states.numpy()
        real = self.numbers.decode(states[:, self.n_discrete :])
        return torch.cat([states[:, : self.n_discrete].double(), real], 1).numpy()

    def summary(self, means: Tensor, units: Layer | None) -> Tensor:
        """Mean features, with each real column's replaced by its mean value, so that draws of
        them can be averaged. `units` give the variances about the means, if there are any.
        """
        means, at = means[:, : self.layer.width], self.discrete.width
        if self.numbers is None:
            return means
        precision = None if units is None else units.blocks[-1].parameters["precision"].cpu()
        real = self.numbers.expected(means[:, at:].cpu(), precision)
        return torch.cat([means[:, :at].double(), real.to(means.device)], 1)

    @cached_property
    def unrounded(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns that hold probabilities, and those with plain numbers too."""
        fractions = np.array([column.fractions for column in self.modelled])
        return fractions, fractions | [column.labels is None for column in self.modelled]

    def settled(self, numbers: Tensor) -> Tensor:
        """The nearest values that the columns of numbers can hold."""
        assert self.numbers is not None
        return self.numbers.settle(numbers)

    @cached_property
    def _places_by_name(self) -> dict[str, int]:
        found = {str(column.name): i for i, column in enumerate(self.modelled)}
        if self.sites and self.sites.focus:  # A residue also goes by its name, such as S70.
            residues = enumerate(zip(self.sites.focus, self.sites.numbers, strict=True))
            found |= {f"{old}{number}": i for i, (old, number) in residues if old.isalpha()}
        return found

    def place_named(self, name: Any, argument: str = "given") -> int:
        """The column of the codes that the user calls so."""
        found = self._places_by_name
        if str(name) not in found:
            raise ValueError(
                f"{argument} names {name!r}, but the model's columns are {list(found)[:20]}."
            )
        return found[str(name)]


def sort_key(column: Column) -> tuple[int, str, int]:
    """The built-in discrete types come first, then a user's own types, and then the numbers."""
    ranks = {"binary": 0, "spin": 1, "categorical": 2, "gaussian": 4, "ordered": 4}
    n_states = len(column.labels or ()) if column.type == "categorical" else 2
    return ranks.get(column.type, 3), column.type, n_states
