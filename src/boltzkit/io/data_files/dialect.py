"""Find the delimiter of a text table."""

import re

from .options import Options

MARKS = ",;\t|"
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_LINES, _SAMPLE_SIZE = 100, 20_000


def find_dialect(text: str, suffix: str, options: Options) -> tuple[str, int]:
    """Return the delimiter, and the number of lines to skip."""
    delimiter, n_skipped = _NAMED.get(options.delimiter or "", options.delimiter), options.skip_rows
    # Excel takes a first line such as "sep=;" as the delimiter.
    if not n_skipped and (hint := re.match(r'"?sep=(.)"?\s*\n', text)):
        delimiter, n_skipped = delimiter or hint[1], 1
    if delimiter is None:
        start = line_start(text, n_skipped or 0)
        lines = text[start : line_start(text, 10 * _SAMPLE_LINES, start)].split("\n")
        delimiter = _detect([line.strip(" ") for line in lines if line.strip()], suffix)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError("The option 'delimiter' takes one character, 'tab' or 'space'.")
    return delimiter, n_skipped or 0


def line_start(text: str, n_lines: int, start: int = 0) -> int:
    """Return the position that lies `n_lines` lines after `start`, or the end of the text."""
    for _ in range(n_lines):
        if not (start := text.find("\n", start) + 1):
            return len(text)
    return start


def _detect(lines: list[str], suffix: str) -> str:
    if not lines:
        raise ValueError("The file holds no rows.")
    lines = lines[: min(_SAMPLE_LINES, max(10, _SAMPLE_SIZE // len(lines[-1])))]
    sample = "\n".join(lines) + "\n"
    if " " in sample:  # Padding would look like a delimiter of its own.
        sample = re.sub(f" *([{MARKS} ]) *", r"\1", sample)
    # Only double quotes quote here, and nothing escapes. Left in, these marks would make ties.
    sample = re.sub(r"['~`\\]", "", sample)
    allowed = MARKS if suffix in (".csv", ".tsv") else MARKS + " "
    marks = [mark for mark in allowed if mark in sample]
    if len(marks) == 1 and len({line.count(marks[0]) for line in sample.splitlines()}) == 1:
        quoted = "".join(sample.split('"')[1::2])
        if marks[0] not in quoted:  # There is nothing to choose.
            return marks[0]
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=allowed)
    if dialect is None:
        raise ValueError("The delimiter is unclear. Set the option 'delimiter'.")
    spaced = any(" " in line and line[0] != '"' for line in lines[1:])
    if spaced and " " not in allowed and not dialect.delimiter:
        raise ValueError(
            "The file has either one column or spaces between its columns. "
            "Set the option 'delimiter' to 'tab' for one column, or to 'space'."
        )
    # No delimiter means one column. Tabs are the least likely to split it.
    return dialect.delimiter or "\t"
