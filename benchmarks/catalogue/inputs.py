"""Seeded inputs. Rows come from a few hidden causes, so that models have something to learn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy import sparse


def causes(n_rows, n_columns):
    rng = np.random.default_rng(n_columns)
    loadings = rng.standard_normal((12, n_columns), np.float32) / 4
    noise = rng.standard_normal((n_rows, n_columns), np.float32)
    return np.sign(rng.standard_normal((n_rows, 12), np.float32)) @ loadings + noise


def random_bits(n_rows, n_columns, share):
    values = causes(n_rows, n_columns)
    return (values < np.quantile(values[:1000], share)).astype(np.float32)


@dataclass(eq=False)
class Input:
    name: str
    make: Callable
    n_hidden: int
    n_few: int  # rows for the jobs that run many sweeps on each
    n_rows: int | None = None  # to apply a model to, if not all; there is then no `fit` job
    batch_size: int = 100
    folder: Path | None = None

    @cached_property
    def training(self):
        return self.make()

    @cached_property
    def X(self):
        return self.training[: self.n_rows]

    @cached_property
    def dense(self):
        """For the peers that take tensors only. They are not charged for the conversion."""
        X = self.X.toarray() if sparse.issparse(self.X) else np.array(self.X)
        return torch.from_numpy(X)

    @cached_property
    def few(self):
        return self.dense[: self.n_few].numpy()

    @cached_property
    def gappy(self):
        hidden = np.random.default_rng(0).random(self.few.shape) < 0.3
        return np.where(hidden, np.float32("nan"), self.few)

    @property
    def epochs(self):
        """Enough for 500 updates, or 100 on very wide rows."""
        n_rows, n_columns = self.training.shape
        return -(-(500 if n_columns < 10_000 else 100) * self.batch_size // n_rows)

    @property
    def n_updates(self):
        return self.epochs * self.training.shape[0] // self.batch_size


def bits(folder):
    def mapped():
        np.save(folder / "long.npy", random_bits(10**6, 40, 0.25))
        return np.load(folder / "long.npy", mmap_mode="r")

    yield Input("small", lambda: random_bits(500, 45, 0.3), 30, 50, None, 20, folder)
    yield Input("sparse", lambda: random_bits(5000, 620, 0.1), 310, 100, folder=folder)
    yield Input("half-full", lambda: random_bits(5000, 620, 0.5), 310, 100, folder=folder)
    yield Input("one-row", lambda: random_bits(5000, 620, 0.2), 310, 1, 1, folder=folder)
    yield Input("ten-times", lambda: random_bits(50_000, 620, 0.2), 310, 1000, folder=folder)
    yield Input(
        "wide", lambda: sparse.csr_array(random_bits(1000, 20_000, 0.02)), 90, 10, folder=folder
    )
    yield Input("long", mapped, 36, 2000, None, 500, folder)


def _sequences(n_rows, n_sites):
    values = causes(n_rows, n_sites * 21).reshape(n_rows, n_sites, 21)
    return (values + np.random.default_rng(1).normal(size=(n_sites, 21))).argmax(2)


def alignments():
    yield Input("small", lambda: _sequences(300, 12), 20, 50, batch_size=30)
    yield Input("usual", lambda: _sequences(3000, 70), 80, 100)
    yield Input("one-row", lambda: _sequences(3000, 70), 80, 1, 1)
    yield Input("ten-times", lambda: _sequences(30_000, 70), 80, 1000)


def numbers():
    yield Input("small", lambda: causes(400, 12), 16, 50, batch_size=20)
    yield Input("usual", lambda: causes(5000, 150), 120, 100)
    yield Input("one-row", lambda: causes(5000, 150), 120, 1, 1)
    yield Input("ten-times", lambda: causes(50_000, 150), 120, 1000)


def files(folder):
    def table(n_rows, n_columns):
        path = folder / f"{n_rows}.csv"
        bits = random_bits(n_rows, n_columns, 0.25).astype(np.uint8)
        pd.DataFrame(bits).add_prefix("c").to_csv(path, index=False)
        return path

    yield Input("small", lambda: table(300, 30), 24, 100, folder=folder)
    yield Input("usual", lambda: table(5000, 300), 200, 500, folder=folder)
    yield Input("ten-times", lambda: table(50_000, 300), 200, 5000, folder=folder)


def frames(folder):
    def frame(values, share_missing=0.1):
        gaps = np.random.default_rng(0).random(values.shape) < share_missing
        return pd.DataFrame(values).add_prefix("c").mask(gaps)

    def mixed(n_rows):
        values, words = causes(n_rows, 15).astype(float), np.array(["low", "in between", "high"])
        parts = values[:, :5].round(2), (10 * values[:, 5:8]).astype(int)
        parts += (words[np.digitize(values[:, 8:], [-0.5, 0.5])],)
        return pd.concat(map(frame, parts), axis=1, ignore_index=True).add_prefix("c")

    for name, make in {
        "small mixed": lambda: mixed(300),
        "usual mixed": lambda: mixed(20_000),
        "ten-times mixed": lambda: mixed(200_000),
        "usual numbers": lambda: frame(causes(5000, 150).astype(float)),
        "usual bits": lambda: frame(random_bits(5000, 300, 0.25), 0).astype(int),
        "usual bits with gaps": lambda: frame(random_bits(5000, 300, 0.25)).astype("Int64"),
        "wide bits": lambda: frame(random_bits(200, 20_000, 0.25), 0).astype(int),
    }.items():
        yield Input(name, make, 0, 0, folder=folder)
