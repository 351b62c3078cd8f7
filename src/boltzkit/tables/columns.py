"""Decide what each column is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ..backends.cpu.survey import Survey
from ..units import FAMILIES, Units, name_of
from .containers import Table, dense, spans, stored_values
from .frames import plain_column
from .numeric_types import LEAST_TOP_PROBABILITY, Values, types_of

DISCRETE_TYPES = ("binary", "spin", "categorical")
NUMBER_TYPES = ("gaussian", "ordered")
TYPES = (*DISCRETE_TYPES, *NUMBER_TYPES)
IGNORED = "ignored"
MOST_CATEGORIES = 1_000  # more than this are taken for identifiers
MOST_STATED_CATEGORIES = 10_000
_WORDS_A_SENTENCE = 5
_FEWEST_ROWS_A_CATEGORY, _FEWEST_NAMES = 5, 20

_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d))([ T].*)?")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|key|row|uid|unnamed)($|[\W_\d]))|[a-z]I[Dd]$")
NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period")

Label = str | int | float | bool
Visible = str | type[Units] | Mapping[Any, str | type[Units]]


@dataclass(slots=True)  # There may be millions.
class Column:
    name: Label
    type: str
    dtype: str
    labels: list[Label] | None = None  # the user's value for each state, unless it is the state
    fractions: bool = False  # a binary column that holds probabilities
    reason: str = ""  # why an ignored column is left out
    categories: list[Label] | None = None  # those of a pandas categorical that were seen, in order
    ordered: bool = False

    @property
    def values(self) -> list[Label]:
        """The user's value for each state of a discrete column."""
        return self.labels or ([-1, 1] if self.type == "spin" else [0, 1])


class Hints(NamedTuple):
    """What decides the types, besides the values."""

    visible: Visible = "auto"
    is_first_chunk: bool = False  # More rows will come, through `partial_fit`.
    takes_amounts: bool = True  # The model has Gaussian units. If not, numbers are ordered.
    # Checkpoints of formats 1 and 2 had no rules for families and constants, and rely on that.
    has_new_rules: bool = True

    def types_of(self, values: Values) -> list[str]:
        return types_of(values, self.is_first_chunk, self.takes_amounts and self.has_new_rules)


def plain(value: Any) -> Label:
    """A value as a model file can hold it."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    return value if isinstance(value, Label) else str(value)


def _type_name(kind: object) -> str:
    is_class = isinstance(kind, type) and issubclass(kind, Units)
    name = name_of(kind) if isinstance(kind, type) and issubclass(kind, Units) else kind
    if isinstance(name, str) and (
        name in ("auto", IGNORED, *TYPES) or (is_class and name not in FAMILIES)
    ):
        return name
    raise ValueError(
        f"visible must be 'auto', one of {TYPES} or your own type of units, but got {kind!r}."
    )


def _stated_types(visible: Visible, names: list[Label]) -> list[str]:
    if not isinstance(visible, Mapping):
        return [_type_name(visible)] * len(names)
    stated = {str(name): _type_name(kind) for name, kind in visible.items()}
    if unknown := sorted(stated.keys() - set(map(str, names))):
        raise ValueError(f"visible names columns that the data does not have: {unknown}.")
    return [stated.get(str(name), "auto") for name in names]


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
    if content in NUMBERS:
        unique = len(distinct) == n_known > 10 and _IDENTIFIER.search(str(name))
        return "identifiers" if unique and (np.asarray(distinct, float) % 1 == 0).all() else ""
    many = len(distinct) > MOST_CATEGORIES or len(distinct) > max(10, n_known / 2)
    if many or len(distinct) == n_known > 7:
        return "identifiers or free text"
    counts = known.value_counts()
    rows_with_rare_values = counts[counts < _FEWEST_ROWS_A_CATEGORY].sum()
    if len(distinct) > _FEWEST_NAMES and rows_with_rare_values > 0.75 * n_known:
        return "identifiers"  # such as the names of people with a few visits each
    is_wordy = (
        content == "string" and np.mean([len(x.split()) for x in distinct]) >= _WORDS_A_SENTENCE
    )
    return "free text" if is_wordy and (counts <= 2).sum() >= max(3, len(distinct) / 3) else ""


class _Seen(NamedTuple):
    """A column before it has its final type."""

    name: Label
    dtype: str
    stated: str
    distinct: Any = None  # its values, where they are needed
    reason: str = ""  # to leave it out


def _typed(seen: list[_Seen], natural: list[str], fractions: bool, hints: Hints) -> list[Column]:
    """`natural` is the type that each column's values suggest."""
    two_valued = (
        x.distinct
        for x, kind in zip(seen, natural, strict=True)
        if x.distinct is not None and kind == "gaussian" and x.stated in ("auto", "binary", "spin")
        if x.stated != "auto" or not hints.takes_amounts
    )
    # An image's corner is always dark, but is as two-valued as the other pixels.
    shared = _sorted_labels(value for values in two_valued for value in values[:3])
    columns = []
    for (name, dtype, stated, distinct, reason), usual in zip(seen, natural, strict=True):
        kind = usual if stated == "auto" else stated
        if reason or kind == IGNORED:
            columns.append(Column(name, IGNORED, dtype, reason=reason or "as asked"))
            continue
        if stated == "auto" and kind == "gaussian" and not hints.takes_amounts:
            one_value = "binary" if len(shared) == 2 else "categorical"
            kind = {1: one_value, 2: "binary"}.get(len(distinct), "ordered")
        if kind not in DISCRETE_TYPES or distinct is None or (fractions and kind == "binary"):
            columns.append(Column(name, kind, dtype, fractions=fractions and kind == "binary"))
            continue
        labels = _sorted_labels(distinct)
        if kind != "categorical" and len(shared) == 2 and set(labels) < set(shared):
            labels = shared
        columns.append(_discrete(name, kind, dtype, labels))
    return columns


def _look_at(series: pd.Series, name: Label, stated: str, hints: Hints) -> tuple[_Seen, bool]:
    """The column, and whether it holds numbers."""
    known, dtype = series.dropna(), str(series.dtype)
    if hints.is_first_chunk and isinstance(series.dtype, pd.CategoricalDtype):
        # Later rows may bring any of the categories.
        return _Seen(name, dtype, stated, series.dtype.categories.to_numpy()), False
    content = infer_dtype(known)
    try:
        distinct = known.unique()
    except TypeError:
        raise TypeError(
            f"Column {name!r} holds lists or other containers, but each argument must be a "
            "string or a number. Drop the column, or spread it over several."
        ) from None
    is_pending = hints.is_first_chunk and content in NUMBERS and not len(known)
    reason = "" if stated != "auto" or is_pending else _why_left_out(name, content, known, distinct)
    return _Seen(name, dtype, stated, distinct, reason), content in NUMBERS and not reason


def of_frame(frame: pd.DataFrame, hints: Hints) -> list[Column]:
    names = [plain(name) for name in frame.columns]
    stated = _stated_types(hints.visible, names)
    cells = [plain_column(frame.iloc[:, i]) for i in range(len(names))]
    looks = [_look_at(*column, hints) for column in zip(cells, names, stated, strict=True)]
    seen, numeric = [x for x, _ in looks], [i for i, look in enumerate(looks) if look[1]]
    natural, fractions = [_type_of_labels(x.distinct) for x in seen], False
    if numeric:
        values = Values.of_columns(np.asarray(seen[i].distinct, float) for i in numeric)
        # Named columns of fractions are a table of shares. Bare ones are what an array would be.
        is_bare = names == list(range(len(names))) and all(y or x.reason for x, y in looks)
        fractions = is_bare and values.are_probabilities
        for i, kind in zip(numeric, hints.types_of(values), strict=True):
            natural[i] = "binary" if fractions else kind
    columns = _typed(seen, natural, fractions, hints)
    for column, look, series in zip(columns, seen, cells, strict=True):
        dtype = series.dtype
        if isinstance(dtype, pd.CategoricalDtype) and column.type != IGNORED:
            # Labels of rows that were filtered out must not reach the model's file.
            used = dtype.categories[dtype.categories.isin(look.distinct)]
            column.categories, column.ordered = list(map(plain, used)), bool(dtype.ordered)
    return columns


def _type_of_labels(distinct: Any) -> str:
    is_one_truth = len(distinct) == 1 and isinstance(distinct[0], bool | np.bool_)
    return "binary" if len(distinct) == 2 or is_one_truth else "categorical"


def _one_type(matrix: Table, found: Survey) -> str | None:
    """The type of a complete matrix of bits, probabilities or spins, told from its survey alone."""
    if found.has_gaps:
        return None
    if found.low >= 0 and LEAST_TOP_PROBABILITY <= found.high <= 1:
        # The survey is in float32, where a tiny negative number is zero.
        is_wide = matrix.dtype.kind == "f" and matrix.dtype.itemsize > 4
        return None if is_wide and any(x.min() < 0 for x in stored_values(matrix)) else "binary"
    return None if found.has_non_spins else "spin"


def _distinct_by_column(matrix: Table, wanted: list[int]) -> dict[int, np.ndarray]:
    found = {i: np.empty(0, matrix.dtype) for i in wanted}
    for span in spans(*matrix.shape) if wanted else ():
        part = dense(matrix[span])
        for i in wanted:
            if len(found[i]) <= MOST_STATED_CATEGORIES:
                found[i] = np.union1d(found[i], pd.unique(part[:, i]))
    return {i: values[values == values] for i, values in found.items()}


def of_letters(alphabet: str, n_sites: int, hints: Hints) -> list[Column]:
    """For aligned sequences, whose columns share one alphabet."""
    names: list[Label] = list(range(n_sites))
    if set(_stated_types(hints.visible, names)) - {"auto", "categorical"}:
        raise ValueError("Sequences are categorical. Leave visible at 'auto'.")
    labels: list[Label] = list(alphabet)
    return [Column(name, "categorical", "<U1", labels) for name in names]


def with_shared_levels(columns: list[Column]) -> list[Column]:
    """Categorical columns, each of which can take the labels of all."""
    labels = _sorted_labels(label for column in columns for label in column.values)
    return [replace(column, labels=labels) for column in columns]


def of_matrix(matrix: Table, found: Survey, hints: Hints) -> list[Column]:
    """For a numeric matrix and its survey."""
    n_columns, dtype = matrix.shape[1], str(matrix.dtype)
    stated = _stated_types(hints.visible, list(range(n_columns)))
    if (kind := _one_type(matrix, found)) is not None:
        natural, fractions, is_empty = [kind] * n_columns, found.has_fractions, [False] * n_columns
    else:
        values = Values.of_row_chunks(dense(matrix[span]) for span in spans(*matrix.shape))
        fractions, is_empty = values.are_probabilities, np.isnan(values.low).tolist()
        natural = ["binary"] * n_columns if fractions else hints.types_of(values)
    labelled = [
        i
        for i, (kind, usual) in enumerate(zip(stated, natural, strict=True))
        if (kind in DISCRETE_TYPES and kind != usual)
        or (kind in ("auto", "categorical") and usual == "categorical")
        or (kind == "auto" and usual == "gaussian" and not hints.takes_amounts)
    ]
    distinct, seen = _distinct_by_column(matrix, labelled), []
    for i, kind in enumerate(stated):
        is_left_out = is_empty[i] and kind == "auto" and not hints.is_first_chunk
        seen.append(_Seen(i, dtype, kind, distinct.get(i), "no values" if is_left_out else ""))
    return _typed(seen, natural, fractions, hints)
