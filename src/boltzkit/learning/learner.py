"""Train one machine by any rule."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from operator import attrgetter
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from ..backends.devices import check_room
from ..backends.graphs import Graphs
from ..couplings import Sparse
from ..models.machine import Machine
from ..models.shapes import BYTES_A_WEIGHT, fix_gauge
from ..sampling import gibbs
from ..sampling.tempering import N_RUNGS
from . import fused, ranks
from .gaps import Filler
from .loop import UPDATES_A_MEASURE, Batch, Batches, DivergenceError, Measures, Stage, prefixed
from .mixture import effort_for
from .newton import Newton, Whole
from .rules import labels
from .rules.contrastive import Contrastive, Exact, Persistent
from .rules.protocol import Direction, Rule
from .rules.pseudo_likelihood import PseudoLikelihood
from .rules.reconstruction import Reconstruction
from .settings import RECONSTRUCTION_RULES, Settings
from .steps.ascent import Ascent
from .steps.edges import EdgeAscent
from .steps.site_pairs import SitePairAscent

_BYTES_A_CELL = 12  # a state, its field and its mean
_FEWEST_ROWS_TO_JUDGE = 4  # one row may just be odd
_STEEPEST = 500  # no law that float32 can tell apart needs a larger weight
_MOST_EXCESS_SPREAD = 50  # the chains' mean square in a real column, over the data's
_LOOSE = "n_updates", "learning_rate", "l1", "l2", "bias_l2", "smoothing"
_STRUCTURE = attrgetter(*(field.name for field in fields(Settings) if field.name not in _LOOSE))


class Data(Protocol):
    """Training rows as visible states. `redraw` turns probabilities into bits at each use."""

    @property
    def n_rows(self) -> int: ...

    @property
    def effective_rows(self) -> float:
        """Return the number of rows, allowing for their weights."""

    @property
    def gaps_a_row(self) -> np.ndarray | None: ...

    def typical(self, most: int, redraw: bool = True) -> Tensor: ...

    def means(self) -> Tensor: ...

    def batches(self, size: int, redraw: bool = True) -> Batches: ...


class Splittable(Data, Protocol):
    def split(self, n_held_out: int) -> tuple[Data, Data]:
        """Return the kept rows and some held-out ones."""


def _rule(machine: Machine, settings: Settings, data: Data, seed: int) -> Rule:
    if settings.rule == "pcd":
        return Persistent(machine, settings, data.typical(effort_for(settings).n_rows), seed)
    if settings.rule == "cd":
        return Contrastive(machine, settings)
    if settings.rule in RECONSTRUCTION_RULES:
        return Reconstruction(machine, settings)
    return Exact(machine) if settings.rule == "exact" else PseudoLikelihood(machine)


def _ascent(machine: Machine, settings: Settings, seed: int) -> Ascent:
    if isinstance(machine.coupling, Sparse):
        return EdgeAscent(machine, settings, seed)
    return (SitePairAscent if settings.l2_by_pair else Ascent)(machine, settings, seed)


def _check_room(machine: Machine, settings: Settings) -> None:
    check_room("Training", BYTES_A_WEIGHT * machine.weights.numel(), machine.device)
    rungs = N_RUNGS if settings.sampler == "tempering" else 1
    n_rows = settings.batch_size + (settings.n_chains * rungs if settings.rule == "pcd" else 0)
    n_bytes = _BYTES_A_CELL * machine.units.width * n_rows / ranks.count()
    check_room(f"An update of {n_rows:,} rows and chains", n_bytes, machine.device)


def _reconstruction_loss(machine: Machine, states: Tensor) -> float:
    """Return -log p(visible units | their field), with the hidden units at their means."""
    visible = states.clone()
    visible[:, machine.n_visible :] = torch.nan
    field = machine.reconstruction_field(states)
    return -float(machine.log_probability(0, visible, field).median())


class MachineLearner:
    def __init__(self, machine: Machine, settings: Settings, data: Data, seed: int) -> None:
        self.machine, self.settings = machine, settings
        _check_room(machine, settings)
        self.rule = _rule(machine, settings, data, seed)
        self.ascent = _ascent(machine, settings, seed)
        self.filler = Filler(machine, data.gaps_a_row, data.n_rows, self.ascent.offsets)
        self._fused, self._graphs = None, Graphs(machine.device, machine.coupling.mark_changed)
        if isinstance(self.rule, Persistent) and fused.suits(machine, settings):
            self._fused = fused.Fused(self.rule, self.ascent)
        self._newton = None
        if settings.optimizer == "newton":
            self._newton = Newton(machine, settings, cast(Whole, data))
        self._states, self._earlier, self._next = torch.empty(0), 0, 0
        self._measures_losses = True

    @property
    def chains(self) -> Tensor | None:
        """States of the first layer under the model, if the rule keeps any."""
        return self.rule.samples.clone() if isinstance(self.rule, Persistent) else None

    def snapshot(self) -> Machine:
        machine = self.machine.copy()
        fix_gauge(machine)
        return machine

    def stage(self, name: str, data: Data) -> Stage:
        settings = self.settings
        batches = data.batches(settings.batch_size, settings.rule not in RECONSTRUCTION_RULES)
        stage = Stage(name, self, batches, settings.n_updates, settings.learning_rate)
        if (newton := self._newton) is None:
            return replace(stage, decay_power=settings.decay_power, hold=settings.hold)
        stage = replace(stage, updates_a_measure=1, most_measures=settings.n_updates + 1)
        return replace(stage, should_stop=lambda: newton.is_converged)

    def start_chains_at(self, states: Tensor | None) -> None:
        if isinstance(self.rule, Persistent) and states is not None:
            chains = self.rule.chains
            starts = states[torch.arange(len(chains.states)) % len(states)]
            chains.states.copy_(gibbs.init(self.machine, starts, chains.counters).states)
            gibbs.burn_in(self.machine, chains, 1)

    def can_continue_with(self, settings: Settings) -> bool:
        """Whether only the budget, the rate and the penalties differ."""
        return _STRUCTURE(settings) == _STRUCTURE(self.settings)

    def continue_with(self, settings: Settings, data: Data) -> None:
        """Prepare for a new stage on other rows."""
        self.settings = self.ascent.settings = settings
        self.ascent.restored()
        self.filler = Filler(self.machine, data.gaps_a_row, data.n_rows, self.ascent.offsets)
        self._earlier = self._next
        # Measuring costs as much as an update. Only real units can run away within a few.
        before, after = (self._next + n for n in (-1, settings.n_updates - 1))
        is_due = before // UPDATES_A_MEASURE != after // UPDATES_A_MEASURE
        self._measures_losses = is_due or not self.machine.units.is_discrete

    @contextmanager
    def undoing_failure(self) -> Iterator[None]:
        pairs = [(tensor, tensor.clone()) for tensor in self.state().values()]
        try:
            yield
        except BaseException:
            for tensor, before in pairs:
                tensor.copy_(before)
            self.restored()
            raise

    def _guess(self, states: Tensor, counters: Tensor) -> Tensor:
        return labels.guess_labels(self.machine, states, counters)

    def _direction(self, seen: Tensor, labelled: Tensor | None, counters: Tensor) -> Direction:
        direction = self.rule.direction(seen, counters)
        if labelled is not None:
            weight = self.settings.label_weight
            labels.add_label_term(self.machine, direction, labelled, seen, weight)
        return direction

    def update(self, number: int, batch: Batch, rate: float) -> None:
        number += self._earlier
        self._states, self._next = self.filler.fill(batch), number + 1
        if self._newton is not None:
            self._newton.update()
            return
        if self._fused is not None:
            self._fused.update(self._states, rate)
            if self.settings.smoothing:
                self.machine.bias.add_(self.ascent.smoothing(), alpha=rate)
            return
        seen, labelled = self._states, None
        if self.settings.label_weight:
            seen, labelled = self._graphs.run(self._guess, seen, batch.counters), seen
        self.rule.prepare(number, seen)
        direction = self._graphs.run(self._direction, seen, labelled, batch.counters)
        self.ascent.apply(number, direction, rate)

    def measure(self) -> Measures:
        measures = self.rule.measure(self._states) if self._measures_losses else {}
        if self._measures_losses and not any(self.settings.activations):
            measures["reconstruction_loss"] = _reconstruction_loss(self.machine, self._states)
        measures["weight_norm"] = float(self.machine.weights.norm())
        if ranks.count() > 1:
            values = self.machine.bias.new_tensor(list(measures.values()))
            ranks.average(values)
            measures = dict(zip(measures, values.tolist(), strict=True))
        self._check(measures)
        return measures

    def _check(self, measures: Measures) -> None:
        # Knowing nothing costs a few nats a unit. Far more means that the model is confidently
        # wrong about the data, or that its chains sit in a mode that the data never visits.
        too_much = 50 + 10 * self.machine.n_visible
        losses = [abs(measures.get(name, 0)) for name in ("reconstruction_loss", "free_energy_gap")]
        is_lost = max(losses) > too_much and len(self._states) >= _FEWEST_ROWS_TO_JUDGE
        weights = self.machine.weights  # A graph may have no edges.
        steepest = max(map(abs, map(float, weights.aminmax()))) if weights.numel() else 0
        strayed = steepest > _STEEPEST or measures.get("excess_spread", 0) > _MOST_EXCESS_SPREAD
        if not math.isfinite(sum(measures.values())) or is_lost or strayed:
            raise DivergenceError.at(self.settings.learning_rate)

    def state(self) -> dict[str, Tensor]:
        own = prefixed("rule", self.rule.state()) | {"kept": self.filler.kept}
        return own | prefixed("ascent", self.ascent.state())

    def restored(self) -> None:
        self.ascent.restored()
        if self._newton is not None:
            self._newton.look_ahead()
