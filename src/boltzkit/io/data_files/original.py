"""A file's cells as they stand, so that it can be written again with only its gaps filled."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from ...tables.alphabets import joined, letters_of
from . import alignments, delimited, formats, sequence_records, streams, text_output
from .formulas import guarded, guarded_once, unguarded
from .layout import Grid
from .options import Options, kept_columns, numbered, positions
from .tables import as_table
from .values import Data, as_data, as_frame, is_bare, without_ignored

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


def read_original(path: str | os.PathLike[str], **settings: Any) -> "Original":
    """Read a file with the options of `read`, and keep what that would drop or tidy."""
    path = Path(path)
    with formats.reading(path, settings) as (found, options):
        if found.name == "text_table":
            grid = delimited.split_text_table(path, options, verbatim=True)
            return _Text(grid, streams.content_name(path))
        if found.name == "excel":
            from .excel import split_excel

            return _Sheet(*split_excel(path, options))
        if found.name == "parquet":
            return _Parquet(path, options)
        if found.is_alignment:
            return _Sequences(alignments.parse(path, options, found.name), found.name)
        return _Array(found.function("read")(path, replace(options, ignore=())), options)


class Original(ABC):
    """Below, `filled` is `data` with some or all of its gaps filled."""

    data: Data  # What `read` returns.
    places: list[int]  # For each column of `data`, its position in the file.
    above: list[list[str]]  # The header and the row of units, where the file has them.

    @abstractmethod
    def all_columns(self, filled: Data) -> pd.DataFrame:
        """Return every column of the file, in types that change no cell."""

    def labels(self) -> pd.DataFrame:
        """Return the columns among which the rows' names may be."""
        return self.all_columns(self.data)

    def write(self, filled: Data, path: Path) -> None:
        """Write every column, in the format that `path` names."""
        formats.write_encoded(partial(self._encoded, filled), path)

    def _encoded(self, filled: Data, found: formats.Format, name: str) -> bytes:
        frame = self.all_columns(filled)
        if found.name == "text_table":
            return text_output.encode_rows(self.above, frame, name, gap="")
        if found.name == "excel":
            from .excel import encode_rows

            return encode_rows(self.above, frame)
        return found.function("encode")(frame, name)

    def _changes(self, filled: Data) -> Iterator[tuple[int, np.ndarray, pd.Series]]:
        """Yield each column's position in the file, which rows were filled, and all its values."""
        after = as_frame(filled)
        changed = pd.isna(as_frame(self.data)).to_numpy() & after.notna().to_numpy()
        for i, place in enumerate(self.places):
            yield place, changed[:, i], after.iloc[:, i]


class _Text(Original):
    def __init__(self, grid: Grid, name: str) -> None:
        self._grid, self._suffix = grid, Path(name).suffix.lower()
        self.data, self.places, self._decimal = as_table(grid)
        self._top = [row for row in (grid.layout.header, grid.layout.units) if row]
        self.above = [[unguarded(cell).strip() for cell in row] for row in self._top]

    def _cells(self, filled: Data) -> list[np.ndarray]:
        columns = list(self._grid.columns)
        for place, rows, values in self._changes(filled):
            if rows.any():
                columns[place] = cells = columns[place].copy()
                # A value gets the padding of the mark that it replaces.
                pads = [gap[: gap.index(gap.strip())] for gap in cells[rows]]
                new = [guarded(_spelled(value, self._decimal)) for value in values[rows].array]
                cells[rows] = [pad + cell for pad, cell in zip(pads, new, strict=True)]
        return columns

    def all_columns(self, filled: Data) -> pd.DataFrame:
        grid = self._grid
        as_text = positions(grid.options.text, grid.layout.names, "text")
        numbers = {
            place: values
            for place, _, values in self._changes(filled)
            if values.dtype.kind in "iuf" and values.notna().all()
        }
        columns = [
            numbers[i] if i in numbers else _typed(cells, i in as_text)
            for i, cells in enumerate(self._cells(filled))
        ]
        return _named(columns, grid)

    def _encoded(self, filled: Data, found: formats.Format, name: str) -> bytes:
        if found.name != "text_table":
            return super()._encoded(filled, found, name)
        is_alike = Path(name).suffix.lower() == self._suffix
        delimiter = self._grid.options.delimiter if is_alike else None
        frame = pd.DataFrame(dict(enumerate(self._cells(filled))))
        return text_output.encode_rows(self._top, frame, name, delimiter, guarded_once)


class _Sheet(Original):
    def __init__(self, grid: Grid, values: np.ndarray) -> None:
        self._grid, self._values = grid, values
        self.data, self.places, self._decimal = as_table(grid)
        self.above = [row for row in (grid.layout.header, grid.layout.units) if row]

    def _cells(self, filled: Data) -> np.ndarray:
        cells = self._values.copy()
        for place, rows, values in self._changes(filled):
            cells[rows, place] = values[rows].tolist()
        return cells

    def all_columns(self, filled: Data) -> pd.DataFrame:
        return _named([_of_one_type(cells) for cells in self._cells(filled).T], self._grid)

    def _encoded(self, filled: Data, found: formats.Format, name: str) -> bytes:
        from .excel import cell_text, encode_rows

        cells = self._cells(filled)
        if found.name == "excel":
            return encode_rows(self.above, pd.DataFrame(cells, dtype=object))
        if found.name == "text_table":
            texts = [[cell_text(value, self._decimal) for value in row] for row in cells]
            return text_output.encode_rows(self.above, pd.DataFrame(texts), name)
        return super()._encoded(filled, found, name)


class _Parquet(Original):
    def __init__(self, path: Path, options: Options) -> None:
        from . import parquet

        self._table = parquet.load_parquet(path)
        frame = parquet.frame_of(self._table)
        self.data = parquet.parquet_data(frame, options)
        self.places = kept_columns(list(frame.columns), options)
        if not frame.index.equals(pd.RangeIndex(len(frame))):  # It is a key without a name.
            n_levels = frame.index.nlevels
            frame = frame.reset_index(names=[""] * n_levels, allow_duplicates=True)
            self.places = [n_levels + place for place in self.places]
        self._frame = frame
        self.above = [] if is_bare(frame) else [list(frame.columns)]

    def all_columns(self, filled: Data) -> pd.DataFrame:
        frame = self._frame.copy()
        for place, rows, values in self._changes(filled):
            if rows.any():
                frame.isetitem(place, values.array)
        return frame

    def _encoded(self, filled: Data, found: formats.Format, name: str) -> bytes:
        from .parquet import encode_changed

        if found.name != "parquet":
            return super()._encoded(filled, found, name)
        names = self._frame.columns
        changed = {names[i]: values for i, rows, values in self._changes(filled) if rows.any()}
        return encode_changed(self._table, changed)


class _Sequences(Original):
    def __init__(self, aligned: alignments.Aligned, format_name: str) -> None:
        self._aligned, self._format_name, self.data = aligned, format_name, aligned.sequences

    def all_columns(self, filled: Data) -> pd.DataFrame:
        return as_frame(self._completed(filled))

    def labels(self) -> pd.DataFrame:
        return pd.DataFrame({"": self._aligned.names})

    def _completed(self, filled: Any) -> np.ndarray:
        letters = self._aligned.letters.copy()
        letters[:, self._aligned.sites] = letters_of(filled)
        return joined(letters)

    def _encoded(self, filled: Any, found: formats.Format, name: str) -> bytes:
        aligned = self._aligned
        if found.name != self._format_name:
            names = [aligned.names] if found.is_alignment else []
            return found.function("encode")(self._completed(filled), name, *names)
        # In the file's own format, its insertions and its spelling can stay.
        rows, new = list(aligned.records.rows), letters_of(filled)
        is_filled = new != aligned.letters[:, aligned.sites]
        for i in np.flatnonzero(is_filled.any(1)).tolist():
            letters = np.array(list(rows[i].row))
            letters[aligned.places(i)[is_filled[i]]] = new[i, is_filled[i]]
            rows[i] = rows[i]._replace(row="".join(letters))
        return sequence_records.join(aligned.records._replace(rows=rows))


class _Array(Original):
    """Arrays, of which `read` changes no cell."""

    def __init__(self, whole: Data, options: Options) -> None:
        self._whole, self._options = whole, options
        self.data = without_ignored(whole, options)

    def all_columns(self, filled: Data) -> pd.DataFrame:
        return as_frame(self._completed(filled))

    def labels(self) -> pd.DataFrame:
        return pd.DataFrame()

    def _completed(self, filled: Any) -> Data:
        if not self._options.ignore:
            return filled
        places = kept_columns(numbered(self._whole.shape[1]), self._options)
        if not scipy.sparse.issparse(self._whole):
            whole = np.array(self._whole)
            whole[:, places] = filled
            return whole
        ignored = np.setdiff1d(np.arange(self._whole.shape[1]), places)
        whole = scipy.sparse.hstack([filled, self._whole[:, ignored]], "csr")
        return whole[:, np.argsort([*places, *ignored])]

    def _encoded(self, filled: Data, found: formats.Format, name: str) -> bytes:
        whole = self._completed(filled)
        whole = as_data(whole.T if self._options.transpose else whole)
        return found.function("encode")(whole, name)


def _spelled(value: Any, decimal: str) -> str:
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    return str(value)


def _typed(cells: np.ndarray, is_text: bool) -> Any:
    """Return cells of delimited text as numbers if that keeps their spelling, and else as text."""
    codes, distinct = pd.factorize(cells)
    values: list[Any] = [unguarded(str(cell)).strip() or None for cell in distinct]
    known = list(filter(None, values))
    if not is_text and all(map(_PLAIN_INTEGER.fullmatch, known)):
        return pd.array([x and int(x) for x in values], "Int64")[codes]
    if not is_text and all(_PLAIN_FRACTION.fullmatch(x) and repr(float(x)) == x for x in known):
        return np.array(values, float)[codes]
    return np.array(values, object)[codes]


def _of_one_type(values: np.ndarray) -> Any:
    """Return a worksheet's column with one type, which is text if it mixes several."""
    column, kind = pd.Series(values, dtype=object), pd.api.types.infer_dtype(values)
    if kind == "integer":
        return column.astype("Int64")
    if kind in ("floating", "mixed-integer-float"):
        return column.astype(float)
    return column.map(str, na_action="ignore") if kind.startswith("mixed") else column


def _named(columns: list[Any], grid: Grid) -> pd.DataFrame:
    names, header = list(grid.layout.names), grid.layout.header
    if header and not header[0].strip():
        names[0] = ""
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)
