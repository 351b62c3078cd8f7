"""Fit one machine: with a search for its penalties, and anew if training diverges."""

from collections.abc import Callable
from dataclasses import replace

from ..learning import newton
from ..learning.learner import Data, MachineLearner, Splittable
from ..learning.loop import DivergenceError, Trainer
from ..learning.mixture import N_ROWS
from ..learning.settings import Chosen, Settings
from ..learning.trained import Trained, finish
from ..models.machine import Machine
from . import defaults, heuristics, mode_weights, pruning
from .penalties import Search, is_worth_searching

Completion = Callable[[Machine, float, Chosen], Settings]  # given the effective number of rows

_RETRIES = 3


def fit_machine(
    name: str, make: Callable[[], Machine], chosen: Chosen, data: Data,
    trainer: Trainer, seed: int, search: Splittable | None = None, will_sample: bool = True,
    may_shrink: bool = False, complete: Completion = defaults.settings,
) -> tuple[Trained, Settings]:  # fmt: skip
    """Train `make()` on the data. `search` is the same data, if its rows may be held out.

    Unless the machine `will_sample`, it needs no mixture. If it `may_shrink`, a full run drops
    its idle hidden units. Otherwise they are revived. `complete` gives the settings that were not
    chosen.
    """
    attempt, may_search = 0, heuristics.active.l2_search and not {"l1", "l2"} <= chosen.keys()
    while True:
        machine, label = make(), name + (f", attempt {attempt + 1}" if attempt else "")
        if newton.suits(machine, chosen.get("rule"), data.gaps_a_row is not None):
            chosen = {"optimizer": "newton"} | chosen  # It is cheaper wherever it applies.
        settings = complete(machine, data.effective_rows, chosen)
        settings = replace(settings, learning_rate=settings.learning_rate / 4**attempt)
        prunes = may_shrink and pruning.is_due(machine, settings, data)
        try:
            if search and may_search and is_worth_searching(machine, settings, data):
                trials = Search(label, machine, settings, search, trainer, seed)
                machine, settings, has_had_l1 = trials.best(chosen)
                if prunes and has_had_l1 and not trainer.is_stopped:
                    machine = pruning.without_silenced_units(machine, data, seed)
            learner = MachineLearner(machine, settings, data, seed)
            stage = learner.stage(label, data)
            trainer.train(stage if prunes else pruning.with_revival(stage, learner, data))
            rebalances = heuristics.active.rebalancing and mode_weights.is_worth_trying(learner)
            trained = finish(learner, data if will_sample or rebalances else None, seed)
            if rebalances:
                mode_weights.rebalance(machine, trained.find_base(), data.typical(N_ROWS), seed)
            if prunes and not trainer.is_stopped:
                trained = pruning.without_idle_units(trained, data)
            return trained, settings
        except DivergenceError:
            attempt += 1
            if "learning_rate" in chosen or attempt > _RETRIES:
                raise
