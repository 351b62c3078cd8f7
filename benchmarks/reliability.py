"""How often `reliable` is right, and samples have the right shares, on machines of known truth."""

import argparse
import time
import warnings
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from known_machines import suite

from boltzkit.backends import random
from boltzkit.couplings import Dense, Symmetric
from boltzkit.learning.trained import Trained
from boltzkit.models.machine import Machine
from boltzkit.sampling.independent import EquilibriumWarning
from boltzkit.units import Binary, Categorical, Gaussian, Layer

N_SAMPLES = 1000


class Outcome(NamedTuple):
    error: float  # of log Z
    is_reliable: bool
    is_wrong: bool  # by over 0.3 nats and four standard errors
    share_error: float
    has_warned: bool


def trained(known, seed):
    n, size = len(known.weights), known.weights.shape[1]
    if isinstance(known.visible, int):
        visible = Categorical(n // known.visible, known.visible)
    else:
        visible = Binary(n) if known.visible == "binary" else Gaussian(n)
    layers = (Layer((visible,)), Layer((Binary(size),)))[: 1 + known.is_restricted]
    weights, bias = (torch.tensor(x).float().contiguous() for x in (known.weights, known.bias))
    coupling = (Dense if known.is_restricted else Symmetric)(weights)
    return Trained(Machine(layers, visible.size, coupling, bias), seed)


def judge(kind, known, seed):
    if kind != "small_fit":
        return _outcome(known, seed)
    with (  # The package would enumerate these too.
        patch("boltzkit.likelihood.partition.exact", lambda _: None),
        patch("boltzkit.sampling.independent._MOST_EXACT_STATES", 1),
    ):
        return _outcome(known, seed)


def _outcome(known, seed):
    model = trained(known, seed)
    estimate = model.log_partition()
    error = estimate.value - known.log_z
    with warnings.catch_warnings(record=True, action="always", category=EquilibriumWarning) as said:
        states = model.sampler(torch.empty(1, 0), 1.0, 1000)(random.streams(seed, N_SAMPLES))
    features = model.machine.layers[0].features(states).numpy()
    shares = (features @ known.forms.T > known.thresholds).mean(0)
    is_wrong = abs(error) > max(0.3, 4 * estimate.stderr)
    return Outcome(
        error, estimate.reliable, is_wrong, np.abs(shares - known.shares).max(), bool(said)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="all by default")
    parser.add_argument("--each", type=int, default=26, help="machines of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), []
    for number, (kind, known) in enumerate(suite(options.each, options.seed)):
        if kind not in (options.kinds or [kind]):
            continue
        began = time.process_time()
        found = judge(kind, known, number + 1000 * options.seed)
        if found.is_wrong or found.has_warned or found.share_error > 0.1 or not found.is_reliable:
            print(number, kind, found, flush=True)
        rows.append({
            "kind": kind,
            "machines": 1,
            "reliable and right": found.is_reliable and not found.is_wrong,
            "reliable and wrong": found.is_reliable and found.is_wrong,
            "shares right, no warning": found.share_error <= 0.1 and not found.has_warned,
            "shares wrong, no warning": found.share_error > 0.1 and not found.has_warned,
            "seconds": round(time.process_time() - began, 1),
        })  # fmt: skip
    table = pd.DataFrame(rows).groupby("kind", sort=False).sum()
    print(pd.concat([table, table.sum().to_frame("all").T]).to_string())


if __name__ == "__main__":
    main()
