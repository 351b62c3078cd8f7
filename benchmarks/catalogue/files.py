"""`read` and `write`, beside pandas, which looks for no title, decimal mark, code or typo."""

from functools import cache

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
