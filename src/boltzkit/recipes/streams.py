"""Training on one chunk of rows at a time."""

from dataclasses import replace
from typing import cast

from ..backends import random
from ..learning.journal import Record
from ..learning.learner import MachineLearner
from ..learning.loop import Stage, Trainer
from ..learning.settings import RECONSTRUCTION_RULES, Chosen
from ..learning.trained import Trained
from ..models.shapes import fix_gauge
from ..tables.source import Source
from . import defaults

_BATCH_SIZE = 64


def one_pass(
    trained: Trained, learner: MachineLearner | None, chosen: Chosen, source: Source,
    history: list[Record], trainer: Trainer,
) -> MachineLearner:  # fmt: skip
    """Train the machine in place. A failure leaves it as it was."""
    if chosen.get("optimizer") == "newton":
        raise ValueError("optimizer='newton' needs all the rows at once. Use fit, or 'auto'.")
    machine, size = trained.machine, cast(int, chosen.get("batch_size", _BATCH_SIZE))
    n_updates = -(-source.n_rows // size)
    # Jumps need a map of the modes of all the data, which one chunk cannot give.
    own: Chosen = {"batch_size": size, "n_updates": n_updates}
    if isinstance(chosen.get("sampler", "auto"), str):
        own["sampler"] = "gibbs"
    settings = defaults.settings(machine, rows_seen(source, history), chosen | own)
    each = -(-source.n_rows // n_updates)
    if "learning_rate" not in chosen:  # The rate never falls, and few rows are noisy.
        rate = settings.learning_rate / 2 * (each / size) ** 0.5
        settings = replace(settings, learning_rate=rate)
    if learner is None or not learner.can_continue_with(settings):
        seed = random.derive(trained.seed, len(history))
        learner = MachineLearner(machine, settings, source, seed)
        learner.start_chains_at(trained.chains)
    learner.continue_with(settings, source)
    batches = source.batches(each, settings.rule not in RECONSTRUCTION_RULES, n_updates)
    with learner.undoing_failure():
        rate = settings.learning_rate
        trainer.train(Stage("One pass", learner, batches, n_updates, rate, decay=False))
    fix_gauge(machine)
    return learner


def rows_seen(source: Source, history: list[Record]) -> float:
    """Count the rows that the model will have seen by the end of a pass over this source."""
    return source.effective_rows + (float(history[-1].get("rows_seen", 0)) if history else 0)
