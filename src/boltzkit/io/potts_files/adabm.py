"""adabmDCA's parameter text: lines of `J i j a b value` and `h i a value`, with sites from 0."""

import csv
import io
import re

import numpy as np
import pandas as pd

from ...fitted.potts import Potts
from ...models.shapes import check_size
from ...tables.alphabets import PROTEIN, RNA
from ..data_files.streams import parsing

_FIELD = re.compile(r"^h[ \t].*", re.MULTILINE)
# Older files number the letters.
_BY_COUNT = {len(alphabet.letters): alphabet.letters for alphabet in (PROTEIN, RNA)}


def encode(potts: Potts) -> bytes:
    """Nine digits give each float32 back."""
    letters, n_sites = [letter.replace("%", "%%") for letter in potts.letters], len(potts.fields)
    letters_of_pair = [f"{a} {b} %.9g\n" for a in letters for b in letters]
    parts = []
    for i, j in zip(*np.triu_indices(n_sites, 1), strict=True):
        lines = f"J {i} {j} ".join(["", *letters_of_pair])
        parts.append((lines % tuple(potts.couplings[i, :, j].ravel().tolist())).encode())
    for (i, a), value in np.ndenumerate(potts.fields):
        parts.append(f"h {i} {potts.letters[a]} {value:.9g}\n".encode())
    return b"".join(parts)


def _table(text: str, tag: str, order: int) -> pd.DataFrame:
    """Return lines of `order` sites and as many letters, with a column for each word."""
    keys = dict.fromkeys(range(1, order + 1), "int32")
    keys |= dict.fromkeys(range(order + 1, 2 * order + 1), "object")
    types = {0: "category", **keys, 2 * order + 1: "float32"}
    with parsing("adabmDCA parameter"):
        table = pd.read_csv(
            io.BytesIO(text.encode()), sep=r"\s+", names=list(types), dtype=types, na_filter=False,
            quoting=csv.QUOTE_NONE,
        )  # fmt: skip
    if (table[0] != tag).any() or (table[list(keys)[:order]] < 0).any(axis=None):
        raise ValueError(
            "Each line must be `J i j a b value` or `h i a value`. Correct the others."
        )
    if (is_repeated := table.duplicated(list(keys))).any():
        entry = " ".join(map(str, table[is_repeated].iloc[0, :-1]))
        raise ValueError(f"`{entry}` is given twice. Keep one.")
    return table


def decode(text: str) -> Potts:
    """Couplings that are not listed are 0, and those listed in both orders add up."""
    h, J = _table("\n".join(_FIELD.findall(text)), "h", 1), _table(_FIELD.sub("", text), "J", 2)
    tokens = sorted({*h[2].unique(), *J[3].unique(), *J[4].unique()}, key=lambda x: (len(x), x))
    n_sites = int(max(np.max(x.to_numpy(), initial=-1) for x in (h[1], J[1], J[2]))) + 1
    if not text.endswith("\n") or h.empty or len(h) != n_sites * len(tokens):
        raise ValueError(
            "The file is cut short: it needs a whole `h` line for each site and letter. Copy or "
            "save it again."
        )
    letters = "".join(tokens)
    if tokens == [str(number) for number in range(len(tokens))]:
        letters = _BY_COUNT.get(len(tokens), letters)
    if len(letters) != len(tokens) or (J[1] == J[2]).any():
        raise ValueError(
            "States must be single letters, and couplings join two sites. Correct them."
        )
    check_size(n_sites * len(letters), n_sites * len(letters))
    a, b, c = (pd.Index(tokens).get_indexer(x) for x in (J[3], J[4], h[2]))
    fields = np.zeros((n_sites, len(letters)), np.float32)
    couplings = np.zeros(fields.shape * 2, np.float32)
    fields[h[1], c], couplings[J[1], a, J[2], b] = h[3], J[5]
    symmetric = couplings + couplings.transpose(2, 3, 0, 1)
    return Potts(letters, fields, symmetric, list(range(1, n_sites + 1)))
