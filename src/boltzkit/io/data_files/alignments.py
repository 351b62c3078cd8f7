"""Find the columns of an alignment, and write sequences."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ...tables.alphabets import GAP, joined, letters_of
from . import sequence_records
from .options import Options, kept_columns, numbered
from .sequence_records import Record, Records
from .streams import read_text
from .values import Data

GAPS = "-.~"
_INSERT = re.compile(r"[a-z.]")
_UNUSUAL = re.compile(r"[^A-Za-z.*?~-]")  # Other alphabets may have digits and signs.
_IMPOSSIBLE = re.compile(r"[^!-~]|[>;#,]")
_ZERO_BYTES = r"(?m)^\0+|\0+$"  # MMseqs2, and so ColabFold, ends each alignment with one.


@dataclass(frozen=True)
class Aligned:
    """A file's sequences, in the columns that they all have."""

    records: Records
    letters: np.ndarray  # upper case, with "-" for gaps
    shared: np.ndarray | None  # where those columns stand in each row, unless the rows differ
    sites: list[int]  # the columns that the options keep

    @property
    def names(self) -> list[str]:
        return [record.name for record in self.records.rows]

    @property
    def sequences(self) -> np.ndarray:
        return joined(self.letters[:, self.sites])

    def places(self, number: int) -> np.ndarray:
        """Return where the sites stand in one row, as the file spells it."""
        if self.shared is not None:
            return self.shared[self.sites]
        row = self.records.rows[number].row
        return np.flatnonzero([not _INSERT.match(letter) for letter in row])[self.sites]


def parse(path: Path, options: Options, format_name: str) -> Aligned:
    text = read_text(path, options.encoding, _ZERO_BYTES)
    records = sequence_records.split(text, format_name)
    rows = [record.row for record in records.rows]
    _check_letters(records.rows, text)
    shared = None
    if records.format != "a2m":
        shared = np.arange(_common_length(records.rows, rows))
    else:
        matches = [_INSERT.sub("", row) for row in rows]
        if len(set(map(len, rows))) == 1 < len(set(map(len, matches))):
            shared = _query_columns(letters_of(np.array(rows)))
        else:
            rows = matches
            _common_length(records.rows, rows)
    letters = letters_of(np.array([_canonical(row) for row in rows]))
    letters = letters if shared is None else letters[:, shared]
    sites = kept_columns(numbered(letters.shape[1]), options)
    if records.reference and not options.inserts:
        sites = _reference_columns(records.reference, letters.shape[1], sites)
    return Aligned(records, letters, shared, sites)


def _check_letters(records: list[Record], text: str) -> None:
    """Digits and signs that no two sequences share are slips, and not an alphabet."""
    holders = Counter(x for record in records for x in set(_UNUSUAL.findall(record.row)))
    for letter in sorted(holders):
        if max(holders.values()) == 1 or _IMPOSSIBLE.match(letter):
            start = next(record.line for record in records if letter in record.row)
            lines = enumerate(text.split("\n")[start - 1 :], start)
            line = next((at for at, x in lines if letter in x and not x.startswith(">")), start)
            raise ValueError(f"Line {line} holds {letter!r}, which is no residue. Remove it.")


def _common_length(records: list[Record], rows: list[str]) -> int:
    if not any(rows):
        raise ValueError("The file holds no aligned residues.")
    length = Counter(map(len, filter(None, rows))).most_common(1)[0][0]
    for record, row in zip(records, rows, strict=True):
        if len(row) != length:
            other_fix = ", or name the file .a2m if lower case marks insertions"
            raise ValueError(
                f"Sequence {record.name[:40]!r} on line {record.line} has {len(row)} sites, "
                f"where most have {length}. Align the sequences"
                f"{other_fix if any(map(_INSERT.search, rows)) else ''}."
            )
    return length


def _query_columns(letters: np.ndarray) -> np.ndarray:
    """Equally wide rows may pad their ends with dots, so the first row says what is inserted."""
    query, has_match = letters[0], np.char.isupper(letters).any(0)
    return np.flatnonzero(np.where(query == ".", has_match, ~np.char.islower(query)))


def _reference_columns(reference: str, width: int, among: list[int]) -> list[int]:
    if len(reference) != width:
        raise ValueError(
            f"The '#=GC RF' line has {len(reference)} columns, and the sequences have {width}. "
            "Correct or remove it."
        )
    if not (sites := [i for i in among if reference[i] not in GAPS + "_"]):
        raise ValueError("The '#=GC RF' line marks no column as a match. Correct or remove it.")
    return sites


def _canonical(row: str) -> str:
    return row.upper().replace(".", GAP).replace("~", GAP)


def _read(format_name: str, path: Path, options: Options) -> np.ndarray:
    return parse(path, options, format_name).sequences


def _encode(format_name: str, data: Data, name: str, names: list[str] | None = None) -> bytes:
    """With no insert states, A2M is upper-case FASTA. Only Clustal keeps names in an .aln file."""
    if isinstance(data, pd.DataFrame):
        rows = data.to_numpy(object).tolist()
        if all(isinstance(cell, str) and len(cell) == 1 for row in rows for cell in row):
            data = np.array(["".join(row) for row in rows])
    if data.ndim != 1 or _IMPOSSIBLE.search("".join(data)):
        raise ValueError("This format holds sequences of letters only. Write to .csv instead.")
    titles = names or [f"sequence_{i + 1}" for i in range(len(data))]
    records = [Record(title, _canonical(row), 0) for title, row in zip(titles, data, strict=True)]
    format_name = "clustal" if names and format_name == "aln" else format_name
    return sequence_records.join(Records(format_name, records))


read_fasta, encode_fasta = partial(_read, "fasta"), partial(_encode, "fasta")
read_a2m, encode_a2m = partial(_read, "a2m"), partial(_encode, "a2m")
read_stockholm, encode_stockholm = partial(_read, "stockholm"), partial(_encode, "stockholm")
read_clustal, encode_clustal = partial(_read, "clustal"), partial(_encode, "clustal")
read_aln, encode_aln = partial(_read, "aln"), partial(_encode, "aln")
