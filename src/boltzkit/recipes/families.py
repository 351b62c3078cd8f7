"""Fit a Potts model to a family of sequences by pseudo-likelihood or by persistent chains."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from ..learning.loop import DivergenceError, Stage, Trainer
from ..learning.mixture import N_ROWS, fit_to_rows
from ..learning.potts import PottsLearner
from ..learning.settings import Chosen, Settings
from ..learning.trained import Trained
from ..models.machine import Machine
from ..models.shapes import fix_gauge
from ..tables.alphabets import GAP
from ..tables.schema import Schema
from ..tables.source import Source
from . import defaults, heuristics
from .mode_weights import lower_stray_modes
from .penalties import FEWEST_ROWS, Search
from .tuning import fit_machine

# EVcouplings' penalty is 0.4 on this scale. More predicts the distant members of a family better.
_L2_A_SITE = 0.6
_PSEUDOCOUNT = 0.3  # for each letter of each site
_RATE, _MOMENTUM, _STEADY_BATCH = 0.7, 0.7, 512
_SPARE_ROWS, _MOST_ROWS, _MOST_CELLS = 1.25, 4096, 2**25
_FEWEST_UPDATES, _MOST_UPDATES, _MOST_PRODUCTS = 25, 200, 2**39
_UPDATES_AT_UNIT_L2 = 5
_TYPICAL_ROWS, _UPDATES_A_MEASURE = 1024, 5

# For persistent chains. A pass over the weights is dear, so the updates are few and large.
_BATCH, _N_CHAINS, _N_SWEEPS, _SLOWING = 512, 256, 6, 2.5
_FEWEST_CHAIN_UPDATES, _AMPLE_CHAIN_UPDATES, _MOST_CHAIN_UPDATES = 400, 1200, 2000
_UPDATES_A_ROOT_OF_ROWS, _CHEAP_WEIGHT_UPDATES = 10, 6 * 10**8
_SHARE_OF_L2 = 1 / 3  # The pseudo-likelihood counts each pair twice, and the search only goes up.


def suits(schema: Schema, chosen: Chosen) -> bool:
    is_by_chains = chosen["rule"] == "pcd" and heuristics.active.site_pair_prior
    return (
        schema.container == "sequences"
        and (is_by_chains or chosen["rule"] == "pseudo_likelihood")
        and chosen.get("optimizer", "preconditioned") == "preconditioned"
    )


def _n_clusters(source: Source) -> float:
    """Weights that add up to about 1 are shares, and say nothing of the number of rows."""
    weights = source.order.weights
    return source.effective_rows if weights is None or weights.sum() < 2 else float(weights.sum())


def _usual_l2(machine: Machine, n_clusters: float) -> float:
    return _L2_A_SITE * max(1, machine.units.size - 1) / n_clusters


def _for_chains(n_clusters: float, machine: Machine, n_rows: float, chosen: Chosen) -> Settings:
    """A small machine runs longer than its likelihood needs, to settle its subfamilies' shares."""
    cheap = min(_CHEAP_WEIGHT_UPDATES / machine.weights.numel(), _AMPLE_CHAIN_UPDATES)
    wanted = 100 * round(max(_UPDATES_A_ROOT_OF_ROWS * math.sqrt(n_clusters), cheap) / 100)
    own: Chosen = {
        "n_updates": min(max(wanted, _FEWEST_CHAIN_UPDATES), _MOST_CHAIN_UPDATES),
        "batch_size": _BATCH,
        "n_chains": _N_CHAINS,
        "n_sweeps": _N_SWEEPS,
        "learning_rate": defaults.settings(machine, n_rows, chosen).learning_rate / _SLOWING,
        "l2": _SHARE_OF_L2 * _usual_l2(machine, n_clusters),
    }
    # A subfamily that is too small to hold a chain would otherwise take over the model.
    settings = defaults.settings(machine, n_rows, own | chosen)
    return replace(settings, l2_by_pair=True, long_run=_FEWEST_CHAIN_UPDATES)


def _for_pseudo_likelihood(machine: Machine, source: Source, chosen: Chosen) -> Settings:
    """A batch has about a row for each cluster of the family, which leaves little noise."""
    layer, n_rows = machine.units, _n_clusters(source)
    wanted = min(source.n_rows, max(_STEADY_BATCH, round(_SPARE_ROWS * n_rows)))
    batch = cast(int, chosen.get("batch_size", min(wanted, _MOST_ROWS, _MOST_CELLS // layer.width)))
    affordable = _MOST_PRODUCTS // (batch * layer.size * layer.width)
    l2 = cast(float, chosen.get("l2", _usual_l2(machine, n_rows)))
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


def _fit_by_chains(
    name: str, make: Callable[[], Machine], chosen: Chosen, source: Source, trainer: Trainer,
    seed: int,
) -> tuple[Trained, Settings]:  # fmt: skip
    """The usual penalty suits natural families. Sites that hardly interact need a stronger one."""
    complete = partial(_for_chains, _n_clusters(source))
    may_search = heuristics.active.l2_search and "l2" not in chosen
    start = make()
    settings = complete(start, source.effective_rows, chosen)
    is_long = settings.n_updates >= _FEWEST_CHAIN_UPDATES
    if may_search and is_long and min(source.n_rows, source.effective_rows) >= FEWEST_ROWS:
        with suppress(DivergenceError):  # The fit itself recovers from that, or reports it.
            l2 = Search(name, start, settings, source, trainer, seed).stronger_l2()
            chosen = chosen | {"l2": l2}
    trained, settings = fit_machine(
        name, start.copy, chosen, source, trainer, seed, complete=complete
    )
    if is_long and heuristics.active.rebalancing and not trainer.is_stopped:
        lower_stray_modes(trained.machine, trained.find_base(), source.typical(N_ROWS), seed)
        fix_gauge(trained.machine)
    return trained, settings


def fit_potts(
    name: str, make: Callable[[], Machine], chosen: Chosen, source: Source, trainer: Trainer,
    seed: int,
) -> tuple[Trained, Settings]:  # fmt: skip
    if chosen["rule"] == "pcd":
        return _fit_by_chains(name, make, chosen, source, trainer, seed)
    machine = make()
    settings = _for_pseudo_likelihood(machine, source, chosen)
    letters = list(source.rows.schema.columns[0].values)
    gap = letters.index(GAP) if GAP in letters and len(letters) > 2 else None
    rows = source.typical(_TYPICAL_ROWS)
    learner = PottsLearner(machine, settings, source.means(), rows, gap, seed)
    batches = source.weighted_batches(settings.batch_size)
    stage = Stage(name, learner, batches, settings.n_updates, settings.learning_rate)
    trainer.train(replace(stage, updates_a_measure=_UPDATES_A_MEASURE))
    fix_gauge(machine)
    return Trained(machine, seed, fit_to_rows(machine, learner.filled(rows), seed)), settings
