"""Fit one machine: choose its penalties on held-out rows, and recover if training diverges."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..kernels import random
from ..likelihood import partition
from ..likelihood.marginal import log_marginals
from ..models.machine import Machine
from . import defaults
from .learner import Data, MachineLearner, Splittable
from .loop import DivergenceError, Stage, Trainer
from .settings import RECONSTRUCTION_RULES, Settings
from .trained import Trained, finish

_RETRIES = 3
_FEWEST_ROWS = 100
_PLENTY = 100  # rows for each input of a unit; with more, the penalty hardly matters
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 2_000
_TRIAL_SHARE = 0.25  # of the final run's updates
# Penalties times the number of rows, from weak to strong.
_L2_PATH = (0.3, 1.5, 6.0, 24.0, 96.0, 384.0)
_L1_PATH = (0.5, 1.5, 4.5, 13.5)


def run(name: str, learner: MachineLearner, data: Data, trainer: Trainer) -> None:
    settings = learner.settings
    batches = data.batches(settings.batch_size, redraw=settings.rule not in RECONSTRUCTION_RULES)
    trainer.train(Stage(name, learner, batches, settings.n_updates, settings.learning_rate))


def held_out_likelihood(trained: Trained, rows: torch.Tensor) -> float:
    """Quick and rough. The two annealing runs err in opposite directions, so take their mean."""
    machine = trained.machine
    log_z = partition.exact(machine, most=2**12) or partition.annealed(
        machine, trained.find_base(), trained.chains, trained.seed, n_steps=1_500, n_chains=64
    )
    rows = rows.double()
    values, _ = log_marginals(
        trained.conditional, rows, rows[:, None], rows.new_zeros(len(rows), 1)
    )
    return float(values.mean()) - (log_z.forward + log_z.reverse) / 2


def _search(
    name: str, start: Machine, settings: Settings, data: Splittable, trainer: Trainer, seed: int
) -> tuple[Machine, Settings]:
    """Raise each penalty in short runs, and stop as soon as the held-out likelihood falls.

    Each run continues from the best so far. That saves time, and it matters for L1, which
    holds weights at zero for good if it acts before they have grown.
    """
    kept, held_out = data.split(min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * data.n_rows)))
    rows = held_out.typical(_MOST_HELD_OUT)
    short = replace(settings, n_updates=math.ceil(settings.n_updates * _TRIAL_SHARE))
    short = replace(short, n_sweeps=math.ceil(short.n_sweeps / 2))

    def trial(machine: Machine, l1: float, l2: float) -> tuple[float, Machine, float, float]:
        label = f"{name}, trying l1={l1 / data.evidence:.2g} l2={l2 / data.evidence:.2g}"
        penalised = replace(short, l1=l1 / kept.evidence, l2=l2 / kept.evidence)
        learner = MachineLearner(machine.copy(), penalised, kept, seed)
        run(label, learner, kept, trainer)
        trained = finish(learner, kept, seed)
        return (
            trainer.remember(label, lambda: held_out_likelihood(trained, rows)),
            learner.machine,
            l1,
            l2,
        )

    weakest = trial(start, 0.0, _L2_PATH[0])
    ends = []
    for path in ([(0.0, l2) for l2 in _L2_PATH[1:]], [(l1, _L2_PATH[0]) for l1 in _L1_PATH]):
        best = weakest
        for l1, l2 in path:
            result = trial(best[1], l1, l2)
            if not result[0] > best[0]:
                break
            best = result
        ends.append(best)
    _, machine, l1, l2 = max(ends, key=lambda result: result[0])
    return machine, replace(settings, l1=l1 / data.evidence, l2=l2 / data.evidence)


def _should_search(machine: Machine, chosen: dict[str, Any], data: Data) -> bool:
    left_open = not chosen.keys() & {"n_updates", "l1", "l2"}
    scarce = data.evidence < _PLENTY * machine.layers[-1].width
    return (
        left_open and scarce and chosen["rule"] in ("pcd", "exact") and data.n_rows >= _FEWEST_ROWS
    )


def fit_machine(
    name: str, make: Callable[[], Machine], chosen: dict[str, Any], data: Data,
    trainer: Trainer, seed: int, search: Splittable | None = None,
) -> tuple[Trained, Settings]:  # fmt: skip
    """Train `make()` on the data. `search` is the same data, if its rows may be held out."""
    attempt = 0
    while True:
        machine, label = make(), name + (f", attempt {attempt + 1}" if attempt else "")
        settings = defaults.settings(machine, data.evidence, chosen)
        settings = replace(settings, learning_rate=settings.learning_rate / 4**attempt)
        try:
            if search is not None and _should_search(machine, chosen, data):
                machine, settings = _search(
                    label, machine, settings, search, trainer, random.derive(seed, "search")
                )
            learner = MachineLearner(machine, settings, data, seed)
            run(label, learner, data, trainer)
            return finish(learner, data, seed), settings
        except DivergenceError:
            attempt += 1
            if "learning_rate" in chosen or attempt > _RETRIES:
                raise
