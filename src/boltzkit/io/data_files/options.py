"""The options of `read`, as the reader of each format receives them."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    ignore: Sequence[str | int] = ()
    array: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    skip_rows: int | None = None
    missing: Sequence[str] = ()
    text: Sequence[str | int] = ()
    transpose: bool = False
    inserts: bool = True  # Whether to keep the columns that Stockholm marks as insertions.

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The option 'decimal' is '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError("The option 'skip_rows' cannot be negative.")

    @property
    def is_text(self) -> bool:
        """Whether the cells come from delimited text, once its reader has set the delimiter."""
        return self.delimiter is not None


def positions(columns: Sequence[str | int], names: Sequence[str], option: str) -> set[int]:
    """Find columns by name or, failing that, by 0-based position."""
    found = set()
    for column in columns:
        if named := [i for i, name in enumerate(names) if name == column]:
            found.update(named)
        elif str(column).isdecimal() and int(column) < len(names):
            found.add(int(column))
        else:
            raise ValueError(
                f"The option '{option}' names {column!r}, which is not a column. "
                f"Give a position from 0 to {len(names) - 1}, or one of {listing(names)}."
            )
    return found


def kept_columns(names: Sequence[str], options: Options) -> list[int]:
    """Return the positions that `ignore` leaves."""
    ignored = positions(options.ignore, names, "ignore")
    if len(ignored) == len(names):
        raise ValueError("The option 'ignore' leaves no column. Ignore fewer.")
    return [i for i in range(len(names)) if i not in ignored]


def pick(names: Sequence[str], chosen: str | None, option: str) -> str:
    """Return the chosen array or sheet, or the only one."""
    if not names:
        raise ValueError(f"The file holds no {option} of data.")
    if chosen is None and len(names) == 1:
        return names[0]
    if chosen is None or chosen not in names:
        cause = f"There are several {option}s" if chosen is None else f"There is no {chosen!r}"
        raise ValueError(f"{cause}. Set the option '{option}' to one of {listing(names)}.")
    return chosen


def numbered(count: int) -> list[str]:
    """Name the columns of data that has no header."""
    return [str(i) for i in range(count)]


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
