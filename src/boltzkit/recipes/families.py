"""Fit a Potts model to a family of sequences by pseudo-likelihood."""

import math
from dataclasses import replace
from typing import cast

from ..learning.loop import Stage, Trainer
from ..learning.mixture import fit_to_rows
from ..learning.potts import PottsLearner
from ..learning.settings import Chosen, Settings
from ..learning.trained import Trained
from ..models.machine import Machine
from ..models.shapes import fix_gauge
from ..tables.alphabets import GAP
from ..tables.schema import Schema
from ..tables.source import Source
from . import defaults

# EVcouplings' penalty is 0.4 on this scale. More predicts the distant members of a family better.
_L2_A_SITE = 0.6
_PSEUDOCOUNT = 0.3  # for each letter of each site
_RATE, _MOMENTUM, _STEADY_BATCH = 0.7, 0.7, 512
_SPARE_ROWS, _MOST_ROWS, _MOST_CELLS = 1.25, 4096, 2**25
_FEWEST_UPDATES, _MOST_UPDATES, _MOST_PRODUCTS = 25, 200, 2**39
_UPDATES_AT_UNIT_L2 = 5
_TYPICAL_ROWS, _UPDATES_A_MEASURE = 1024, 5


def suits(schema: Schema, chosen: Chosen) -> bool:
    return (
        schema.container == "sequences"
        and chosen["rule"] == "pseudo_likelihood"
        and chosen.get("optimizer", "preconditioned") == "preconditioned"
    )


def default_settings(machine: Machine, source: Source, chosen: Chosen) -> Settings:
    """A batch has about a row for each cluster of the family, which leaves little noise."""
    layer, weights = machine.units, source.order.weights
    # Weights that add up to about 1 are shares, and say nothing of the number of rows.
    n_rows = source.effective_rows if weights is None or weights.sum() < 2 else float(weights.sum())
    wanted = min(source.n_rows, max(_STEADY_BATCH, round(_SPARE_ROWS * n_rows)))
    batch = cast(int, chosen.get("batch_size", min(wanted, _MOST_ROWS, _MOST_CELLS // layer.width)))
    affordable = _MOST_PRODUCTS // (batch * layer.size * layer.width)
    l2 = cast(float, chosen.get("l2", _L2_A_SITE * max(1, layer.size - 1) / n_rows))
    # Nesterov's method needs steps in proportion to the root of the condition number.
    needed = max(_FEWEST_UPDATES * wanted / batch, _UPDATES_AT_UNIT_L2 / math.sqrt(l2 + 1e-12))
    n_updates = min(round(needed), affordable, _MOST_UPDATES)
    imagined = _PSEUDOCOUNT * layer.width / layer.size
    own: Chosen = {
        "batch_size": batch,
        "n_updates": max(_FEWEST_UPDATES, n_updates),
        "learning_rate": _RATE * math.sqrt(min(1, batch / min(wanted, _STEADY_BATCH))),
        "momentum": _MOMENTUM,
        "l2": l2,
        "smoothing": imagined / (n_rows + imagined),
    }
    return replace(defaults.settings(machine, n_rows, own | chosen), bias_l2=0.0)


def fit_potts(
    name: str, machine: Machine, chosen: Chosen, source: Source, trainer: Trainer, seed: int
) -> tuple[Trained, Settings]:
    settings = default_settings(machine, source, chosen)
    letters = list(source.rows.schema.columns[0].values)
    gap = letters.index(GAP) if GAP in letters and len(letters) > 2 else None
    rows = source.typical(_TYPICAL_ROWS)
    learner = PottsLearner(machine, settings, source.means(), rows, gap, seed)
    batches = source.weighted_batches(settings.batch_size)
    stage = Stage(name, learner, batches, settings.n_updates, settings.learning_rate)
    trainer.train(replace(stage, updates_a_measure=_UPDATES_A_MEASURE))
    fix_gauge(machine)
    return Trained(machine, seed, fit_to_rows(machine, learner.filled(rows), seed)), settings
