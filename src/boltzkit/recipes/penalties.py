"""Choose a machine's penalties by short runs, scored on held-out rows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from ..backends import random
from ..learning.learner import Data, MachineLearner, Splittable
from ..learning.loop import Trainer
from ..learning.settings import Settings
from ..learning.trained import Trained, finish
from ..likelihood import partition
from ..likelihood.marginal import log_marginals
from ..models.machine import Machine
from . import defaults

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
_DEEP_FACTORS, _CLEAR_GAIN = (4, 16, 64), 3 * _NOISE
_SCORE = attrgetter("score")


class _Trial(NamedTuple):
    score: float
    machine: Machine
    l1: float
    l2: float


def is_worth_searching(machine: Machine, chosen: dict[str, Any], data: Data) -> bool:
    left_open = not chosen.keys() & {"n_updates", "l1", "l2"}
    scarce = data.evidence < _PLENTY * machine.layers[-1].width
    return (
        left_open
        and scarce
        and chosen["rule"] in ("pcd", "exact")
        and min(data.n_rows, data.evidence) >= _FEWEST_ROWS
    )


def _mean_log_marginal(trained: Trained, rows: torch.Tensor) -> float:
    return float(log_marginals(trained.conditional, rows, is_quick=True).values.mean())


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


class Search:
    """Penalties here are times the number of rows, and for weights between bits."""

    def __init__(
        self, name: str, start: Machine, settings: Settings, data: Splittable,
        trainer: Trainer, seed: int,
    ) -> None:  # fmt: skip
        self.name, self.start, self.settings, self.data = name, start, settings, data
        self.trainer, self.seed = trainer, random.derive(seed, "search")
        self.scale = defaults.weight_scale(start)
        self.usual = settings.l2 * data.evidence / self.scale**2
        self.kept, held_out = data.split(min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * data.n_rows)))
        self.rows = held_out.typical(_MOST_HELD_OUT), self.kept.typical(_MOST_HELD_OUT // 2)

    def _penalised(self, l1: float, l2: float, data: Data) -> Settings:
        l1, l2 = l1 * self.scale, l2 * self.scale**2
        return replace(self.settings, l1=l1 / data.evidence, l2=l2 / data.evidence)

    def _trial(self, machine: Machine, l1: float, l2: float) -> _Trial:
        full = self._penalised(l1, l2, self.data)
        label = f"{self.name}, trying l1={full.l1:.2g} l2={full.l2:.2g}"
        short = replace(
            self._penalised(l1, l2, self.kept),
            n_updates=math.ceil(full.n_updates * _TRIAL_SHARE),
            n_sweeps=math.ceil(full.n_sweeps / 2),
        )
        learner = MachineLearner(machine.copy(), short, self.kept, self.seed)
        self.trainer.train(learner.stage(label, self.kept))
        if not self.trainer.is_stopped:
            trained = finish(learner, self.kept, self.seed)
            score = self.trainer.remember(label, lambda: held_out_score(trained, *self.rows))
        if self.trainer.is_stopped:  # The user wants the model as it stands.
            return _Trial(math.inf, learner.machine, l1, l2)
        # Independent units can score best on few rows, but they give no features.
        if _has_collapsed(learner.machine, self.rows[1]):
            return _Trial(-math.inf, self.start, l1, l2)
        return _Trial(score, learner.machine, l1, l2)

    def _weakening(self) -> Iterator[_Trial]:
        machine, is_tiny = self.start, self.usual < 0.9 * _L2_PATH[-1]
        for l2 in (*_L2_PATH, *([self.usual] if is_tiny else [])):
            yield (result := self._trial(machine, 0.0, l2))
            machine = result.machine

    def best(self) -> tuple[Machine, Settings]:
        """Weaken L2 in a series of short runs, and stop as soon as the held-out likelihood falls.

        Then try L1 from the best of them. Started from scratch, it would hold the weights at zero
        for good.
        """
        path = self._weakening()
        by_l2 = _walk(next(path), path)
        sparse = partial(self._trial, by_l2.machine, l2=_L2_PATH[-1])
        middle = sparse(_L1_MIDDLE)
        by_l1 = _walk(middle, map(sparse, _L1_STRONGER))
        if by_l1 is middle:
            by_l1 = _walk(middle, map(sparse, _L1_WEAKER))
        _, machine, l1, l2 = max(by_l2, by_l1, key=_SCORE)
        return machine, self._penalised(l1, l2, self.data)

    def least_l2(self) -> float:
        """Raised only for a clear gain, since it silences the upper layers of a deep machine."""
        best = self._trial(self.start, 0.0, self.usual)
        for factor in _DEEP_FACTORS:
            attempt = self._trial(self.start, 0.0, factor * self.usual)
            if not attempt.score > best.score + _CLEAR_GAIN:
                break
            best = attempt
        return self._penalised(0.0, best.l2, self.data).l2


def _walk(best: _Trial, attempts: Iterator[_Trial]) -> _Trial:
    for attempt in attempts:
        if attempt.score < best.score - _NOISE:
            break
        best = max(best, attempt, key=_SCORE)
    return best
