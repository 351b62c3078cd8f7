"""The letters of proteins, RNA and DNA, and how to tell which of them some sequences use."""

from dataclasses import dataclass, replace

import numpy as np

GAP, STOP, UNKNOWN = "-", "*", "?"
_FEWEST_AMINO_ACIDS = 10  # Strings over fewer letters need not be proteins.


@dataclass(frozen=True)
class Alphabet:
    name: str  # "protein", "rna", "dna" or "other"
    letters: str  # the states of each site, in sorted order
    unknown: str = UNKNOWN  # the letters that stand for a residue which is not known

    def __str__(self) -> str:
        return self.letters

    @property
    def spelling(self) -> dict[int, int]:
        """For `str.translate`: T and U are one nucleotide."""
        return str.maketrans(*{"rna": "TU", "dna": "UT"}.get(self.name, ("", "")))

    def foreign(self, seen: str) -> list[str]:
        """Those of these letters that have no meaning here."""
        return sorted(set(seen.translate(self.spelling)) - set(self.letters + self.unknown + STOP))

    def without_gap(self) -> "Alphabet":
        """The same, but a gap is an unknown residue."""
        unknown = self.unknown.replace(GAP, "") + GAP
        return Alphabet(self.name, self.letters.replace(GAP, ""), unknown)

    def without_stops(self, letters: np.ndarray) -> np.ndarray:
        """A stop is no state to learn, and says nothing about the residue in its place."""
        return letters if STOP in self.letters else np.where(letters == STOP, UNKNOWN, letters)


PROTEIN = Alphabet("protein", "-ACDEFGHIKLMNPQRSTVWY", "?BJOUXZ")
RNA = Alphabet("rna", "-ACGU", "?BDHKMNRSVWXY")
DNA = replace(RNA, name="dna", letters="-ACGT")
STANDARD = {alphabet.name: alphabet for alphabet in (PROTEIN, RNA, DNA)}


def letters_of(sequences: np.ndarray) -> np.ndarray:
    """Equally long strings as an array with a column for each site."""
    return sequences.view("U1").reshape(len(sequences), -1)


def joined(letters: np.ndarray) -> np.ndarray:
    """The inverse of `letters_of`."""
    return np.ascontiguousarray(letters).view(f"U{letters.shape[1]}")[:, 0]


def letter_counts(letters: np.ndarray) -> dict[str, int]:
    """How often each letter stands, in sorted order."""
    counts = np.bincount(letters.ravel().view("u4"))
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts)}


def _standard(counts: dict[str, int]) -> Alphabet | None:
    """Codes for ambiguous residues are rare in a family. Common ones are letters like any other."""
    seen, n_residues = "".join(counts), max(1, sum(counts.values()) - counts.get(GAP, 0))

    def share(letters: str) -> float:
        return sum(counts.get(letter, 0) for letter in letters) / n_residues

    nucleic = RNA if "U" in counts else DNA
    if not nucleic.foreign(seen) and share("ACGTUNX?") > 0.9 and len(set(seen) & set("ACGTU")) > 2:
        return nucleic
    is_protein = not PROTEIN.foreign(seen) and share("JOU") < 0.02 and share("BZ") < 0.1
    return PROTEIN if is_protein else None


def named(name: str) -> Alphabet:
    """A standard alphabet by its name, or else one of just these letters."""
    if name.lower() in STANDARD:
        return STANDARD[name.lower()]
    return Alphabet("other", "".join(sorted(set(name.upper()) - {UNKNOWN})))


def of_family(counts: dict[str, int]) -> Alphabet:
    """The whole alphabet of a file's sequences, also where some of its letters never occur."""
    return _standard(counts) or named("".join(counts))


def of_strings(counts: dict[str, int]) -> Alphabet | None:
    """The letters that bare strings use, if they are plainly proteins or nucleic acids."""
    if (whole := _standard(counts)) is None:
        return None
    used = "".join(counts).translate(whole.spelling)
    letters = "".join(letter for letter in whole.letters if letter in used)
    if whole is PROTEIN and len(letters.strip(GAP)) < _FEWEST_AMINO_ACIDS:
        return None
    return replace(whole, letters=letters)


def of_states(letters: str) -> Alphabet:
    """The alphabet of another program's model. If it has no state for gaps, it ignores them."""
    whole = next((x for x in STANDARD.values() if x.letters[1:] == letters.strip(GAP)), None)
    whole = whole or Alphabet("other", letters)
    return replace(whole if GAP in letters else whole.without_gap(), letters=letters)
