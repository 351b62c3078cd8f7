"""Split the text of an alignment into named rows, as they are spelled.

Biopython reads FASTA and Clustal. Stockholm is split here, since Biopython joins two rows of one
name, and cannot tell on which line a row of another length is.
"""

import io
import re
from typing import NamedTuple

from Bio import AlignIO
from Bio.SeqIO.FastaIO import SimpleFastaParser

from .streams import parsing

_COMMENT_OR_PADDING = re.compile(r"^[^\S\n]*[;#].*|^[^\S\n]+", re.MULTILINE)
# HH-suite keeps structure and its confidence in records of their own.
_ANNOTATION = re.compile(r"(ss|sa|aa)_(pred|conf|dssp|cons)\b")
_CONSENSUS = re.compile(r"(Consensus|\S*_consensus)(\s|$)")
_CLUSTAL = re.compile(r"\s*(CLUSTAL|MUSCLE|PROBCONS|MSAPROBS|Kalign|Biopython)\w*\b")
_NUMBERED = re.compile(r"^\d+[ \t]+[A-Za-z]|^[A-Za-z.-][^\n\d]*[ \t]\d+[ \t]*$", re.MULTILINE)


class Record(NamedTuple):
    name: str
    row: str
    line: int  # where it begins


class Records(NamedTuple):
    format: str
    rows: list[Record]
    reference: str = ""  # Stockholm's RF line, which marks the columns that are no insertions


def split(text: str, format_name: str) -> Records:
    if format_name == "stockholm":
        return _stockholm(text)
    if format_name in ("fasta", "a2m"):
        return Records(format_name, _fasta(text))
    if format_name == "clustal" or _CLUSTAL.match(text):
        return Records("clustal", _clustal(text))
    if text.lstrip().startswith(">"):  # Aligners write FASTA to .aln files too.
        return Records("fasta", _fasta(text))
    lines = enumerate(_COMMENT_OR_PADDING.sub("", text).split("\n"), 1)
    rows = [(number, line.rstrip()) for number, line in lines if line]
    return Records("aln", [Record(f"sequence_{i}", x, at) for i, (at, x) in enumerate(rows, 1)])


def _fasta(text: str) -> list[Record]:
    bare = _COMMENT_OR_PADDING.sub("", text)
    lines = bare.split("\n")
    first = next((number for number, line in enumerate(lines, 1) if line), 0)
    if first and not lines[first - 1].startswith(">"):
        raise ValueError(f"Line {first} comes before any '>' line. Save as aligned FASTA.")
    if numbered := _NUMBERED.search(bare):
        line = bare.count("\n", 0, numbered.start()) + 1
        raise ValueError(f"Line {line} has a position beside its residues. Remove the numbers.")
    starts = [number for number, line in enumerate(lines, 1) if line.startswith(">")]
    records = [
        Record(name.lstrip("> "), "".join(row.split()), line)
        for (name, row), line in zip(SimpleFastaParser(io.StringIO(bare)), starts, strict=True)
    ]
    kept = [record for record in records if not _ANNOTATION.match(record.name)]
    # Outside HH-suite's files, a consensus may well be the user's wild type.
    is_hh_suite = len(kept) < len(records) or re.match(r"#\w", text)
    return [record for record in kept if not (is_hh_suite and _CONSENSUS.match(record.name))]


def _clustal(text: str) -> list[Record]:
    with parsing("Clustal"):
        alignment = AlignIO.read(io.StringIO(text.lstrip() + "\n\n"), "clustal")
    lines = list(enumerate(text.split("\n"), 1))
    starts = {line.split()[0]: number for number, line in reversed(lines) if line.strip()}
    return [Record(row.id, str(row.seq), starts[row.id]) for row in alignment]


def _stockholm(text: str) -> Records:
    """A long alignment comes in blocks, with empty lines between them and every name in each."""
    parts: dict[str, list[str]] = {}
    starts: dict[str, int] = {}
    in_block: set[str] = set()
    reference, has_ended = "", False
    for number, words in enumerate(map(str.split, text.split("\n")), 1):
        if not words:
            in_block.clear()
        elif has_ended:
            raise ValueError(f"Line {number} starts a second alignment. Keep one to a file.")
        elif words == ["//"]:
            has_ended = True
        elif words[:2] == ["#=GC", "RF"]:
            reference += "".join(words[2:])
        elif (name := words[0]) in in_block:
            raise ValueError(
                f"Line {number} names {name!r} a second time in one block. Give each sequence its "
                "own name, and keep an empty line between blocks."
            )
        elif not name.startswith("#"):
            in_block.add(name)
            starts.setdefault(name, number)
            parts.setdefault(name, []).extend(words[1:])
    if not has_ended:
        raise ValueError("The closing '//' is missing: the file is cut short, or is not Stockholm.")
    rows = [Record(name, "".join(own), starts[name]) for name, own in parts.items()]
    return Records("stockholm", rows, reference)


def join(records: Records) -> bytes:
    """Return the text that `split` takes."""
    if records.format in ("fasta", "a2m"):
        return "".join(f">{name}\n{row}\n" for name, row, _ in records.rows).encode()
    if records.format == "aln":
        return "".join(f"{record.row}\n" for record in records.rows).encode()
    rows = {"_".join(name.split()): row for name, row, _ in records.rows}
    if len(rows.keys() - {""}) < len(records.rows):
        raise ValueError(
            f"{records.format.title()} needs a different name for each sequence. Write to .fasta."
        )
    rows |= {"#=GC RF": records.reference} if records.reference else {}
    width = max(18, *map(len, rows))
    block = "".join(f"{name:<{width}} {row}\n" for name, row in rows.items())
    if records.format == "clustal":
        return f"CLUSTAL multiple sequence alignment\n\n\n{block}\n".encode()
    return f"# STOCKHOLM 1.0\n{block}//\n".encode()
