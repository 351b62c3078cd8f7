"""Read an alignment with its names, its alphabet and the residue numbers of its focus."""

import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ...tables import alphabets
from ...tables.alphabets import GAP, PROTEIN, Alphabet
from ...tables.families import USUAL_IDENTITY, Alignment, Sites
from . import formats
from .alignments import GAPS, Aligned, parse
from .options import listing
from .sequence_records import Record

_RANGE = re.compile(r"\S*/(\d+)-(\d+)(\s|$)")
_RARE = 0.02


def read_alignment(
    path: str | os.PathLike[str],
    focus: str | None = None,
    *,
    alphabet: str | None = None,
    reweight: float | None = USUAL_IDENTITY,
    max_row_gaps: float = 1.0,
    max_site_gaps: float = 1.0,
    ignore_gaps: bool = False,
    ignore: Sequence[str | int] = (),
    encoding: str = "utf-8",
) -> Alignment:
    """Read a family from FASTA, A2M, A3M, Stockholm, Clustal or one sequence a line.

    Parameters
    ----------
    path
        The file. Its extension names the format. Insertions are left out.
    focus
        The name of the wild type, or the start of it. Sites where it has a gap are left out,
        and the others get its residue numbers: from 24 for a name such as `BLAT_ECOLX/24-286`,
        and else from 1. By default it is the first sequence. If that one has gaps, all sites
        stay and are numbered from 1.
    alphabet
        "protein", "rna", "dna", or the letters themselves. By default the residues tell.
    reweight
        The identity from which `fit` lets sequences share one weight. None for equal weights.
    max_row_gaps, max_site_gaps
        The largest share of gaps that a sequence may have, and then a site. The others are left
        out, but the focus always stays, and the sites keep their numbers.
    ignore_gaps
        Take gaps as unknown residues, so that a model has no state for them.
    ignore, encoding
        As for `read`.
    """
    for name, share in ("max_row_gaps", max_row_gaps), ("max_site_gaps", max_site_gaps):
        if not 0 <= share <= 1:
            raise ValueError(f"{name} must be a share from 0 to 1, but got {share!r}.")
    settings = {"ignore": formats.listed(ignore), "encoding": encoding, "inserts": False}
    with formats.reading(Path(path), settings) as (found, options):
        if not found.is_alignment:
            raise ValueError("This is no alignment. Use .fasta, .a2m, .a3m, .sto or .aln.")
        aligned = parse(Path(path), options, found.name)
        letters, names = aligned.letters[:, aligned.sites], aligned.names
        row = 0 if focus is None else _row_named(aligned.records.rows, focus)
        has_residue = letters[row] != GAP
        if focus is None and not has_residue.all():
            is_kept, numbers = np.ones_like(has_residue), np.arange(letters.shape[1]) + 1
        elif has_residue.any():
            is_kept, numbers = has_residue.copy(), _residue_numbers(aligned, row)[has_residue]
        else:
            raise ValueError(f"The focus {focus!r} has only gaps. Name another sequence.")
        rows, is_full = _without_gappy(letters[:, is_kept] == GAP, row, max_row_gaps, max_site_gaps)
        is_kept[is_kept], numbers = is_full, numbers[is_full]
        letters, row = letters[rows][:, is_kept], int(rows.searchsorted(row))
        states = _alphabet(alphabets.letter_counts(letters), alphabet)
    states = states.without_gap() if ignore_gaps else states
    sequences = np.array([x.translate(states.spelling) for x in alphabets.joined(letters)])
    sites = Sites(numbers.tolist(), str(sequences[row]), is_kept.tolist())
    return Alignment(sequences, [names[i] for i in rows], states, sites, reweight)


def _without_gappy(
    is_gap: np.ndarray, focus: int, max_row_gaps: float, max_site_gaps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the rows that stay, and whether each site does."""
    rows = np.union1d(np.flatnonzero(is_gap.mean(1) <= max_row_gaps), [focus])
    if len(rows) == 1 < len(is_gap):
        raise ValueError(f"max_row_gaps={max_row_gaps} leaves only the focus. Raise it.")
    is_full = is_gap[rows].mean(0) <= max_site_gaps
    if not is_full.any():
        raise ValueError(f"max_site_gaps={max_site_gaps} leaves no site. Raise it.")
    return rows, is_full


def _row_named(records: list[Record], focus: str) -> int:
    """A whole name wins over the start of one. Copies of a record count as one."""
    rules: tuple[Callable[[str], object], ...] = (
        lambda name: name == focus,
        re.compile(rf"{re.escape(focus)}[\s/]").match,
        lambda name: name.startswith(focus),
    )
    for fits in rules:
        if rows := [i for i, record in enumerate(records) if fits(record.name)]:
            if len({records[i][:2] for i in rows}) == 1:
                return rows[0]
            raise ValueError(
                f"The focus {focus!r} fits several sequences: "
                f"{listing([records[i].name for i in rows])}. Give a name that only one has."
            )
    names = listing([record.name for record in records])
    raise ValueError(f"No sequence is named {focus!r}. The names are {names}.")


def _residue_numbers(aligned: Aligned, row: int) -> np.ndarray:
    """Inserted residues have no site, but they count."""
    name, spelled, _ = aligned.records.rows[row]
    counts = np.cumsum([letter not in GAPS for letter in spelled])
    stated = _RANGE.match(name)
    first, last = (int(stated[1]), int(stated[2])) if stated else (1, counts[-1])
    if first > last:  # These are a genome's coordinates, on its reverse strand.
        first = 1
    elif last - first + 1 != counts[-1] - spelled.endswith(alphabets.STOP):
        warnings.warn(
            f"{name!r} has {counts[-1]} residues, which does not fit its range. They are numbered "
            f"on from {first}, so the numbers are off after any that the file leaves out.",
            stacklevel=3,
        )
    return counts[aligned.places(row)] + first - 1


def _alphabet(counts: dict[str, int], name: str | None) -> Alphabet:
    alphabet = alphabets.of_family(counts) if name is None else alphabets.named(name)
    if foreign := alphabet.foreign("".join(counts)):
        raise ValueError(
            f"The sequences hold {listing(foreign)}, which the alphabet {name!r} lacks. Give "
            "'protein', 'rna', 'dna' or every letter, with '-' for gaps."
        )
    odd = PROTEIN.foreign("".join(counts))
    if name is None and 0 < sum(counts[x] for x in odd) < _RARE * sum(counts.values()):
        warnings.warn(
            f"The sequences hold a few {listing(odd)}, so they count as neither protein nor "
            "nucleic acid, and each letter is a state. Replace those, or state the alphabet.",
            stacklevel=3,
        )
    return alphabet
