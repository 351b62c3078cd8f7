"""What each heuristic gains: the validation log-likelihood with it, less that without it.

Each fit is appended to a file and never repeated, so a run can be stopped and continued.
"""

import argparse
import itertools
import json
import time
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import BINARY_SETS, density_set
from scipy.io import loadmat
from sklearn.datasets import load_digits
from tables import table

import boltzkit
from boltzkit.recipes import heuristics

N_TRAIN, N_VALID, N_COLUMNS = 900, 500, 64
LEAST_GAIN, LEAST_ERRORS = 0.05, 3  # A clear difference has so many nats and standard errors.
BITS = ("nltcs", "baudio", "mushrooms", "book", "ad", "digits", "mnist", "retina", "genomes")
TABLES = ("wine", "penguins", "adult")
SETS = (*BITS, "clusters", "WW", "votes", *TABLES)
DEEP = ("mushrooms", "digits", "mnist", "few")
WIDE = ("baudio", "digits", "mnist")
MODAL = ("mushrooms", "ad", "digits", "retina", "genomes", "clusters", "WW", "votes")


class Ablation(NamedTuple):
    """The parameters and switches of the fits with a heuristic, and of those without it."""

    on: dict
    off: dict
    sets: tuple[str, ...]


def ablation(shared, sets=SETS, **off):
    return Ablation(shared, shared | off, sets)


# The search takes most of a fit's time, so heuristics that are no part of it run without it.
FIXED = {"l2_search": False, "sampler": "jumps"}
SGD, WIDER = FIXED | {"optimizer": "sgd"}, FIXED | {"n_hidden": 128}
DEEPER = {"hidden_sizes": (32, 32)}
STACKED = DEEPER | {"deep_l2_search": False}
RARE, SPINS = ("book", "ad", "digits", "mnist", "WW", "adult"), ("digits", "retina", "votes")
OVERFIT = ("mushrooms", "mnist", "genomes", "WW", "wine", "few")
PENALISED = ("baudio", "mushrooms", "digits", "genomes", "WW", "wine")
ABLATIONS = {
    "Preconditioning": ablation(FIXED, optimizer="rmsprop"),
    "Preconditioning, 128 hidden": ablation(WIDER, ("all genomes",), optimizer="rmsprop"),
    "Centring": ablation(FIXED, centered=False),
    "Jumps": ablation(FIXED | {"rebalancing": False}, MODAL, sampler="gibbs"),
    "Jumps, 200 updates": ablation(FIXED | {"n_updates": 200}, MODAL, sampler="gibbs"),
    "Jumps, 1 sweep": ablation(FIXED | {"n_sweeps": 1}, MODAL, sampler="gibbs"),
    "Jumps, SGD": ablation(SGD, MODAL, sampler="gibbs"),
    "Jumps, SGD, 200 updates": ablation(SGD | {"n_updates": 200}, MODAL, sampler="gibbs"),
    "Jumps, SGD, 1 sweep": ablation(SGD | {"n_sweeps": 1}, MODAL, sampler="gibbs"),
    "Rebalancing": ablation(FIXED, (*MODAL, "far clusters"), rebalancing=False),
    "Rebalancing, 128 hidden": ablation(WIDER, ("all genomes",), rebalancing=False),
    "Smoothing": ablation(FIXED, RARE, smoothing=False),
    "Smoothing, 8,000 updates": ablation(
        FIXED | {"n_updates": 8000}, ("ad", "WW"), smoothing=False
    ),
    "Gaussian hidden units": ablation(FIXED, TABLES, hidden="binary"),
    "Gaussian hidden units, searched": ablation({}, ("wine", "breast_cancer"), hidden="binary"),
    "Spin scaling": ablation(FIXED | {"hidden": "spin"}, SPINS, spin_scaling=False),
    "Sparse start, 256 hidden": ablation(FIXED | {"n_hidden": 256}, WIDE, sparse_start=False),
    "L2 search": Ablation({"l1_trials": False}, FIXED, SETS),
    "L1 trials": ablation({}, l1_trials=False),
    "Warm start": ablation({}, PENALISED, warm_start=False),
    "Gap penalty": ablation({}, OVERFIT, gap_penalty=False),
    "Gap penalty, 256 hidden": ablation(
        {"n_hidden": 256}, ("mushrooms", "digits"), gap_penalty=False
    ),
    "Collapse check": ablation({}, ("book", "retina", "few"), collapse_check=False),
    "Collapse check, 16 hidden": ablation({"n_hidden": 16}, ("groups",), collapse_check=False),
    "Pruning": ablation(
        {"n_hidden": None, "revival": False}, ("digits", "WW", "votes"), pruning=False
    ),
    "Revival": ablation(FIXED | {"n_hidden": 128}, ("digits", "WW", "votes"), revival=False),
    "DBM pre-training": ablation(STACKED, DEEP, pretrain=False),
    "DBM slowing": ablation(STACKED | {"hidden_sizes": (128, 64)}, DEEP, deep_slowing=False),
    "DBM L2 search": ablation(DEEPER, DEEP, deep_l2_search=False),
    "DBM sparse start": ablation(STACKED, DEEP, deep_sparse_start=False),
    "DBM narrow pre-training": ablation(STACKED, DEEP, narrow_pretraining=False),
    "DBM narrow pre-training, 128 on top": ablation(
        STACKED | {"hidden_sizes": (32, 128)}, ("digits", "mnist"), narrow_pretraining=False
    ),
    "DBM halved upper weights": ablation(STACKED, DEEP, halved_upper_weights=False),
}


def all_rows(folder, name, rng):
    """No row of a published test split is among them."""
    if name == "all genomes":
        return np.concatenate(density_set(folder, "genomes", validation=True))
    if name in (*BINARY_SETS, "genomes", "mnist"):
        rows = np.concatenate(density_set(folder, name, validation=True))
        if name == "mnist":
            return rows.reshape(-1, 28, 28)[:, 4:24:2, 4:24:2].reshape(-1, 100) > 0.5
        return rows[:, : 200 if name == "genomes" else N_COLUMNS]
    if name == "digits":
        return load_digits().data > 7
    if name == "retina":
        spikes = loadmat(folder / "spikes" / "salamander_retina.mat")["bint"][:50, :N_COLUMNS]
        return 2.0 * spikes.transpose(0, 2, 1).reshape(-1, N_COLUMNS) - 1
    if name == "WW":
        family = boltzkit.read(folder / "proteins" / "WW_domain_MSA.fasta.gz")
        return np.unique([sequence[10:20] for sequence in family])
    if name in ("clusters", "far clusters"):
        width = 200 if name == "clusters" else 600
        patterns = rng.random((4, width)) < 0.5
        which = rng.choice(4, 1400, p=[0.5, 0.25, 0.15, 0.1])
        return patterns[which] ^ (rng.random((1400, width)) < 0.1)
    if name == "groups":
        is_own = np.arange(2000) % 4 == np.arange(450)[:, None] % 4
        return rng.random(is_own.shape) < np.where(is_own, 0.034, 0.002)
    if name == "few":
        return rng.random((230, 150)) < rng.uniform(0.3, 0.7, (2, 150))[np.arange(230) % 2]
    frame = table(folder, name)
    return frame.dropna() if name == "adult" else frame


@cache
def split(folder, name):
    rng = np.random.default_rng(0)
    rows = all_rows(folder, name, rng)
    order, n_train = rng.permutation(len(rows)), min(N_TRAIN, 2 * len(rows) // 3)
    parts = order[:n_train], order[n_train : n_train + N_VALID]
    return [rows.take(part, axis=0) for part in parts]


def measure(train, valid, options, seed):
    switches = {name: x for name, x in options.items() if hasattr(heuristics.active, name)}
    parameters = {name: x for name, x in options.items() if name not in switches}
    heuristics.active = heuristics.Heuristics(**switches)
    model = boltzkit.DBM() if "hidden_sizes" in options else boltzkit.RBM(32)
    began = time.process_time()
    try:
        model.set_params(random_state=seed, **parameters).fit(train)
    except boltzkit.DivergenceError:
        return {"score": -np.inf}
    seconds = time.process_time() - began
    estimate = model.log_likelihood(valid)
    return {
        "score": estimate.value,
        "reliable": estimate.reliable,
        "seconds": seconds,
        "live_units": int((np.asarray(model.transform(valid)).std(0) > 0.05).sum()),
    }


def key(options):
    return json.dumps(options, sort_keys=True)


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(folder, path, names, n_seeds):
    done = {(x["set"], x["options"], x["seed"]) for x in read(path)}
    for seed in range(n_seeds):
        for on, off, sets in (ABLATIONS[name] for name in names):
            for name, options in itertools.product(sets, (on, off)):
                if (name, key(options), seed) not in done:
                    done.add((name, key(options), seed))
                    found = measure(*split(folder, name), options, seed)
                    fit = {"set": name, "options": key(options), "seed": seed}
                    with path.open("a") as file:
                        print(json.dumps(fit | found), file=file)


def table_row(fits, title, n_seeds):
    """Fits with the same seed are paired, and the spread of their differences gives the error."""
    on, off, sets = ABLATIONS[title]
    gains, losses, unclear, seconds, live = [], [], [], np.zeros(2), np.zeros(2)
    for name in sets:
        pairs = [[fits[name, key(x), seed] for x in (on, off)] for seed in range(n_seeds)]
        scores, times, units, reliable = (
            np.array([[fit.get(figure, 0) for fit in pair] for pair in pairs])
            for figure in ("score", "seconds", "live_units", "reliable")
        )
        seconds, live = seconds + times.sum(0), live + units.mean(0) / len(sets)
        differences = scores[:, 0] - scores[:, 1]
        gain, error = differences.mean(), differences.std(ddof=1) / n_seeds**0.5
        cell = f"{name} {gain:+.2f} ± {error:.2f}{'' if reliable.all() else ' (?)'}"
        if abs(gain) >= max(LEAST_GAIN, LEAST_ERRORS * error):
            (gains if gain > 0 else losses).append(cell)
        else:
            unclear.append((abs(gain), cell))
    rest = f"{len(unclear)}; largest: {max(unclear)[1]}" if unclear else ""
    cells = title, ", ".join(gains), ", ".join(losses), rest
    return (
        f"| {' | '.join(cells)} | {live[0]:.0f} / {live[1]:.0f} | {seconds[0] / seconds[1]:.1f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data folder of docs/benchmarks.md")
    parser.add_argument("results", type=Path, help="the file of fits, a line of JSON each")
    parser.add_argument("heuristics", nargs="*", default=list(ABLATIONS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # The table marks the unreliable estimates.
    run(options.data, options.results, options.heuristics, options.seeds)
    fits = {(x["set"], x["options"], x["seed"]): x for x in read(options.results)}
    print("| Heuristic | Gains | Losses | No clear difference | Live units | Time |")
    print("|---" * 6 + "|")
    for title in options.heuristics:
        print(table_row(fits, title, options.seeds))


if __name__ == "__main__":
    main()
