"""A small protein family whose contact is known."""

import numpy as np


def planted_family():
    """A2M text. Residues 25 and 31 vary together, 27 is inserted, and a third are one sequence."""
    rng = np.random.default_rng(0)
    noise = rng.choice(list("ACDEFGHIKLMNPQRSTV-"), (300, 8))
    letters = np.where(rng.random(noise.shape) < 0.5, list("ACDEFGHI"), noise)
    letters[:, [1, 6]] = rng.choice([list("CH"), list("KE"), list("LV")], 300)
    letters[:100] = list("ACDEFGHI")
    letters[100:105, 0] = list("XBZ?*")
    rows = ["".join(row) for row in letters[1:]]
    records = (f">s{i}\n{row[:3]}.{row[3:]}\n" for i, row in enumerate(rows))
    return ">wt/24-32\nACDkEFGHI\n" + "".join(records)
