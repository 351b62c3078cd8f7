"""Choose a machine's penalties by short runs, scored on held-out rows."""

import math
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import torch

from ..backends import random
from ..couplings import Sparse
from ..learning.learner import Data, MachineLearner, Splittable
from ..learning.loop import Trainer
from ..learning.settings import Settings
from ..learning.trained import Trained, finish
from ..likelihood import partition
from ..likelihood.marginal import log_marginals
from ..models import graphs
from ..models.machine import Machine
from ..sampling.conditional import Conditional, Maps
from . import defaults, heuristics

FEWEST_ROWS = 100
_LEAST_WORK = 2**19  # in sweeps of one row; scoring a single trial takes over a third of that
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 2_000
_TRIAL_SHARE, _DEEP_SHARE = 0.18, 0.25  # of the final run's updates
_MOST_ROWS, _MOST_CHAINS, _SCORING_STEPS = 128, 64, 500
# Penalties times the number of rows, in the order in which they are tried.
_L2_PATH = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3)
# Over real columns, a strong start leaves only the few units that a normal law needs. The others
# never return, since no covariance is left for them to explain.
_REAL_STARTS = 1.0, 10.0, 100.0
# A stronger L1 looks good in a trial, since it acts sooner, but it silences units for good.
# So the strongest is tried only where the score falls steeply, by these nats, from first to second.
_L1_PATH, _STRONGEST_L1, _STEEP_FALL = (4.5, 2.0, 0.9), 10.0, 2.0
_GAP_SHARE, _HARMLESS_GAP = 0.2, 1.0
_MOST_OVERSHOOT = 0.5  # nats, of a short run's log Z
_LEAST_EFFECT = 0.25  # the deviation of a field over the rows
_NOISE = 0.1  # nats; a smaller fall may be the estimate's error
_FACTORS, _CLEAR_GAIN = (4, 16, 64), 3 * _NOISE
_LEAST_WAY, _MOST_HOLD = 1_000, 0.5  # The former counts updates at the full rate.
_SCORE = attrgetter("score")


class _Trial(NamedTuple):
    score: float
    machine: Machine
    l1: float
    l2: float


class Found(NamedTuple):
    """The start and the settings of the final run."""

    machine: Machine
    settings: Settings
    has_had_l1: bool


def is_worth_searching(machine: Machine, settings: Settings, data: Data) -> bool:
    """Tell whether the run can overfit, and is long enough to be worth the cost of the trials."""
    rows, n_sweeps = data.effective_rows, settings.n_sweeps
    is_sparse = isinstance(machine.coupling, Sparse)
    n_inputs = machine.coupling.fan_in if is_sparse else machine.layers[-1].width
    return (
        settings.rule in ("pcd", "exact")
        and not graphs.is_large(machine)
        and min(data.n_rows, rows) >= FEWEST_ROWS
        and rows < defaults.PLENTY * n_inputs
        and defaults.is_full_length(machine, settings, rows)
        and settings.n_updates * settings.batch_size * (10 + n_sweeps) >= _LEAST_WORK
    )


def held_out_score(trained: Trained, held_out: torch.Tensor, seen: torch.Tensor) -> float:
    """Return a quick held-out log-likelihood, less a share of its gap to the training rows.

    The final run is longer than a trial and overfits more. And a model that memorises rows digs
    narrow wells that no chain enters, so that nothing holds their probability down.
    """
    machine = trained.machine
    log_z = partition.exact(machine, most=2**12) or partition.annealed(
        machine, trained.find_base(), trained.chains, trained.seed, _SCORING_STEPS, n_chains=64
    )
    # The mixture covers the rows' own modes. A survey for others would cost as much as a trial.
    conditional = Conditional(machine, lambda: Maps(trained.find_base()), trained.seed)
    found = (log_marginals(conditional, rows, is_quick=True) for rows in (held_out, seen))
    new, old = (float(marginals.values.mean()) for marginals in found)
    gap = max(0, old - new - _HARMLESS_GAP) if heuristics.active.gap_penalty else 0
    # Short annealing runs err in opposite directions, but one that missed a mode is far too low.
    log_z_value = max((log_z.forward + log_z.reverse) / 2, log_z.value - _MOST_OVERSHOOT)
    return new - log_z_value - _GAP_SHARE * gap


def _has_collapsed(machine: Machine, rows: torch.Tensor) -> bool:
    """Tell whether the penalty has left the weights of a machine with hidden units idle."""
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
        self.scale, self._labels = defaults.weight_scale(start), set[str]()
        real = start.visible.quadratic
        self.real_share = real.block.size / start.visible.width if real else 0
        usual = defaults.settings(start, data.effective_rows, {"rule": settings.rule})
        self.usual = usual.l2 * data.effective_rows / self.scale**2
        self.kept, held_out = data.split(min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * data.n_rows)))
        self.rows = held_out.typical(_MOST_HELD_OUT), self.kept.typical(_MOST_HELD_OUT // 2)

    def _penalised(self, l1: float, l2: float, data: Data) -> Settings:
        l1, l2 = l1 * self.scale, l2 * self.scale**2
        return replace(self.settings, l1=l1 / data.effective_rows, l2=l2 / data.effective_rows)

    def _as_setting(self, l2: float) -> float:
        return self._penalised(0.0, l2, self.data).l2

    def _trial(self, machine: Machine, l1: float, l2: float, share: float = _DEEP_SHARE) -> _Trial:
        full = self._penalised(l1, l2, self.data)
        label = f"{self.name}, trying l1={full.l1:.2g} l2={full.l2:.2g}"
        while label in self._labels:  # Checkpoints know a trial by its label.
            label += " again"
        self._labels.add(label)
        short = replace(
            self._penalised(l1, l2, self.kept),
            n_updates=math.ceil(full.n_updates * share),
            n_sweeps=math.ceil(full.n_sweeps / 2),
            batch_size=min(full.batch_size, _MOST_ROWS),
            n_chains=min(full.n_chains, _MOST_CHAINS),
        )
        learner = MachineLearner(machine.copy(), short, self.kept, self.seed)
        self.trainer.train(learner.stage(label, self.kept))
        if not self.trainer.is_stopped:
            trained = finish(learner, self.kept, self.seed)
            score = self.trainer.remember(label, lambda: held_out_score(trained, *self.rows))
        if self.trainer.is_stopped:  # The user wants the model as it stands.
            return _Trial(math.inf, learner.machine, l1, l2)
        # Independent units can score best on few rows, but they give no features.
        if heuristics.active.collapse_check and _has_collapsed(learner.machine, self.rows[1]):
            return _Trial(-math.inf, self.start, l1, l2)
        return _Trial(score, learner.machine, l1, l2)

    def _weakening(self, strongest: float) -> Iterator[_Trial]:
        machine, is_tiny = self.start, self.usual < 0.9 * _L2_PATH[-1]
        for l2 in (*_L2_PATH[_L2_PATH.index(strongest) :], *([self.usual] if is_tiny else [])):
            yield (result := self._trial(machine, 0.0, l2, _TRIAL_SHARE))
            machine = result.machine

    def _best_l2(self) -> _Trial:
        """Walk down from the mildest start, unless a stronger one clearly gains."""
        starts = _REAL_STARTS if self.real_share else _L2_PATH[:1]
        paths = {l2: self._weakening(l2) for l2 in starts}
        firsts = (next(path) for path in paths.values())
        first = _climb(next(firsts), firsts)
        best = _walk(first, paths[first.l2])
        return self._raised(best, _TRIAL_SHARE) if best.l2 == _L2_PATH[0] else best

    def _best_l1(self, start: Machine, is_given: bool) -> _Trial:
        sparse = partial(self._trial, start, l2=_L2_PATH[-1], share=_TRIAL_SHARE)
        if is_given:
            return sparse(self.settings.l1 * self.data.effective_rows / self.scale)
        first, second = map(sparse, _L1_PATH[:2])
        if first.score > second.score + _STEEP_FALL:
            return _walk(first, map(sparse, [_STRONGEST_L1]))
        return _walk(first, chain([second], map(sparse, _L1_PATH[2:])))

    def best(self, given: Container[str]) -> Found:
        """Return the best trial's machine and penalties, but keep a penalty that is `given`.

        L2 weakens over a series of short runs until the held-out likelihood falls. L1 is then
        tried in its place, from the best of them: from scratch it would hold the weights at zero.
        """
        best, asked = self._best_l2(), self.settings
        # L1 silences the units that real columns need for more than their covariances.
        forbids_l1 = not asked.l1 if "l1" in given else self.real_share >= 0.5
        has_l2 = "l2" in given and asked.l2 > self._as_setting(_L2_PATH[-1])
        if heuristics.active.l1_trials and not (forbids_l1 or has_l2):
            best = max(best, self._best_l1(best.machine, "l1" in given), key=_SCORE)
        found = self._penalised(best.l1, best.l2, self.data)
        kept = {name: getattr(asked, name) for name in ("l1", "l2") if name in given}
        if not heuristics.active.warm_start:
            return Found(self.start, replace(found, **kept), has_had_l1=False)
        return Found(best.machine, replace(_settling(found), **kept), best.l1 > 0)

    def deep_l2(self) -> float:
        """L2 silences upper layers, so lower it unless that loses, and raise it reluctantly."""
        best = self._trial(self.start, 0.0, self.usual)
        weaker = self._trial(self.start, 0.0, self.usual / _FACTORS[0])
        if weaker.score > best.score - _NOISE:
            return self._as_setting(weaker.l2)
        return self._as_setting(self._raised(best).l2)

    def stronger_l2(self) -> float:
        """Keep the settings' L2, unless the rows clearly call for more."""
        l2 = self.settings.l2 * self.data.effective_rows / self.scale**2
        return self._as_setting(self._raised(self._trial(self.start, 0.0, l2)).l2)

    def _raised(self, first: _Trial, share: float = _DEEP_SHARE) -> _Trial:
        stronger = (self._trial(self.start, 0.0, x * first.l2, share) for x in _FACTORS)
        return _climb(first, stronger)


def _settling(settings: Settings) -> Settings:
    """The trials have taken the long steps, so the final run spends more of its time settling.

    Its rate falls as a square, and so is a third of the full one on average. A short run would
    then stop before a penalty has had its effect, so it first holds the full rate for a while.
    """
    hold = min(max((3 * _LEAST_WAY / settings.n_updates - 1) / 2, 0.0), _MOST_HOLD)
    return replace(settings, decay_power=max(2, settings.decay_power), hold=hold)


def _climb(best: _Trial, attempts: Iterator[_Trial]) -> _Trial:
    """Return the last trial before the first that does not clearly gain."""
    for attempt in attempts:
        if not attempt.score > best.score + _CLEAR_GAIN:
            break
        best = attempt
    return best


def _walk(best: _Trial, attempts: Iterator[_Trial]) -> _Trial:
    """Return the best trial before the first that clearly falls behind it.

    Near ties go to the earlier, stronger penalty, since the final run overfits more than a trial.
    """
    for attempt in attempts:
        if attempt.score < best.score - _NOISE:
            break
        if attempt.score > best.score + _NOISE / 2:
            best = attempt
    return best
