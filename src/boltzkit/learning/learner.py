"""Train one machine by any rule."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..models.machine import Machine
from ..sampling import gibbs
from . import fused, labels, ranks
from .ascent import Ascent, Direction, prefixed
from .contrastive import Contrastive, Exact, Persistent
from .gaps import Filler
from .loop import Batch, Batches, DivergenceError, Measures
from .mixture import N_ROWS
from .pseudo_likelihood import PseudoLikelihood
from .reconstruction import Reconstruction
from .settings import RECONSTRUCTION_RULES, Settings

_FEWEST_ROWS_TO_JUDGE = 4  # one row may just be odd
_STEEPEST = 500  # no law that float32 can tell apart needs a larger weight
_MOST_EXCESS_SPREAD = 50  # the chains' mean square in a real column, over the data's


class Data(Protocol):
    """Training rows as visible states. `redraw` turns probabilities into bits at each use."""

    @property
    def n_rows(self) -> int: ...

    @property
    def evidence(self) -> float:
        """The number of rows, allowing for their weights."""

    @property
    def gaps_a_row(self) -> np.ndarray | None: ...

    def typical(self, most: int, redraw: bool = True) -> Tensor: ...

    def means(self) -> Tensor: ...

    def batches(self, size: int, redraw: bool = True) -> Batches: ...


class Splittable(Data, Protocol):
    def split(self, n_held_out: int) -> tuple[Data, Data]:
        """The kept rows and some held-out ones."""


class Rule(Protocol):
    """Complete states of the first layer in, an ascent direction out."""

    def direction(self, number: int, data: Tensor, batch: Batch) -> Direction: ...

    def measure(self, data: Tensor) -> Measures: ...

    def state(self) -> dict[str, Tensor]: ...


def _rule(machine: Machine, settings: Settings, data: Data, seed: int) -> Rule:
    if settings.rule == "pcd":
        return Persistent(machine, settings, data.typical(N_ROWS), seed)
    if settings.rule == "cd":
        return Contrastive(machine, settings)
    if settings.rule in RECONSTRUCTION_RULES:
        return Reconstruction(machine, settings)
    return Exact(machine) if settings.rule == "exact" else PseudoLikelihood(machine)


def _reconstruction_loss(machine: Machine, states: Tensor) -> float:
    """-log p(visible units | their field), with the hidden units at their means."""
    field = machine.reconstruction_field(states)
    visible = machine.units.before(machine.n_visible)
    field, precision = field[:, : visible.width], machine.precision[: visible.width]
    features = visible.features(states[:, : visible.size])
    loss = visible.log_normaliser(field, precision).sum(1) - visible.log_weight(
        features, field, precision
    )
    return float(loss.median())


class MachineLearner:
    def __init__(self, machine: Machine, settings: Settings, data: Data, seed: int) -> None:
        self.machine, self.settings = machine, settings
        self.filler = Filler(machine, data.gaps_a_row, data.n_rows)
        self.rule = _rule(machine, settings, data, seed)
        self.ascent = Ascent(machine, settings, seed)
        self.filler.typical = self.ascent.offsets
        self._fused = None
        if isinstance(self.rule, Persistent) and fused.suits(machine, settings):
            self._fused = fused.Fused(self.rule, self.ascent)
        self._states, self._earlier, self._next = torch.empty(0), 0, 0

    @property
    def chains(self) -> Tensor | None:
        """States of the first layer under the model, if the rule keeps any."""
        return self.rule.samples.clone() if isinstance(self.rule, Persistent) else None

    def start_chains_at(self, states: Tensor | None) -> None:
        if isinstance(self.rule, Persistent) and states is not None:
            chains = self.rule.chains
            starts = states[torch.arange(len(chains.states)) % len(states)]
            chains.states.copy_(gibbs.init(self.machine, starts, chains.counters).states)
            gibbs.burn_in(self.machine, chains, 1)

    def can_continue_with(self, settings: Settings) -> bool:
        """Whether only the budget, the rate and the penalties differ."""
        loose = {
            name: getattr(self.settings, name)
            for name in ("n_updates", "learning_rate", "l1", "l2", "bias_l2", "smoothing")
        }
        return replace(settings, **loose) == self.settings

    def continue_with(self, settings: Settings, filler: Filler) -> None:
        """Prepare for a new stage on other rows."""
        self.settings = self.ascent.settings = settings
        self.filler, self._earlier, filler.typical = filler, self._next, self.ascent.offsets

    @contextmanager
    def undoing_failure(self) -> Iterator[None]:
        before = {name: tensor.clone() for name, tensor in self.state().items()}
        try:
            yield
        except BaseException:
            for name, tensor in self.state().items():
                tensor.copy_(before[name])
            self.restored()
            raise

    def update(self, number: int, batch: Batch, rate: Tensor) -> None:
        number += self._earlier
        self._states, self._next = self.filler.fill(batch), number + 1
        if self._fused is not None:
            self._fused.update(self._states, rate)
            return
        if weight := self.settings.label_weight:
            guessed = labels.guess_labels(self.machine, self._states, batch.counters)
            direction = self.rule.direction(number, guessed, batch)
            labels.add_label_term(self.machine, direction, self._states, guessed, weight)
        else:
            direction = self.rule.direction(number, self._states, batch)
        self.ascent.apply(number, direction, rate)

    def measure(self) -> Measures:
        measures = self.rule.measure(self._states)
        if not any(self.settings.activations):
            measures["reconstruction_loss"] = _reconstruction_loss(self.machine, self._states)
        measures["weight_norm"] = float(self.machine.weights.norm())
        values = torch.tensor(list(measures.values()), device=self.machine.device)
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
        steepest = float(self.machine.weights.abs().max())
        strayed = steepest > _STEEPEST or measures.get("excess_spread", 0) > _MOST_EXCESS_SPREAD
        if not math.isfinite(sum(measures.values())) or is_lost or strayed:
            raise DivergenceError(
                f"Training diverged at learning_rate={self.settings.learning_rate:g}: the weights "
                "ran away. Lower learning_rate, or leave it unset."
            )

    def state(self) -> dict[str, Tensor]:
        own = prefixed("rule", self.rule.state()) | {"kept": self.filler.kept}
        return own | prefixed("ascent", self.ascent.state())

    def restored(self) -> None:
        self.machine.weights_changed()
