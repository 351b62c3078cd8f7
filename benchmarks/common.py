"""Data sets under their protocols, and the command line that all benchmarks share."""

import argparse
import ast
import ctypes
import gc
import platform
import re
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits

import boltzkit

BINARY_SETS = ("nltcs", "baudio", "bnetflix", "book", "ad", "dna", "mushrooms", "nips")


def arguments(description, cases):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="the data folder, laid out as docs/benchmarks.md says"
    )
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; all by default")
    parser.add_argument(
        "--validation", action="store_true", help="leave the test rows alone, to choose settings"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a parameter of the models"
    )
    parser.add_argument(
        "--rbm", type=Path, help="an .npz of MNIST parameters to time, instead of training some"
    )
    parser.add_argument("--plmc", type=Path, help="the program, to run beside families.py")
    parser.add_argument("--against", type=Path, help="an earlier src folder, for versions.py")
    parsed = parser.parse_intermixed_args()
    if unknown := set(parsed.cases) - set(cases):
        parser.error(f"unknown cases: {sorted(unknown)}")
    parsed.cases = parsed.cases or list(cases)
    pairs = (item.split("=", 1) for item in parsed.set)
    parsed.parameters = {"random_state": 0} | {
        name: ast.literal_eval(value) for name, value in pairs
    }
    rows = "validation" if parsed.validation else "test"
    print(
        f"# {platform.machine()}, {torch.get_num_threads()} threads, {rows} rows",
        *parsed.set,
        flush=True,
    )
    return parsed


def timed(function):
    began = time.perf_counter()
    result = function()
    return result, time.perf_counter() - began


def cpu_timed(function):
    began = time.process_time()
    result = function()
    return result, time.process_time() - began


def median_time(function):
    """Of three runs. A quick function is warmed up first, and repeated for a fifth of a second."""
    first = timed(function)[1]
    repeats = max(1, round(0.2 / timed(function)[1])) if first < 1 else 1
    return (
        float(np.median([timed(lambda: [function() for _ in range(repeats)])[1] for _ in range(3)]))
        / repeats
    )


def report(name, **contenders):
    seconds = {who: median_time(function) for who, function in contenders.items()}
    ratio = min(x for who, x in seconds.items() if who != "boltzkit") / seconds["boltzkit"]
    print(
        f"{name}: {ratio:.2f}x;",
        ", ".join(f"{who} {1000 * x:.4g} ms" for who, x in seconds.items()),
        flush=True,
    )


def megabytes(field):
    """A figure of this process's memory, as Linux gives it."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def release_memory():
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)


def trained_parameters(options, X):
    if options.rbm:
        stored = np.load(options.rbm)
        return stored["weights"], stored["visible_bias"], stored["hidden_bias"]
    model = boltzkit.RBM(500, n_updates=6000, random_state=0).fit(X)
    return model.weights_, model.visible_bias_, model.hidden_bias_


def mnist(folder, validation=False):
    """Grey training rows, their labels, grey test rows, their labels."""
    X, y, X_test, y_test = (
        boltzkit.read(folder / "mnist" / f"{part}-{kind}-ubyte.gz")
        for part in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    )
    y, y_test = y.ravel(), y_test.ravel()
    return (
        (X[:50_000], y[:50_000], X[50_000:], y[50_000:]) if validation else (X, y, X_test, y_test)
    )


def density_set(folder, name, validation=False):
    """Training rows and the rows to score."""
    if name == "mnist":
        X, _, grey, _ = mnist(folder, validation)
        return X, np.random.default_rng(0).random(grey.shape) < grey
    if name == "digits":
        X = (load_digits().data > 7)[np.random.default_rng(0).permutation(1797)]
        return X[:1200], X[1200:1500] if validation else X[1500:]
    if name == "genomes":
        X = boltzkit.read(folder / "genomes" / "805_SNP_1000G_real.hapt.zip", ignore=["0", "1"])
        X = X[np.random.default_rng(0).permutation(5008)]
        return (X[:3600], X[3600:4000]) if validation else (X[:4000], X[4000:])
    if name == "caltech":
        path = folder / "binary" / "caltech101_silhouettes_28_split1.mat"
        return tuple(
            boltzkit.read(path, array=f"{part}_data")
            for part in ("train", "val" if validation else "test")
        )
    parts = ("train", "valid" if validation else "test")
    return tuple(boltzkit.read(folder / "binary" / f"{name}.{part}.data.gz") for part in parts)
