"""Fit one machine: choose its penalties on held-out rows, and recover if training diverges."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from ..kernels import random
from ..likelihood import partition
from ..likelihood.marginal import log_marginals
from ..models.machine import Machine
from . import defaults, mode_weights
from .learner import Data, MachineLearner, Splittable
from .loop import DivergenceError, Stage, Trainer
from .mixture import N_ROWS
from .settings import RECONSTRUCTION_RULES, Settings
from .trained import Trained, finish

_RETRIES = 3
_FEWEST_ROWS = 100
_PLENTY = 100  # rows for each input of a unit; with more, the penalty hardly matters
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 2_000
_TRIAL_SHARE = 0.25  # of the final run's updates
# Penalties times the number of rows, in the order in which they are tried.
_L2_PATH = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
_L1_MIDDLE, _L1_STRONGER, _L1_WEAKER = 2.0, (4.5, 10.0, 22.0), (0.9, 0.4)
_GAP_SHARE, _HARMLESS_GAP = 0.2, 1.0
_LEAST_EFFECT = 0.25  # the deviation of a field over the rows
_NOISE = 0.1  # nats; a smaller fall may be the estimate's error
_SCORE = attrgetter("score")


class _Trial(NamedTuple):
    score: float
    machine: Machine
    l1: float
    l2: float


def run(name: str, learner: MachineLearner, data: Data, trainer: Trainer) -> None:
    settings = learner.settings
    batches = data.batches(settings.batch_size, redraw=settings.rule not in RECONSTRUCTION_RULES)
    trainer.train(Stage(name, learner, batches, settings.n_updates, settings.learning_rate))


def _mean_log_marginal(trained: Trained, rows: torch.Tensor) -> float:
    return float(log_marginals(trained.conditional, rows)[0].mean())


def held_out_score(trained: Trained, held_out: torch.Tensor, seen: torch.Tensor) -> float:
    """A quick held-out log-likelihood, less a share of its gap to the training rows.

    The final run is longer than a trial and overfits more. And a model that memorises rows digs
    narrow wells that no chain enters, so that nothing holds their probability down.
    """
    machine = trained.machine
    log_z = partition.exact(machine, most=2**12) or partition.annealed(
        machine, trained.find_base(), trained.chains, trained.seed, n_steps=1_500, n_chains=64
    )
    new, old = (_mean_log_marginal(trained, rows) for rows in (held_out, seen))
    # Short annealing runs err in opposite directions.
    return (
        new - (log_z.forward + log_z.reverse) / 2 - _GAP_SHARE * max(0, old - new - _HARMLESS_GAP)
    )


def _has_collapsed(machine: Machine, rows: torch.Tensor) -> bool:
    """Whether the penalty has left the weights of a machine with hidden units idle."""
    if machine.is_lateral and not machine.n_latent:
        return False
    field = machine.field(0, machine.with_latent(rows).nan_to_num())
    return bool(field.std(0).max() < _LEAST_EFFECT)


def _search(
    name: str, start: Machine, settings: Settings, data: Splittable, trainer: Trainer, seed: int
) -> tuple[Machine, Settings]:
    """Weaken L2 in a series of short runs, and stop as soon as the held-out likelihood falls.

    Then try L1 from the best of them. Started from scratch, it would hold the weights at zero
    for good.
    """
    kept, held_out = data.split(min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * data.n_rows)))
    rows = held_out.typical(_MOST_HELD_OUT), kept.typical(_MOST_HELD_OUT // 2)
    short = replace(settings, n_updates=math.ceil(settings.n_updates * _TRIAL_SHARE))
    short = replace(short, n_sweeps=math.ceil(short.n_sweeps / 2))

    def trial(machine: Machine, l1: float, l2: float) -> _Trial:
        label = f"{name}, trying l1={l1 / data.evidence:.2g} l2={l2 / data.evidence:.2g}"
        penalised = replace(short, l1=l1 / kept.evidence, l2=l2 / kept.evidence)
        learner = MachineLearner(machine.copy(), penalised, kept, seed)
        run(label, learner, kept, trainer)
        trained = finish(learner, kept, seed)
        score = trainer.remember(label, lambda: held_out_score(trained, *rows))
        # Independent units can score best on few rows, but they give no features.
        if _has_collapsed(learner.machine, rows[1]):
            return _Trial(-math.inf, start, l1, l2)
        return _Trial(score, learner.machine, l1, l2)

    def walk(best: _Trial, attempts: Iterator[_Trial]) -> _Trial:
        for attempt in attempts:
            if attempt.score < best.score - _NOISE:
                break
            best = max(best, attempt, key=_SCORE)
        return best

    def weakening(machine: Machine) -> Iterator[_Trial]:
        usual = settings.l2 * data.evidence  # For a tiny machine it is weaker than the path.
        for l2 in (*_L2_PATH, *([usual] if usual < 0.9 * _L2_PATH[-1] else [])):
            yield (result := trial(machine, 0.0, l2))
            machine = result.machine

    path = weakening(start)
    by_l2 = walk(next(path), path)
    sparse = partial(trial, by_l2.machine, l2=_L2_PATH[-1])
    middle = sparse(_L1_MIDDLE)
    by_l1 = walk(middle, map(sparse, _L1_STRONGER))
    if by_l1 is middle:
        by_l1 = walk(middle, map(sparse, _L1_WEAKER))
    _, machine, l1, l2 = max(by_l2, by_l1, key=_SCORE)
    return machine, replace(settings, l1=l1 / data.evidence, l2=l2 / data.evidence)


def _should_search(machine: Machine, chosen: dict[str, Any], data: Data) -> bool:
    left_open = not chosen.keys() & {"n_updates", "l1", "l2"}
    scarce = data.evidence < _PLENTY * machine.layers[-1].width
    return (
        left_open
        and scarce
        and chosen["rule"] in ("pcd", "exact")
        and min(data.n_rows, data.evidence) >= _FEWEST_ROWS
    )


def fit_machine(
    name: str, make: Callable[[], Machine], chosen: dict[str, Any], data: Data,
    trainer: Trainer, seed: int, search: Splittable | None = None, will_sample: bool = True,
) -> tuple[Trained, Settings]:  # fmt: skip
    """Train `make()` on the data. `search` is the same data, if its rows may be held out.

    Unless the machine `will_sample`, it needs no mixture.
    """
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
            rebalances = mode_weights.is_worth_trying(learner)
            trained = finish(learner, data if will_sample or rebalances else None, seed)
            if rebalances:
                mode_weights.rebalance(machine, trained.find_base(), data.typical(N_ROWS), seed)
            return trained, settings
        except DivergenceError:
            attempt += 1
            if "learning_rate" in chosen or attempt > _RETRIES:
                raise
