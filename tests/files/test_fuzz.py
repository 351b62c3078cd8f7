import random

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from boltzkit.data.files import read, write

TABLE = pd.DataFrame({"kind": ["x, y", "z", "z"], "size": [1.5, np.nan, 3], "n": [1, 2, 3]})
SAMPLES = {
    **dict.fromkeys([".csv", ".txt", ".csv.gz", ".csv.zip", ".xlsx", ".parquet"], TABLE),
    **dict.fromkeys([".data", ".npy", ".npz", ".mat", ".idx"], np.eye(3)),
    **dict.fromkeys([".fasta", ".a2m", ".sto"], ("AC-D", "ACWD")),
}


@pytest.mark.parametrize("suffix", SAMPLES)
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, suffix):
    rng = random.Random(0)
    write(SAMPLES[suffix], path := tmp_path / f"a{suffix}")
    whole = path.read_bytes()
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(damaged) + 1)
            end = start + rng.choice([0, 1, 2, len(whole)])
            damaged[start:end] = rng.choices(b"\0\n\r\t ,;.\"'>#/-019aZ\xff", k=rng.randint(0, 2))
        path.write_bytes(damaged)
        try:
            assert len(read(path)) > 0
        except ValueError as error:
            assert "\n" not in str(error)
            assert str(error).endswith("."), "a library's own message came through"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".hapt"])
def test_awkward_text_comes_back(tmp_path, suffix):
    rng = random.Random(0)

    def word():
        return (
            "".join(rng.choices([*",;|\t \"'=+@\\é", "#\n"], k=rng.randint(0, 4))) + "w"
        ).strip()

    for _ in range(60):
        columns = {f"{word()}{i}": [word() for _ in range(4)] for i in range(rng.randint(1, 3))}
        frame = pd.DataFrame(columns).assign(n=[0.5, 1, 2, 3])
        write(frame, path := tmp_path / f"a{suffix}")
        assert_frame_equal(read(path), frame)
