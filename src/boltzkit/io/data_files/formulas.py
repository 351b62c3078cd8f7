"""The apostrophe that keeps a spreadsheet from running a cell of delimited text as a formula."""

import re

from .numbers import is_number

_FORMULA = re.compile(r"\s*[=+\-@]\s*\S")
_GUARDED = re.compile(r"\s*'+\s*[=+\-@]\s*\S")


def guarded(text: str) -> str:
    """Guard a formula. Guarded text gets a second guard, so that `unguarded` gives it back."""
    return f"'{text}" if _GUARDED.match(text) else guarded_once(text)


def guarded_once(cell: str) -> str:
    """Guard a cell that comes from delimited text, where it may have its guard already."""
    return f"'{cell}" if _FORMULA.match(cell) and not is_number(cell.strip()) else cell


def unguarded(cell: str) -> str:
    return cell.replace("'", "", 1) if _GUARDED.match(cell) else cell
