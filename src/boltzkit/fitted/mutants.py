"""Score mutants that are named by residue number, such as A24G or A24G:L30P."""

import re
import warnings
from collections.abc import Iterable

import numpy as np

from ..tables.alphabets import GAP, STOP, Alphabet
from ..tables.codes import UnseenCategoryWarning
from ..tables.unseen import MARGIN
from . import filling, scores
from .body import Law
from .model import Fitted

CHANGE = re.compile(r"(\S)(\d+)(\S)")
_BETWEEN_CHANGES = re.compile(r"\s*[:,;]\s*|\s+")
_WILD_TYPE = ("wt", "wild", "wildtype")


def _alphabet_and_focus(model: Fitted[Law], focus: str | None) -> tuple[Alphabet, str]:
    schema = model.schema
    if schema.container != "sequences":
        raise ValueError("Mutants need a model of sequences. For a table, use mutation_scores.")
    if focus is None and (schema.sites is None or schema.sites.focus is None):
        raise ValueError(
            "This model has no focus sequence. Fit it on an alignment from read_alignment or with "
            "`boltzkit fit`, or give the wild type's letters as `wild_type`."
        )
    letters = "".join(map(str, schema.columns[0].values))
    alphabet = schema.alphabet or Alphabet("other", letters, "")
    focus = _spelled(alphabet, str(schema.sites.focus if focus is None and schema.sites else focus))
    if len(focus) != len(schema.columns):
        raise ValueError(
            f"The wild type has {len(focus)} letters, and the model {len(schema.columns)} sites. "
            "Give one letter for each site."
        )
    return alphabet, focus


def _spelled(alphabet: Alphabet, text: str) -> str:
    return text if alphabet.name == "other" else text.upper().translate(alphabet.spelling)


def every_single(model: Fitted[Law], wild_type: str | None) -> list[str]:
    """The name of each substitution of a known residue by another."""
    alphabet, focus = _alphabet_and_focus(model, wild_type)
    residues = alphabet.letters.replace(GAP, "")
    return [
        f"{old}{number}{new}"
        for old, number in zip(focus, model.schema.residue_numbers, strict=True)
        for new in residues
        if old in residues and new != old
    ]


def _changes(
    mutant: str, alphabet: Alphabet, focus: str, site_of: dict[int, int]
) -> dict[int, str] | None:
    """The new letter of each site that changes; None if the model cannot tell the effect."""
    if mutant.strip().lower() in _WILD_TYPE:
        return {}
    parts = [
        CHANGE.fullmatch(x) for x in _BETWEEN_CHANGES.split(_spelled(alphabet, mutant).strip())
    ]
    found = [(part[1], int(part[2]), part[3]) for part in parts if part]
    has_letters = not any(x.isdigit() for old, _, new in found for x in alphabet.foreign(old + new))
    if not has_letters or len({number for _, number, _ in found}) < len(parts):
        raise ValueError(
            f"{mutant!r} is no mutant. Write the old letter, the residue number and the new "
            "letter, as in A24G or A24G:L30P, and name each residue once."
        )
    changes = {}
    for old, number, new in found:
        site = site_of.get(number)
        if site is None or focus[site] in alphabet.unknown:
            continue
        if old != focus[site]:
            raise ValueError(
                f"{mutant!r} has {old} at {number}, where the wild type has {focus[site]}. The "
                f"model's residues are numbered {min(site_of)} to {max(site_of)}. Renumber the "
                "mutants, or fit with the right focus, named with its range as in NAME/24-286."
            )
        if new not in alphabet.unknown:
            changes[site] = new
    return changes if len(changes) == len(found) else None


def score(model: Fitted[Law], mutants: Iterable[str], wild_type: str | None) -> np.ndarray:
    """log p(mutant) - log p(wild type), in which log Z cancels."""
    alphabet, focus = _alphabet_and_focus(model, wild_type)
    site_of = {number: site for site, number in enumerate(model.schema.residue_numbers)}
    names = [mutants] if isinstance(mutants, str) else map(str, mutants)
    changes = [_changes(name, alphabet, focus, site_of) for name in names]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnseenCategoryWarning)  # Stops are expected here.
        background = filling.best_guess(model, [focus])[0]
        rows = [background]
        for own in changes:
            letters = list(background)
            for site, letter in (own or {}).items():
                letters[site] = letter
            rows.append("".join(letters))
        distinct, which = np.unique(rows, return_inverse=True)
        values = scores.unnormalised(model, distinct).values[which]
    effects = values[1:] - values[0]
    # No other change of the same mutant can make up for a stop.
    has_stop = [STOP in (own or {}).values() and STOP not in alphabet.letters for own in changes]
    effects = np.where(has_stop, np.minimum(effects, -MARGIN), effects)
    return np.where([own is None for own in changes], np.nan, effects)
