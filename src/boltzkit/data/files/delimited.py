"""Delimited text: CSV, TSV and their kin."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from boltzkit.data.files import bulk
from boltzkit.data.files.header import sample_size
from boltzkit.data.files.layout import LONGEST_TITLE, Row, extent, find_table
from boltzkit.data.files.numbers import is_number
from boltzkit.data.files.options import Options
from boltzkit.data.files.streams import content_name, read_text
from boltzkit.data.files.tables import as_table, needed_as_text, parse_table
from boltzkit.data.files.values import Data, as_frame, is_bare

_MARKS = ",;\t|"
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_WRITTEN = {".tsv": "\t", ".tab": "\t", ".txt": "\t", ".hapt": " "}
_SAMPLE_LINES, _SAMPLE_SIZE = 100, 20_000
_ROWS_AT_ONCE = 4096
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. Text that has
# such apostrophes already gets one more, so that taking one off always gives the original.
_FORMULA = re.compile(r"'*[=+\-@].", re.DOTALL)


def read_text_table(path: Path, options: Options) -> Data:
    lines = read_text(path, options.encoding).split("\n")
    start = options.skip_rows or 0
    delimiter = _NAMED.get(options.delimiter or "", options.delimiter)
    # Excel takes a first line such as "sep=;" as the delimiter.
    if not start and (hint := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):
        delimiter, start = delimiter or hint[1], 1
    if delimiter is None:
        delimiter = _find_delimiter(lines[start:], Path(content_name(path)).suffix.lower())
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("The option 'delimiter' takes one character, 'tab' or 'space'.")
    lines, options = lines[start:], replace(options, delimiter=delimiter)
    table = _read_in_bulk(lines, delimiter, start, options)
    return parse_table(_split(lines, delimiter, start), options) if table is None else table


def _read_in_bulk(lines: list[str], delimiter: str, start: int, options: Options) -> Data | None:
    """The first lines show where the table begins, and pandas splits it from there on."""
    lines = lines[: extent(lines)]
    try:
        (last,) = _split(lines[-1:], delimiter, start + len(lines) - 1)
        top = _split(lines[: LONGEST_TITLE + 1 + sample_size(len(last.cells))], delimiter, start)
        header, (first, *_) = find_table(top, options)
    except ValueError:
        return None
    text, width = "\n".join(["", *lines[first.line - start - 1 :], ""]), len(first.cells)
    above = [row for row in top if row.line < first.line and extent(row.cells)]
    is_escaped = "'" in text and re.search(r"'[=+\-@]", text)
    if is_escaped or any(_may_recur(row, text) for row in above):
        return None
    columns = bulk.split_columns(text, width, needed_as_text(header, width, options), options)
    if columns is None:
        return None
    return as_table(header, columns, range(first.line, last.line + 1), last, options)


def _may_recur(row: Row, text: str) -> bool:
    """A header that comes again is an error, and a title that does is data."""
    words = re.findall(r"\w+", " ".join(row.cells[:8]))
    return bool(re.search(r"[^\w\n]*+".join(["\n", *words]), text))


def encode_text_table(data: Data, name: str) -> bytes:
    frame = as_frame(data)
    bare = is_bare(frame)
    names = [_escape(column) for column in frame.columns]
    frame = frame.set_axis(range(len(names)), axis=1)
    texts = set()
    for i, dtype in enumerate(list(frame.dtypes)):
        if dtype.kind not in "biuf":
            frame[i], distinct = _escaped(frame[i])
            texts.update(distinct)
    # Quotes keep a mark inside a cell from being taken for the delimiter.
    marks = _MARKS + ("" if len(names) > 1 and name.lower().endswith((".csv", ".tsv")) else " ")
    risky = not set(marks).isdisjoint("".join([*names, *texts]))
    delimiter = _WRITTEN.get(Path(name).suffix.lower(), ",")
    needs_quotes = "" in texts or not set(marks + '"\n').isdisjoint("".join(texts))
    body = None if needs_quotes else _plain_lines(frame, delimiter)
    text = (frame if body is None else frame[:0]).to_csv(
        sep=delimiter,
        header=False if bare else names,
        index=False,
        na_rep="NA",
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL,
    )
    return b"".join([text.encode(), *(body or ())])


def _escaped(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The cells as text, and the distinct ones."""
    if column.dtype == object:  # Else 1, 1.0 and True would count as one value.
        column = column.map(str, na_action="ignore")
    codes, values = pd.factorize(column)
    distinct = list(map(_escape, values))
    return np.array([*distinct, np.nan], object)[codes], distinct


def _plain_lines(frame: pd.DataFrame, delimiter: str) -> list[bytes] | None:
    """Return what pandas would write for cells that need no quotes, in half its time."""
    dtypes = set(frame.dtypes)
    if any(x.kind == "b" or (x.kind == "f" and x != np.float64) for x in dtypes):
        return None
    line = delimiter.join(["%s"] * frame.shape[1]) + "\n"
    lines = []
    for top in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[top : top + _ROWS_AT_ONCE]
        is_uniform = len(dtypes) == 1 and not part.isna().to_numpy().any()
        rows = part.to_numpy() if is_uniform else part.to_numpy(object, na_value="NA")
        lines += [(line % tuple(row.tolist())).encode() for row in rows]
    return lines


def _find_delimiter(lines: list[str], suffix: str) -> str:
    filled = [line.strip(" ") for line in lines[: 10 * _SAMPLE_LINES] if line.strip()]
    if not filled:
        raise ValueError("The file holds no rows.")
    count = min(_SAMPLE_LINES, max(10, _SAMPLE_SIZE // len(filled[-1])))
    sample = "\n".join(filled[:count]) + "\n"
    if " " in sample:  # Padding would look like a delimiter of its own.
        sample = re.sub(f" *([{_MARKS} ]) *", r"\1", sample)
    # Only double quotes quote here, and nothing escapes. Left in, these marks would make ties.
    sample = re.sub(r"['~`\\]", "", sample)
    promised = suffix in (".csv", ".tsv")
    marks = [mark for mark in _MARKS + " " * (not promised) if mark in sample]
    counts = {line.count(marks[0]) for line in sample.splitlines()} if len(marks) == 1 else set()
    if len(counts) == 1 and '"' not in sample:  # There is nothing to choose.
        return marks[0]
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=_MARKS if promised else _MARKS + " ")
    if dialect is None:
        raise ValueError("The delimiter is unclear. Set the option 'delimiter'.")
    spaced = any(" " in line and line[0] != '"' for line in filled[1:count])
    if promised and spaced and not dialect.delimiter:
        raise ValueError(
            "The file has either one column or spaces between its columns. "
            "Set the option 'delimiter' to 'tab' for one column, or to 'space'."
        )
    # No delimiter means one column. Tabs are the least likely to split it.
    return dialect.delimiter or "\t"


def _split(lines: list[str], delimiter: str, start: int) -> list[Row]:
    text = "\n".join(map(str.rstrip, lines) if delimiter == " " else lines)
    if delimiter != " " and '" ' in text:
        # The strict parser, which catches unclosed quotes, allows no padding after a closing one.
        text = re.sub(rf'("[^"]*") *(?={re.escape(delimiter)}|\n|$)|("[^"]*")', r"\1\2", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    escaped = "'" in text
    rows, line = [], start + 1
    try:
        for cells in reader:
            rows.append(Row(line, [_unescape(cell) for cell in cells] if escaped else cells))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} cannot be split into cells ({error}). "
            "Correct its quotes, or set the option 'delimiter'."
        ) from None
    return rows


def _escape(value: Any) -> str:
    text = str(value).strip().replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def _unescape(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
