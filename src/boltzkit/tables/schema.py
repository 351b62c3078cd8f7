"""The fixed map between a user's columns and a machine's visible units.

Values become codes (see `codes`), whose columns are sorted by unit type, and codes become states.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..backends import random
from ..backends.cpu.survey import survey
from ..units import FAMILIES, Categorical, Gaussian, Layer, Units, family_named
from . import codes as coding
from .alphabets import Alphabet
from .codes import UNSEEN
from .columns import DISCRETE_TYPES, NUMBER_TYPES, Column, Hints, of_letters
from .containers import Table, column_names, dense, is_letters, singles, value_range
from .families import Sites
from .numbers import Numbers


class Checked(NamedTuple):
    codes: np.ndarray
    has_gaps: bool
    has_fractions: bool  # in columns of bits
    has_unseen: bool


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
        schema._discrete = Layer((FAMILIES[kind](count),))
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
        return self._discrete.size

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
    def _discrete(self) -> Layer:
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
            return self._discrete
        real = Gaussian(len(self.places) - self.n_discrete)
        return Layer((*self._discrete.blocks, *self.numbers.atom_blocks, real))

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
    def _is_one_coding(self) -> bool:
        """Whether all columns are plain bits, or all plain spins. Other values are then errors."""
        first = self.modelled[0]
        return not self.has_real and all(
            column.type == first.type and column.labels is None for column in self.modelled
        )

    def checked(self, codes: np.ndarray, clip: bool = False) -> Checked:
        """Float codes, in which values that the units cannot take are refused or marked UNSEEN.

        With `clip`, columns of bits take the nearest probability instead.
        """
        given, codes = codes, self.floats(codes)
        whole, has_fractions, has_unseen = survey(singles(codes)), False, False
        if np.inf in (-whole.low, whole.high):
            value_range(given)  # refuses it, unless only float32 overflowed
        for block, units, _ in self._discrete.spans:
            if block.name not in DISCRETE_TYPES:
                _check_states(block, torch.from_numpy(codes[:, units]))
                continue
            is_all = block.size == codes.shape[1]
            found = whole if is_all else survey(singles(codes[:, units]))
            if isinstance(block, Categorical):
                has_unseen |= found.low == UNSEEN
                continue
            is_spin = block.name == "spin"
            is_out = found.has_non_spins if is_spin else found.low < 0 or found.high > 1
            takes_fractions = clip or self._is_one_coding or self.has_fractions
            has_fractions |= found.has_fractions and takes_fractions
            if not is_out and (takes_fractions or not found.has_fractions):
                continue
            if self._is_one_coding and (is_spin or not clip):
                _refuse_coding(is_spin, *value_range(given))
            codes = codes.copy()
            codes[:, units] = self._marked(codes[:, units], units, is_spin, clip)
            has_unseen |= bool((codes[:, units] == UNSEEN).any())
        return Checked(codes, whole.has_gaps, has_fractions, has_unseen)

    def _marked(self, codes: np.ndarray, units: slice, is_spin: bool, clip: bool) -> np.ndarray:
        """The codes of a two-valued block, with UNSEEN for each value that it cannot take."""
        if is_spin:
            return np.where(np.abs(np.abs(codes) - 1) > 0, UNSEEN, codes)
        is_plain = np.array([column.labels is None for column in self.modelled[units]])
        if clip:
            return np.where(is_plain, codes.clip(0, 1), codes)
        nearest = codes.clip(0, 1) if self.has_fractions else codes.clip(0, 1).round()
        return np.where(np.abs(codes - nearest) > 0, UNSEEN, codes)

    def unseen(self, codes: Tensor) -> Tensor | None:
        """The cells of checked codes whose column never had their value; None if there are none."""
        if self._is_one_coding:
            return None
        mask = codes == UNSEEN
        mask[:, self.n_built_in :] = False
        if self.numbers is not None:
            mask[:, self.n_discrete :] = self.numbers.is_unseen(codes[:, self.n_discrete :])
        return mask if mask.any() else None

    def seen_codes(self, place: int) -> Tensor:
        """Every code of a column that has only a few."""
        if self.numbers is not None and place >= self.n_discrete:
            atoms = self.numbers.atoms[place - self.n_discrete]
            return atoms[~atoms.isnan()]
        column = self.modelled[place]
        numbers = torch.arange(len(column.values))
        return 2 * numbers - 1 if column.type == "spin" else numbers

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
        discrete, layer = codes[:, : self.n_discrete], self._discrete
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
        return np.repeat([False, True], [self._discrete.width, n_real])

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
        means, at = means[:, : self.layer.width], self._discrete.width
        if self.numbers is None:
            return means
        precision = None if units is None else units.blocks[-1].parameters["precision"].cpu()
        real = self.numbers.expected(means[:, at:].cpu(), precision)
        return torch.cat([means[:, :at].double(), real.to(means.device)], 1)

    @cached_property
    def _unrounded(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns that hold probabilities, and those with plain numbers too."""
        fractions = np.array([column.fractions for column in self.modelled])
        return fractions, fractions | [column.labels is None for column in self.modelled]

    def best_codes(self, summary: Tensor, soft: bool = False) -> np.ndarray:
        """The likeliest category or the mean of each column. `soft` rounds no plain numbers."""
        summary, parts = summary.cpu(), []
        if soft and self.is_plain and not self.has_real:
            return summary.numpy()
        for block, units, columns in self._discrete.spans:
            means = summary[:, columns]
            if isinstance(block, Categorical):
                parts.append(block.by_unit(means).argmax(2).to(means.dtype))
                continue
            if block.name not in DISCRETE_TYPES:
                parts.append(means)
                continue
            is_on = means > (0 if block.name == "spin" else 0.5)
            keep = torch.from_numpy(self._unrounded[soft][units])
            parts.append(torch.where(keep, means, block.nth_state(is_on.to(means.dtype))))
        if self.has_real:
            real = summary[:, self.n_discrete - len(self.places) :]
            parts.append(real if soft else self.settled(real))
        return torch.cat(parts, 1).numpy()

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

    def given_row(self, given: Mapping[Any, Any]) -> tuple[np.ndarray, Tensor]:
        """The codes and the states of one row that holds only these values."""
        codes = np.full((1, len(self.places)), np.nan)
        for name, value in given.items():
            column = self.modelled[place := self.place_named(name)]
            if self.alphabet and isinstance(value, str):
                value = value.upper().translate(self.alphabet.spelling)
            if column.labels is not None and coding.label_numbers(column.labels, [value])[0] < 0:
                raise ValueError(
                    f"given has {value!r} for {name!r}, whose values are {column.labels[:20]}."
                )
            code = coding.of_frame([column], pd.Series([value]).to_frame(), np.zeros(1, int))[0, 0]
            if (
                column.labels is None
                and column.type in DISCRETE_TYPES
                and code not in column.values
            ):
                low, high = column.values
                raise ValueError(
                    f"given has {value!r} for {name!r}, which must be {low} or {high}."
                )
            codes[0, place] = code
        return codes, self.states(torch.from_numpy(self.checked(codes).codes))


def _check_states(block: Units, values: Tensor) -> None:
    is_possible = block.log_base(values).isfinite()
    if block.n_states:
        is_possible &= torch.isin(values, block.nth_state(torch.arange(block.n_states).to(values)))
    if len(odd := values[~is_possible & ~values.isnan()]):
        raise ValueError(
            f"{block.name} units cannot be {float(odd[0]):g}. Correct it, or make it NaN."
        )


def _refuse_coding(is_spin: bool, low: float, high: float) -> NoReturn:
    if is_spin:
        raise ValueError("The model was fitted on spins: give only -1, +1 or NaN.")
    raise ValueError(
        f"The model was fitted on bits or probabilities, but the data runs from {low:g} to "
        f"{high:g}. Scale it to [0, 1] as the training rows were, or refit with "
        "visible='gaussian'."
    )


def sort_key(column: Column) -> tuple[int, str, int]:
    """The built-in discrete types come first, then a user's own types, and then the numbers."""
    ranks = {"binary": 0, "spin": 1, "categorical": 2, "gaussian": 4, "ordered": 4}
    n_states = len(column.labels or ()) if column.type == "categorical" else 2
    return ranks.get(column.type, 3), column.type, n_states
