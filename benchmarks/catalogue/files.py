"""`read` and `write`, beside pandas, which looks for no title, decimal mark, code or typo."""

import csv
import tempfile
from functools import cache, partial
from pathlib import Path
from time import process_time
from timeit import timeit

import numpy as np
import pandas as pd

import boltzkit


def jobs(data):
    @cache
    def path():
        data.training.to_csv(path := data.folder / f"{data.name}.csv", index=False)
        return path

    out = data.folder / "out.csv"
    yield "read", lambda: boltzkit.read(path()), {"pandas": lambda: pd.read_csv(path())}
    yield (
        "write",
        lambda: boltzkit.write(data.training, out),
        {"pandas": lambda: data.training.to_csv(out, index=False)},
    )


def tables():
    """Tables that ask different things of the reader."""
    rng, n = np.random.default_rng(0), 200_000
    words = ["red", "green", "blue sky", "other thing", "x"]
    mixed = pd.DataFrame(
        {f"x{i}": rng.normal(50, 20, n).round(i + 1) for i in range(5)}
        | {f"k{i}": pd.array(rng.integers(0, 10 ** (i + 1), n)) for i in range(5)}
        | {f"c{i}": rng.choice(words, n) for i in range(5)}
    )
    for name in ("x0", "x3", "k1", "c0", "c4"):
        mixed[name] = mixed[name].mask(rng.random(n) < 0.05)
    bits = pd.DataFrame(rng.random((20_000, 500)) < 0.2, dtype="Int64").add_prefix("c")
    yield "mixed", mixed.to_csv(index=False)
    yield "mixed, text in quotes", mixed.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    yield "mixed, a name a row", mixed.assign(c1=[f"p{i}" for i in range(n)]).to_csv(index=False)
    yield "mixed, an empty line", mixed.to_csv(index=False) + "\n" + ",".join("1" * 15)
    yield "bits", bits.to_csv(index=False)
    yield "bits with gaps", bits.mask(rng.random(bits.shape) < 0.1).to_csv(index=False)


def main():
    """Print the median CPU time of 9 readings, taken in turn with those of pandas."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in tables():
            (path := Path(folder, "table.csv")).write_text(text)
            readers = partial(boltzkit.read, path), partial(pd.read_csv, path)
            times = [[timeit(x, timer=process_time, number=1) for x in readers] for _ in range(9)]
            ours, theirs = np.median(times, 0)
            print(f"{name}: {ours:.3f} s, pandas {theirs:.3f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
