"""Choose the reader or writer that a file's name asks for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...atomic import replacing
from . import streams
from .options import Options

if TYPE_CHECKING:
    from .values import Data


@dataclass(frozen=True)
class Format:
    """A module with `read_NAME(path, options)` and `encode_NAME(data, file name) -> bytes`."""

    name: str
    module: str
    ending: str
    compressible: bool = True
    extra: tuple[str, str] | None = None  # The extra's name, and the library that it brings.
    writer: str | None = None  # The module that encodes, if it is another.

    @property
    def is_alignment(self) -> bool:
        return self.module == "alignments"

    def function(self, verb: str) -> Any:
        module = self.writer if verb == "encode" and self.writer else self.module
        return getattr(import_module(f"{__package__}.{module}"), f"{verb}_{self.name}")


_TEXT = Format(
    "text_table",
    "delimited",
    r"\.(csv|tsv|tab|txt|dat|data|train|valid|test|hapt)",
    writer="text_output",
)
_FORMATS = (
    _TEXT,
    Format("excel", "excel", r"\.xlsx", compressible=False, extra=("excel", "openpyxl")),
    Format("parquet", "parquet", r"\.(parquet|pq)", False, ("parquet", "pyarrow")),
    Format("npy", "arrays", r"\.npy", compressible=False),
    Format("npz", "arrays", r"\.npz", compressible=False),
    Format("mat", "matlab", r"\.mat", compressible=False),
    Format("idx", "idx", r"[-.]ubyte|\.idx\d?"),
    Format("fasta", "alignments", r"\.(fasta|fa|faa|fna|fas|afa|mfa)"),
    Format("a2m", "alignments", r"\.a[23]m"),
    Format("stockholm", "alignments", r"\.(sto|stk|sth|stockholm)"),
    Format("clustal", "alignments", r"\.(clustal|clw)"),
    Format("aln", "alignments", r"\.aln"),
)


def read(
    path: str | os.PathLike[str],
    *,
    ignore: Sequence[str | int] = (),
    array: str | None = None,
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    skip_rows: int | None = None,
    missing: Sequence[str] = (),
    text: Sequence[str | int] = (),
    transpose: bool = False,
) -> Data:
    """Read a table, an array or an alignment.

    Parameters
    ----------
    path
        The file. Its extension names the format.
    ignore
        Columns to drop, by name or 0-based position.
    array, sheet
        Which to read, where a `.npz`, `.mat` or `.xlsx` file holds several.
    delimiter
        One character, or "tab" or "space". With it, a file of unknown extension is read as text.
    decimal
        The decimal mark, "." or ",".
    encoding
        The encoding of a text file.
    header
        Whether the table's first row names the columns.
    skip_rows
        The number of lines above the table.
    missing
        More cell values that mean "missing", such as "-999".
    text
        Columns to keep as text, exactly as they are spelled. Only their empty cells, and the
        values in `missing`, are gaps.
    transpose
        Whether a NumPy or MATLAB array has a case in each column, and not in each row.

    Returns
    -------
    A 2-D array for array formats and for tables of numbers without a header, a data frame for
    other tables, and a 1-D array of equally long strings for alignments. A sparse matrix of
    over ten million cells stays sparse.

    Raises
    ------
    ValueError
        If the file is damaged, can be read in two ways, or expands beyond the limit.
        The message names the fix.
    """
    settings = {
        "ignore": listed(ignore),
        "array": array,
        "sheet": sheet,
        "delimiter": delimiter,
        "decimal": decimal,
        "encoding": encoding,
        "header": header,
        "skip_rows": skip_rows,
        "missing": [str(value) for value in listed(missing)],
        "text": listed(text),
        "transpose": transpose,
    }
    with reading(Path(path), settings) as (found, options):
        return found.function("read")(Path(path), options)


@contextmanager
def reading(path: Path, settings: dict[str, Any]) -> Iterator[tuple[Format, Options]]:
    """Yield a file's format and the checked options. Errors in the block get the file's name."""
    # A missing or unreadable file gets the system's own error, whatever its format.
    path.open("rb").close()
    with naming(path):
        options = Options(**settings)
        default = None if options.delimiter is None else _TEXT
        found = _format(path, streams.content_name(path), default)
        if (options.missing or options.skip_rows) and found.module not in ("delimited", "excel"):
            raise ValueError("The options 'missing' and 'skip_rows' suit text and Excel only.")
        if options.transpose and found.module not in ("arrays", "matlab"):
            raise ValueError("The option 'transpose' suits .npy, .npz and .mat only.")
        yield found, options


def write(data: Any, path: str | os.PathLike[str]) -> None:
    """Write a data frame, an array or an alignment. On failure, the previous file stays whole."""
    from ...tables.families import Alignment
    from .values import as_data

    def encode(found: Format, name: str) -> bytes:
        names = [data.names] if found.is_alignment and isinstance(data, Alignment) else []
        return found.function("encode")(as_data(data), name, *names)

    write_encoded(encode, Path(path))


def write_encoded(encode: Callable[[Format, str], bytes], path: Path) -> None:
    """Write what `encode` returns for the file's format and its name without compression."""
    name = streams.plain_name(path)
    with replacing(path) as temporary, naming(path):
        streams.write_bytes(encode(_format(path, name), name), temporary, path)


def format_ending(path: Path) -> str:
    """Return the end of a file's name that gives its format and compression, such as .csv.gz."""
    name = streams.plain_name(path)
    with naming(path):
        stem = re.sub(f"({_format(path, name).ending})$", "", name, flags=re.IGNORECASE)
    return path.name.removeprefix(stem)


def check_format(path: str | os.PathLike[str]) -> None:
    """Raise ValueError if the extension names no format, or one whose library is missing."""
    path = Path(path)
    with naming(path):
        _format(path, streams.plain_name(path))


def _format(path: Path, name: str, default: Format | None = None) -> Format:
    found = next((f for f in _FORMATS if re.search(f"({f.ending})$", name.lower())), default)
    if found is None:
        raise ValueError(
            "The extension names no known format. Use .csv, .tsv, .txt, .xlsx, .parquet, "
            ".npy, .npz, .mat, .idx, .fasta, .a2m, .sto or .aln."
        )
    if streams.is_compressed(path) and not found.compressible:
        raise ValueError(f"This format cannot be compressed. Use a plain {Path(name).suffix} file.")
    if found.extra and find_spec(found.extra[1]) is None:
        extra, library = found.extra
        raise ValueError(f"This format needs {library}. Run: pip install 'boltzkit[{extra}]'")
    return found


def listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | int) else list(values or ())


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error.__cause__
