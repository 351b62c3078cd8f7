"""What becomes of idle hidden units: they are dropped, or if the size is fixed, revived."""

from dataclasses import replace

import torch
from torch import Tensor

from ..learning import revival
from ..learning.learner import Data, MachineLearner
from ..learning.loop import Stage
from ..learning.mixture import N_ROWS, completed
from ..learning.settings import Settings
from ..learning.trained import Trained
from ..models import parts
from ..models.machine import Machine
from . import defaults, heuristics

_LEAST_DEVIATION = 0.01  # of a unit's mean over the rows
_TWO_VALUED = "binary", "spin"
_MOST_L1, _MOST_L2 = 25, 400  # times the number of rows; no search goes further


def with_revival(stage: Stage, learner: MachineLearner, data: Data) -> Stage:
    """Textbook optimisers and rules stay as published, and an overwhelming penalty has its way."""
    machine, settings = learner.machine, learner.settings
    rows, scale = data.effective_rows, defaults.weight_scale(machine)
    is_usual = settings.optimizer == "preconditioned" and settings.rule in ("pcd", "cd")
    is_mild = settings.l1 * rows <= _MOST_L1 * scale and settings.l2 * rows <= _MOST_L2 * scale**2
    is_two_valued = not machine.is_lateral and machine.layers[1].blocks[0].name in _TWO_VALUED
    if not (heuristics.active.revival and is_usual and is_mild and is_two_valued):
        return stage
    typical = data.typical(revival.N_ROWS, redraw=False)
    constrain = revival.Revival(machine, typical, learner.ascent.offsets, stage.n_updates)
    return replace(stage, constrain=constrain)


def is_due(machine: Machine, settings: Settings, data: Data) -> bool:
    """Tell whether units are idle for good. After a short run they may not have woken yet."""
    is_long = defaults.is_full_length(machine, settings, data.effective_rows)
    return heuristics.active.pruning and is_long and not any(settings.activations)


def _without_idle(machine: Machine, data: Data, seed: int) -> tuple[Machine, Tensor]:
    """Return the smaller machine, and a mask of the units that it keeps.

    Each unit that hardly varies is held at its mean, whose field then joins the visible biases.
    That replaces a convex term of log p(v) by its tangent, so no state far from the data gains.
    """
    rows = completed(machine, data.typical(N_ROWS), seed)[:, machine.span(0)]
    means = machine.mean(1, machine.field(0, rows.contiguous()))
    deviations = means.std(0, correction=0)
    is_idle = deviations < deviations.max().clamp(max=_LEAST_DEVIATION)
    kept = torch.cat([is_idle.new_ones(machine.n_visible), ~is_idle])
    if kept.all():
        return machine, kept
    visible_bias = machine.field_of_features(1, means.mean(0, keepdim=True) * is_idle)[0]
    return parts.machine_of(machine, kept, torch.cat([visible_bias, machine.biases[1]])), kept


def without_silenced_units(machine: Machine, data: Data, seed: int) -> Machine:
    """Spare the final run the units that L1 silenced in the trials, since they never wake."""
    return _without_idle(machine, data, seed)[0]


def without_idle_units(trained: Trained, data: Data) -> Trained:
    smaller, kept = _without_idle(trained.machine, data, trained.seed)
    if smaller is trained.machine:
        return trained
    unknown = smaller.bias.new_full((1, len(kept)), torch.nan)
    base = parts.mixture_of(trained.find_base(), kept, unknown)
    return Trained(smaller, trained.seed, base, trained.chains)
