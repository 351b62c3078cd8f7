"""Sequence alignments: FASTA, A2M and Stockholm.

They are parsed here, since Biopython cannot tell on which line a sequence of another length is.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from .options import Options
from .streams import read_text
from .values import Data, without_ignored

_INSERTS = re.compile(r"[a-z.]")
_FOREIGN = re.compile(r"[^A-Za-z.*?~-]")


@dataclass
class _Record:
    line: int
    name: str
    parts: list[str] = field(default_factory=list)

    def add(self, line: int, text: str) -> None:
        part = "".join(text.split())
        if foreign := _FOREIGN.search(part):
            raise ValueError(f"Line {line} holds {foreign[0]!r}, which is no residue. Remove it.")
        self.parts.append(part)


def read_fasta(path: Path, options: Options) -> np.ndarray:
    records = _fasta_records(read_text(path, options.encoding))
    return _alignment(records, ["".join(record.parts) for record in records], options)


def read_a2m(path: Path, options: Options) -> np.ndarray:
    records = _fasta_records(read_text(path, options.encoding))
    return _alignment(records, [_INSERTS.sub("", "".join(r.parts)) for r in records], options)


def read_stockholm(path: Path, options: Options) -> np.ndarray:
    records = _stockholm_records(read_text(path, options.encoding))
    return _alignment(records, ["".join(record.parts) for record in records], options)


def sequence_names(path: Path, options: Options, format_name: str) -> list[str]:
    records = _stockholm_records if format_name == "stockholm" else _fasta_records
    return [record.name for record in records(read_text(path, options.encoding))]


def encode_fasta(data: Data, name: str, names: list[str] | None = None) -> bytes:
    return "".join(f">{title}\n{s}\n" for title, s in _named(data, names)).encode()


# With no insert states, A2M is upper-case FASTA.
encode_a2m = encode_fasta


def encode_stockholm(data: Data, name: str, names: list[str] | None = None) -> bytes:
    words = ["_".join(title.split()) for title in names or ()]
    if len(set(words) - {""}) < len(words):  # Stockholm would join the rows of one name.
        raise ValueError("Stockholm needs a different name for each sequence. Write to .fasta.")
    rows = "".join(f"{word:<18} {s}\n" for word, s in _named(data, words))
    return f"# STOCKHOLM 1.0\n{rows}//\n".encode()


def _named(data: Data, names: list[str] | None) -> list[tuple[str, str]]:
    sequences = _sequences(data)
    numbered = (f"sequence_{i + 1}" for i in range(len(sequences)))
    return list(zip(names or numbered, sequences, strict=True))


def _fasta_records(text: str) -> list[_Record]:
    records: list[_Record] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(">"):
            records.append(_Record(number, line.lstrip("> ")))
        elif line and line[0] not in ";#":
            if not records:
                raise ValueError(f"Line {number} comes before any '>' line. Save as aligned FASTA.")
            records[-1].add(number, line)
    return records


def _stockholm_records(text: str) -> list[_Record]:
    records: dict[str, _Record] = {}
    ended = False
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and ended:
            raise ValueError(f"Line {number} starts a second alignment. Keep one to a file.")
        if line == "//":
            ended = True
        elif line and line[0] != "#":
            name, *rest = line.split(maxsplit=1)
            # A long alignment comes in blocks, each with a line for every name.
            records.setdefault(name, _Record(number, name)).add(number, "".join(rest))
    if not ended:
        raise ValueError("The closing '//' is missing: the file is cut short, or is not Stockholm.")
    return list(records.values())


def _alignment(records: list[_Record], sequences: list[str], options: Options) -> np.ndarray:
    if not any(sequences):
        raise ValueError("The file holds no aligned residues.")
    length = Counter(map(len, filter(None, sequences))).most_common(1)[0][0]
    for record, sequence in zip(records, sequences, strict=True):
        if len(sequence) != length:
            raise ValueError(
                f"Sequence {record.name[:40]!r} on line {record.line} has {len(sequence)} sites, "
                f"where most have {length}. Align the sequences, or name the file .a2m if lower "
                "case marks insertions."
            )
    return without_ignored(np.array([_canonical(s) for s in sequences]), options)


def _canonical(sequence: str) -> str:
    return sequence.upper().replace(".", "-").replace("~", "-")


def _sequences(data: Data) -> list[str]:
    if isinstance(data, pd.DataFrame):
        rows = data.to_numpy(object).tolist()
        if all(isinstance(cell, str) and len(cell) == 1 for row in rows for cell in row):
            data = np.array(["".join(row) for row in rows])
    if data.ndim != 1 or _FOREIGN.search("".join(data)):
        raise ValueError("This format holds sequences of letters only. Write to .csv instead.")
    return [_canonical(sequence) for sequence in data]
