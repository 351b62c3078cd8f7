"""Users' values to and from *codes*: a numeric matrix in which a label is its state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .alphabets import Alphabet
from .columns import NUMBER_TYPES, Column, Label, plain
from .frames import plain_column

UNSEEN = -2.0  # the code of a value that training never saw; it is the state of no unit


class UnseenCategoryWarning(UserWarning):
    """A column has a value that training never saw."""


def _states(column: Column, numbers: np.ndarray) -> np.ndarray:
    """The states for label numbers, where -1 is an unseen value."""
    return np.where(numbers < 0, UNSEEN, 2 * numbers - 1 if column.type == "spin" else numbers)


def _loosely(label: Label) -> str:
    whole = isinstance(label, float) and label.is_integer()
    return str(int(label) if whole else label).strip().casefold()


def label_numbers(labels: list[Label], values: Sequence[Any]) -> np.ndarray:
    """The place of each value among the labels, or -1. Case and padding count only if they must."""
    exact = {label: number for number, label in enumerate(labels)}
    loose: dict[str, int] = {}
    for label, number in exact.items():
        loose[_loosely(label)] = -1 if _loosely(label) in loose else number
    found = (exact.get(x, loose.get(_loosely(x), -1)) for x in map(plain, values))
    return np.fromiter(found, int, len(values))


def of_frame(columns: list[Column], frame: pd.DataFrame, positions: np.ndarray) -> np.ndarray:
    """The codes of these columns, which stand at these positions in the frame."""
    real = any(column.type in NUMBER_TYPES or column.fractions for column in columns)
    dtypes, dtype = frame.dtypes.to_numpy()[positions].tolist(), np.float64 if real else np.float32
    # Plain numbers are fetched together: pandas takes far longer for a column at a time.
    numeric = {x for x in set(dtypes) if isinstance(x, np.dtype) and x.kind in "biuf"}
    is_plain = np.array(
        [c.labels is None and x in numeric for c, x in zip(columns, dtypes, strict=True)]
    )
    if is_plain.all() and np.array_equal(positions, np.arange(frame.shape[1])):
        return np.ascontiguousarray(frame, np.result_type(np.float32, *numeric) if real else dtype)
    codes = np.empty((len(frame), len(columns)), dtype)
    if is_plain.any():
        codes[:, is_plain] = frame.take(positions[is_plain], axis=1).to_numpy(dtype)
    for i in np.flatnonzero(~is_plain):
        column, series = columns[i], plain_column(frame.iloc[:, positions[i]])
        if column.labels is None:
            try:
                codes[:, i] = pd.to_numeric(series).to_numpy(float, na_value=np.nan)
            except (ValueError, TypeError) as error:
                raise ValueError(
                    f"Column {column.name!r} must hold numbers ({error}). Correct the value, or "
                    "replace it with NaN."
                ) from None
            continue
        places, distinct = series.factorize()
        states = _states(column, label_numbers(column.labels, distinct))
        codes[:, i] = np.append(states, np.nan)[places]
    return codes


def of_letters(alphabet: list[Label], letters: np.ndarray) -> np.ndarray | None:
    """The codes of aligned sequences; None if a letter is not in the alphabet as it stands."""
    points, known = letters.view(np.uint32), np.array(alphabet, "U1").view(np.uint32)
    table = np.full(int(known.max()) + 2, np.nan, np.float32)
    table[known] = np.arange(len(known))
    codes = table.take(points, mode="clip")
    return None if np.isnan(codes.sum()) else codes


def of_residues(alphabet: Alphabet, letters: np.ndarray) -> np.ndarray:
    """The codes of a family's sequences, with NaN for unknown residues."""
    states = dict.fromkeys(alphabet.unknown, np.nan) | {
        x: i for i, x in enumerate(alphabet.letters)
    }
    spelled = (chr(point).upper().translate(alphabet.spelling) for point in range(128))
    table = np.array([states.get(letter, UNSEEN) for letter in spelled], np.float32)
    return table.take(letters.view(np.uint32), mode="clip")


class ArrayCoder:
    """The same for numeric arrays, all columns at once: it runs for every batch of a memory map."""

    def __init__(self, columns: list[Column], places: np.ndarray) -> None:
        self.columns, self.places = columns, places
        self.labelled = np.flatnonzero([column.labels is not None for column in columns])
        self.alphabet = np.unique([x for i in self.labelled for x in columns[i].labels or ()])
        # Entries sorted by (column, label), so that one search finds each cell's state.
        keys, states = [], []
        for row, i in enumerate(self.labelled):
            labels = columns[i].labels or []
            keys.append(row * len(self.alphabet) + np.searchsorted(self.alphabet, labels))
            states.append(_states(columns[i], np.arange(len(labels))))
        self.keys = np.concatenate([[], *keys])
        self.states = np.concatenate([[], *states]).astype(np.float32)

    def __call__(self, part: np.ndarray) -> np.ndarray:
        part = part.take(self.places, 1)
        if not len(self.labelled):
            return part
        values, alphabet = part.take(self.labelled, 1), self.alphabet
        letters = np.searchsorted(alphabet, values).clip(max=len(alphabet) - 1)
        entries = keys = letters + np.arange(len(self.labelled)) * len(alphabet)
        seen = alphabet[letters] == values
        if len(self.keys) < len(self.labelled) * len(alphabet):  # Some column lacks some label.
            entries = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
            seen &= self.keys[entries] == keys
        states = self.states[entries]
        if not seen.all():
            states[~seen] = np.where(values == values, UNSEEN, np.nan)[~seen]
        if len(self.labelled) == len(self.columns):
            return states
        codes = part.astype(np.float64)
        codes[:, self.labelled] = states
        return codes


def values_of(column: Column, codes: np.ndarray) -> np.ndarray:
    """A column's values for codes that have no gaps."""
    if column.labels is None:
        return codes
    text = any(isinstance(label, str) for label in column.labels)
    labels = np.array(column.labels, object if text else None)
    return labels[(codes > 0 if column.type == "spin" else codes).astype(int)]


def as_dtype(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Numbers in a NumPy dtype, held within its range."""
    if np.dtype(dtype).kind in "iu" and values.dtype.kind == "f":
        limits = np.iinfo(dtype)
        values = values.round().clip(limits.min, min(limits.max, np.nextafter(limits.max + 1.0, 0)))
    return values.astype(dtype, copy=False)


def series_of(column: Column, codes: np.ndarray) -> pd.Series:
    """A column's values in the dtype that it had in training."""
    values = values_of(column, codes)
    if column.categories is not None and column.labels is not None:
        return pd.Series(pd.Categorical(values, column.categories, column.ordered))
    if column.categories is not None:
        return pd.Series(values)
    dtype = pd.api.types.pandas_dtype(column.dtype)
    if dtype.kind in "iu":
        values = as_dtype(values, getattr(dtype, "numpy_dtype", dtype))
    return pd.Series(values, dtype=dtype)
