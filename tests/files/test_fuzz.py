import random

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from boltzkit.data.files import plain, read, write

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


def outcome(path, **options):
    try:
        data = read(path, **options)
    except ValueError as error:
        return str(error)
    frame = pd.DataFrame(data)
    return type(data), list(frame.columns), list(map(str, frame.dtypes)), frame.to_csv()


def test_plain_numbers_are_read_as_they_are_cell_by_cell(tmp_path, monkeypatch):
    rng, parse_lines, taken = random.Random(0), plain.parse_lines, []
    kinds = [
        ["0", "1"],
        list("0123456789"),
        ["-1", "+1", "10", "300"],
        ["0.5", "1.", "-2e-03", ".05"],
    ]
    odd = ["007", "-0", "1e400", "9" * 19, "1.234.567", "1.000", "-", "", "1e5", "e", "1 ", "2.0"]
    as_table = plain.as_table
    monkeypatch.setattr(plain, "as_table", lambda *x: taken.append(1) or as_table(*x))
    for _ in range(1200):
        width, mark = rng.randint(1, 4), rng.choice(",,;\t ")
        pools = rng.choices(kinds[: rng.randint(1, 4)], k=width)
        rows = [[rng.choice(pool) for pool in pools] for _ in range(rng.choice([1, 3, 12]))]
        names = rng.choice(["abcd", "abcd", "0123", "aabc", ["", *"bcd"], ['"a"', *"bcd"], ""])
        rows[:0] = [list(names[:width])] * bool(names)
        if rng.random() < 0.4:
            rng.choice(rows)[rng.randrange(width)] = rng.choice(odd)
        if rng.random() < 0.15:
            rows.insert(rng.randrange(len(rows) + 1), rng.choice([[], ["1"], rows[0]]))
        path = tmp_path / "a.txt"
        path.write_text("\n".join(map(mark.join, rows)) + rng.choice(["", "\n", "\n\n"]))
        options = rng.choice([{}, {}, {"ignore": [0]}, {"header": True}, {"header": False}])
        options = options | {"delimiter": mark}
        monkeypatch.setattr(plain, "parse_lines", parse_lines)
        quick = outcome(path, **options)
        monkeypatch.setattr(plain, "parse_lines", lambda *_: None)
        assert quick == outcome(path, **options), path.read_text()
    assert len(taken) > 200


def test_plain_numbers_are_written_as_pandas_writes_them():
    frame = pd.DataFrame({"a": [2**62, -1, 0], "b": [0.1, np.nan, -np.inf], "c": [1e22, 3.0, 1e-7]})
    for part in (frame, frame[["a"]], frame[["b"]], frame[["a"]].astype(np.uint8)):
        wanted = part.to_csv(header=False, index=False, na_rep="NA", lineterminator="\n")
        assert b"".join(plain.format_lines(part, ",")).decode() == wanted
