"""Decide what each column is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ..kernels.cpu.survey import Survey
from .containers import Table, dense, spans, value_range

TYPES = ("binary", "spin", "categorical", "gaussian")
IGNORED = "ignored"
MOST_CATEGORIES = 1_000  # more than this are taken for identifiers
MOST_STATED_CATEGORIES = 10_000
_WORDS_A_SENTENCE = 5

_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d))([ T].*)?")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|key|row|uid|unnamed)($|[\W_\d]))|[a-z]I[Dd]$")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")

Label = str | int | float | bool
Visible = str | Mapping[Any, str]


@dataclass
class Column:
    name: Label
    type: str
    dtype: str
    labels: list[Label] | None = None  # the user's value for each state, unless it is the state
    fractions: bool = False  # a binary column that holds probabilities
    reason: str = ""  # why an ignored column is left out
    categories: list[Label] | None = None  # of a pandas categorical, unused ones included
    ordered: bool = False

    @property
    def values(self) -> list[Label]:
        """The user's value for each state of a discrete column."""
        return self.labels or ([-1, 1] if self.type == "spin" else [0, 1])


def plain(value: Any) -> Label:
    """A value as a model file can hold it."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return value if isinstance(value, Label) else str(value)


def _stated_types(visible: Visible, names: list[Label]) -> list[str]:
    if isinstance(visible, Mapping):
        stated = {str(name): kind for name, kind in visible.items()}
        if unknown := sorted(stated.keys() - set(map(str, names))):
            raise ValueError(f"visible names columns that the data does not have: {unknown}.")
        kinds = [stated.get(str(name), "auto") for name in names]
    else:
        kinds = [visible] * len(names)
    for kind in kinds if isinstance(visible, Mapping) else kinds[:1]:
        if kind not in ("auto", IGNORED, *TYPES):
            raise ValueError(f"visible must be 'auto' or one of {TYPES}, but got {kind!r}.")
    return kinds


def _sorted_labels(values: Any) -> list[Label]:
    return sorted({plain(value) for value in values}, key=lambda x: (isinstance(x, str), x))


def _discrete(name: Label, kind: str, dtype: str, labels: list[Label]) -> Column:
    """A column of a discrete type, from its distinct values."""
    numbers = not any(isinstance(label, str) for label in labels)
    if kind == "categorical":
        if len(labels) > MOST_STATED_CATEGORIES:
            raise ValueError(
                f"Column {name!r} has over {MOST_STATED_CATEGORIES:,} categories, which is the "
                "limit. Group the rare ones, or model it as 'gaussian'."
            )
        return Column(name, kind, dtype, labels or [0])
    states: list[Label] = [0, 1] if kind == "binary" else [-1, 1]
    if set(labels) <= set(states) and "bool" not in dtype and dtype not in ("category", "object"):
        return Column(name, kind, dtype)
    if len(labels) < 2 and numbers:
        for pair in (
            [False, True] if any(isinstance(x, bool) for x in labels) else [0, 1],
            [-1, 1],
        ):
            if set(labels) <= set(pair):
                return Column(name, kind, dtype, list(pair))
    if len(labels) == 2:
        return Column(name, kind, dtype, labels)
    if kind == "binary" and numbers and 0 <= float(labels[0]) <= float(labels[-1]) <= 1:
        return Column(name, kind, dtype, fractions=True)
    raise ValueError(
        f"Column {name!r} cannot be {kind}: that needs two values, and it has {len(labels)} "
        f"(such as {labels[:3]}). Use visible='auto', 'categorical' or 'gaussian'."
    )


def _why_left_out(name: Label, content: str, known: pd.Series, distinct: Any) -> str:
    n_known = len(known)
    if n_known == 0:
        return "no values"
    if content in _TIMES or (content == "string" and all(map(_DATE.fullmatch, distinct))):
        return "dates or times"
    if content in _NUMBERS:
        unique = len(distinct) == n_known > 10 and _IDENTIFIER.search(str(name))
        return "identifiers" if unique and (np.asarray(distinct, float) % 1 == 0).all() else ""
    many = len(distinct) > MOST_CATEGORIES or len(distinct) > max(10, n_known / 2)
    if many or len(distinct) == n_known > 7:
        return "identifiers or free text"
    is_wordy = (
        content == "string" and np.mean([len(x.split()) for x in distinct]) >= _WORDS_A_SENTENCE
    )
    return (
        "free text"
        if is_wordy and (known.value_counts() <= 2).sum() >= max(3, len(distinct) / 3)
        else ""
    )


def _frame_column(series: pd.Series, name: Label, kind: str, partial: bool) -> Column:
    dtype, known = str(series.dtype), series.dropna()
    if partial and isinstance(series.dtype, pd.CategoricalDtype):  # Later rows may bring any.
        known = pd.Series(series.dtype.categories).repeat(3)
    content = infer_dtype(known)
    try:
        distinct = known.unique()
    except TypeError:
        raise TypeError(
            f"Column {name!r} holds lists or other containers, but each argument must be a "
            "string or a number. Drop the column, or spread it over several."
        ) from None
    if kind == IGNORED:
        return Column(name, kind, dtype, reason="as asked")
    if kind == "auto":
        if reason := _why_left_out(name, content, known, distinct):
            return Column(name, IGNORED, dtype, reason=reason)
        bit = content in (*_NUMBERS, "boolean") and len(distinct) == 1 and distinct[0] in (0, 1)
        other = "gaussian" if content in _NUMBERS else "categorical"
        kind = "binary" if len(distinct) == 2 or bit else other
    column = Column(name, kind, dtype)
    if kind != "gaussian":
        column = _discrete(name, kind, dtype, _sorted_labels(distinct))
    if isinstance(series.dtype, pd.CategoricalDtype):
        column.categories = [plain(value) for value in series.dtype.categories]
        column.ordered = bool(series.dtype.ordered)
    return column


def of_frame(frame: pd.DataFrame, visible: Visible, partial: bool = False) -> list[Column]:
    names = [plain(name) for name in frame.columns]
    kinds = _stated_types(visible, names)
    return [_frame_column(frame.iloc[:, i], names[i], kinds[i], partial) for i in range(len(names))]


def _type_of_numbers(matrix: Table, found: Survey) -> tuple[str, bool]:
    """The one type of a numeric array, and whether it holds probabilities."""
    if np.inf in (-found.low, found.high):
        value_range(matrix)  # refuses it, unless only float32 overflowed
    if found.low >= 0 and found.high <= 1:
        return "binary", found.has_fractions
    return "gaussian" if found.has_non_spins else "spin", False


def _distinct_by_column(matrix: Table, wanted: list[int]) -> dict[int, np.ndarray]:
    found = {i: np.empty(0, matrix.dtype) for i in wanted}
    for span in spans(*matrix.shape) if wanted else ():
        part = dense(matrix[span])
        for i in wanted:
            if len(found[i]) <= MOST_STATED_CATEGORIES:
                found[i] = np.union1d(found[i], pd.unique(part[:, i]))
    return {i: values[values == values] for i, values in found.items()}


def of_array(matrix: Table, found: Survey | None, visible: Visible) -> list[Column]:
    """For a numeric array and its survey, or for letters, whose columns share one alphabet."""
    names: list[Label] = list(range(matrix.shape[1]))
    kinds, dtype = _stated_types(visible, names), str(matrix.dtype)
    if found is None:
        if set(kinds) - {"auto", "categorical"}:
            raise ValueError("Sequences are categorical. Leave visible at 'auto'.")
        alphabet = _sorted_labels(map(chr, np.flatnonzero(np.bincount(matrix.ravel().view("u4")))))
        return [Column(name, "categorical", dtype, alphabet) for name in names]
    natural, fractions = _type_of_numbers(matrix, found)
    kinds = [natural if kind == "auto" else kind for kind in kinds]
    labelled = [i for i, kind in enumerate(kinds) if kind not in (natural, "gaussian", IGNORED)]
    distinct = _distinct_by_column(matrix, labelled)
    shared = _sorted_labels(
        np.unique(np.concatenate([*distinct.values(), np.empty(0, matrix.dtype)]))[:3]
    )
    columns = []
    for i, kind in enumerate(kinds):
        if i in distinct:
            # An image's corner is always dark, but is as two-valued as the other pixels.
            use_shared = kind != "categorical" and len(shared) == 2
            columns.append(
                _discrete(i, kind, dtype, shared if use_shared else _sorted_labels(distinct[i]))
            )
        else:
            columns.append(
                Column(
                    i,
                    kind,
                    dtype,
                    fractions=fractions and kind == "binary",
                    reason="as asked" * (kind == IGNORED),
                )
            )
    return columns
