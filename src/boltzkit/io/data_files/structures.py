"""The distances between a family's sites in a structure."""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ...tables.alphabets import DNA, PROTEIN
from . import streams

_LEAST_COVER = 0.25  # of the sites
_SURE_IDENTITY = 0.5
_LEAST_SCORE = 0.4  # for each aligned pair, in BLAST's units
_NUCLEOTIDES = {x: x[-1].replace("U", "T") for x in ("A", "C", "G", "U", "DA", "DC", "DG", "DT")}


def _chains(path: Path, is_protein: bool) -> list[list[tuple[str, Any]]]:
    """Return the letter and the residue of each link, for each chain of the first model."""
    from Bio.Data.PDBData import protein_letters_3to1_extended
    from Bio.PDB.MMCIFParser import MMCIFParser
    from Bio.PDB.PDBParser import PDBParser

    is_cif = streams.content_name(path).lower().endswith("cif")
    text = io.StringIO(streams.read_bytes(path).decode("utf-8-sig", "replace"))
    parser: Any = MMCIFParser if is_cif else PDBParser
    with streams.parsing("mmCIF" if is_cif else "PDB"):
        models = list(parser(QUIET=True).get_structure("", text))
    letters = _NUCLEOTIDES
    if is_protein:
        letters = {
            name: x for name, x in protein_letters_3to1_extended.items() if x in PROTEIN.letters
        }
    chains = (
        [(letters[x.resname.strip()], x) for x in chain if x.resname.strip() in letters]
        for chain in (models[0] if models else ())
    )
    return [chain for chain in chains if chain]


def _points(residue: Any, is_protein: bool) -> list[np.ndarray]:
    if is_protein:
        return [residue[name].coord for name in ("CB", "CA") if name in residue][:1]
    return [atom.coord for atom in residue if atom.element != "H"]


def read_distances(path: str | os.PathLike[str], sequence: str, is_protein: bool) -> np.ndarray:
    """Return the distances in ångströms between the letters of `sequence`, or NaN if unresolved.

    The chain that aligns best is used, whatever its numbers. A protein's distances are between
    beta carbons, or glycine's alpha carbon. Nucleotides' are between their nearest atoms.
    """
    from Bio.Align import PairwiseAligner

    sites = np.flatnonzero([letter.isalpha() for letter in sequence])
    letters = "".join(sequence[site] for site in sites).translate(
        {} if is_protein else DNA.spelling
    )
    known = PROTEIN.letters if is_protein else "ACGT"
    letters = "".join(x if x in known else "X" if is_protein else "N" for x in letters)
    aligner: Any = PairwiseAligner
    aligner = aligner("blastp" if is_protein else "blastn")
    aligner.end_gap_score = 0
    found = [
        (aligner.align(letters, "".join(letter for letter, _ in chain))[0], chain)
        for chain in (_chains(Path(path), is_protein) if letters else ())
    ]
    alignment, chain = max(found, key=lambda x: x[0].score, default=(None, []))
    pairs = [] if alignment is None else [x for x in alignment.indices.T if x.min() >= 0]
    is_covered = len(pairs) > _LEAST_COVER * len(letters)
    if alignment is None or not is_covered or alignment.score < _LEAST_SCORE * len(pairs):
        raise ValueError(
            f"No chain of {path} resembles the focus sequence. Give a .pdb or .cif file of it, or "
            "fit with the structure's sequence as the focus."
        )
    identity = np.mean([letters[own] == chain[other][0] for own, other in pairs])
    if identity < _SURE_IDENTITY:
        warnings.warn(
            f"The best chain of {path} is only {identity:.0%} identical to the focus, so some "
            "contacts may be misplaced. Add its sequence to the alignment, as the focus.",
            stacklevel=2,
        )
    distances = np.full((len(sequence), len(sequence)), np.nan)
    atoms = [(sites[own], x) for own, other in pairs for x in _points(chain[other][1], is_protein)]
    owners, points = np.array([site for site, _ in atoms]), [point for _, point in atoms]
    for site in np.unique(owners):
        nearest = cdist(np.compress(owners == site, points, 0), points).min(0)
        np.fmin.at(distances[site], owners, nearest)
    return distances
