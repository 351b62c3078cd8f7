"""The binary parameter file of plmc, which EVcouplings reads."""

import numpy as np

from ...fitted.potts import Frequencies, Potts
from ...models.shapes import check_size
from ...tables.alphabets import GAP

_N_SIZES = 5  # sites, letters, valid and invalid sequences, iterations
_DAMAGED = "This is cut short, or is no parameter file of plmc. Copy it again, or run `plmc -o`."


def _layout(n_sites: int, n_letters: int, n_sequences: int) -> np.dtype:
    """Pairs i < j come in the order of `np.triu_indices`."""
    by_site, by_pair = (n_sites, n_letters), (n_sites * (n_sites - 1) // 2, n_letters, n_letters)
    return np.dtype(
        [
            ("sizes", "<i4", (_N_SIZES,)),
            ("theta", "<f4"),  # the distance within which sequences share a weight
            ("penalties", "<f4", (3,)),
            ("effective_sequences", "<f4"),
            ("letters", f"S{n_letters}"),
            ("weights", "<f4", (n_sequences,)),
            ("focus", f"S{n_sites}"),
            ("numbers", "<i4", (n_sites,)),
            ("site_frequencies", "<f4", by_site),
            ("fields", "<f4", by_site),
            ("pair_frequencies", "<f4", by_pair),
            ("couplings", "<f4", by_pair),
        ]
    )


def encode(potts: Potts, frequencies: Frequencies | None) -> bytes:
    """The penalties stay 0, since plmc's are of another objective."""
    (n_sites, n_letters), n_rows = (
        potts.fields.shape,
        len(frequencies.weights) if frequencies else 0,
    )
    i, j = np.triu_indices(n_sites, 1)
    file = np.zeros((), _layout(n_sites, n_letters, n_rows))
    file["sizes"] = n_sites, n_letters, n_rows, 0, 0
    file["theta"] = -1 if potts.identity is None else 1 - potts.identity
    file["letters"], file["focus"] = potts.letters, potts.focus or GAP * n_sites
    file["numbers"], file["fields"] = potts.numbers, potts.fields
    file["couplings"] = potts.couplings[i, :, j]
    if frequencies:
        file["weights"], file["effective_sequences"] = (
            frequencies.weights,
            frequencies.weights.sum(),
        )
        file["site_frequencies"] = frequencies.sites
        file["pair_frequencies"] = frequencies.pairs[i, :, j]
    return file.tobytes()


def decode(content: bytes) -> Potts:
    try:
        n_sites, n_letters, *counts, _ = np.frombuffer(content, "<i4", _N_SIZES).tolist()
        (file,) = np.frombuffer(content, _layout(n_sites, n_letters, sum(counts)))
        letters, focus = file["letters"].decode("ascii"), file["focus"].decode("ascii")
    except (ValueError, TypeError):
        raise ValueError(_DAMAGED) from None
    numbers = file["numbers"].tolist()
    if not (len(set(letters)) == n_letters > 1 and len(focus) == len(set(numbers)) == n_sites > 0):
        raise ValueError(_DAMAGED)
    check_size(n_sites * n_letters, n_sites * n_letters)
    i, j = np.triu_indices(n_sites, 1)
    couplings = np.zeros((n_sites, n_letters) * 2, np.float32)
    couplings[i, :, j], couplings[j, :, i] = file["couplings"], file["couplings"].swapaxes(1, 2)
    # Some programs store the identity itself. No one shares weights at under a half.
    theta = round(float(file["theta"]), 6)
    identity = max(theta, 1 - theta) if 0 <= theta <= 1 else None
    wild_type = focus if focus.strip(GAP) else None
    return Potts(letters, file["fields"], couplings, numbers, wild_type, identity)
