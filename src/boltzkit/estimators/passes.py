"""Training on one chunk of rows at a time."""

from dataclasses import replace
from typing import Any

from ..data.source import Source
from ..kernels import random
from ..learning import defaults, ranks
from ..learning.learner import MachineLearner
from ..learning.loop import Stage
from ..learning.settings import RECONSTRUCTION_RULES
from ..learning.trained import Trained
from ..models.shapes import fix_gauge
from .run import Journal, Run


def one_pass(
    trained: Trained, learner: MachineLearner | None, chosen: dict[str, Any], source: Source,
    history: list[dict[str, Any]], verbose: bool,
) -> MachineLearner:  # fmt: skip
    """Train the machine in place, and add to the history. A failure leaves both as they were."""
    machine, size = trained.machine, chosen.get("batch_size", 64)
    seen = source.evidence + (history[-1].get("rows_seen", 0) if history else 0)
    n_updates = -(-source.n_rows // size)
    # Jumps need a map of the modes of all the data, which one chunk cannot give.
    own = {"batch_size": size, "n_updates": n_updates, "sampler": "gibbs"}
    settings, each = defaults.settings(machine, seen, chosen | own), -(-source.n_rows // n_updates)
    if "learning_rate" not in chosen:  # The rate never falls, and few rows are noisy.
        settings = replace(
            settings, learning_rate=settings.learning_rate / 2 * (each / size) ** 0.5
        )
    if learner is None or not learner.can_continue_with(settings):
        seed = random.derive(trained.seed, len(history))
        learner = MachineLearner(machine, settings, source, seed)
        learner.start_chains_at(trained.chains)
    learner.continue_with(settings, source)
    batches = source.batches(each, settings.rule not in RECONSTRUCTION_RULES, n_updates)
    run = Run(Journal(trained.seed, "", ranks.count()), verbose, None)
    with learner.undoing_failure():
        run.train(
            Stage("One pass", learner, batches, n_updates, settings.learning_rate, decay=False)
        )
    fix_gauge(machine)
    history.append(run.journal.history[-1] | {"rows_seen": seen})
    return learner
