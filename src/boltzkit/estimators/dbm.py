"""The deep Boltzmann machine."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ..data.source import Source
from ..kernels import random
from ..learning import deep_start, defaults, tuning
from ..learning.loop import DivergenceError
from ..learning.penalties import Search, is_worth_searching
from ..learning.settings import LIKELIHOOD_RULES, RECONSTRUCTION_RULES
from ..models import shapes
from ..models.machine import Machine, States
from ..sampling import mean_field
from ..units import Layer
from . import hidden as hidden_layers
from . import parameters
from .isolation import isolated
from .run import Run
from .undirected import Undirected


@dataclass(eq=False, repr=False)
class DBM(Undirected):
    """A deep Boltzmann machine: undirected layers, each coupled to its neighbours.

    Args:
        hidden_sizes: The sizes of two or more hidden layers, from the bottom up.
        hidden: "auto" (binary), "binary" or "spin".
        pretrain: Start from a briefly trained stack of RBMs. Without that, the upper layers stay
            nearly idle, though the likelihood bound can be a little higher.
        rule: The pre-training rule, or one a layer. Joint training then uses persistent chains,
            unless the rule is "exact". Without pre-training, it is the joint rule.

    The training parameters, which all models share, are in docs/api.md.
    """

    hidden_sizes: Sequence[int] = (256, 128)
    _: KW_ONLY
    hidden: str = "auto"
    pretrain: bool = True
    rule: str | Sequence[str] = "pcd"

    _ROOM: ClassVar[float] = 4  # for the fields, means and clamps of mean-field inference

    def _hidden_layers(self) -> list[Layer]:
        kind = parameters.one_of("hidden", self.hidden, ("auto", "binary", "spin"))
        return [hidden_layers.layer(size, kind) for size in parameters.sizes(self.hidden_sizes, 2)]

    def _rules(self) -> list[str]:
        options = (
            LIKELIHOOD_RULES + RECONSTRUCTION_RULES if self.pretrain else ("pcd", "cd", "exact")
        )
        return parameters.for_each_layer("rule", self.rule, options, len(self._hidden_layers()))

    def _choices(self) -> dict[str, Any]:
        parameters.one_of("pretrain", self.pretrain, (True, False))
        rules = self._rules()
        return self._chosen("pcd" if self.pretrain and set(rules) != {"exact"} else rules[0])

    def _untrained(self, start: shapes.Start) -> Machine:
        assert not isinstance(start, shapes.Given)
        return shapes.deep(
            self._schema.layer, self._hidden_layers(), start, random.derive(self._seed, "weights")
        )

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        start, chosen, seed = self._untrained(source.means), self._choices(), self._seed
        joint = defaults.settings(start, source.evidence, chosen)
        if is_worth_searching(start, chosen, source):
            # Before pre-training, which would learn the held-out rows too.
            with suppress(DivergenceError):  # The fit itself recovers from that, or reports it.
                l2 = Search("Training", start, joint, source, run, seed).least_l2()
                chosen |= {"l2": l2} if l2 > 2 * joint.l2 else {}
        if self.pretrain:
            each = [chosen | {"rule": rule} for rule in self._rules()]
            deep_start.pretrain(start, self._hidden_layers(), joint, each, source, run, seed)
        self._trained, self.settings_ = tuning.fit_machine(
            "Training", start.copy, chosen, source, run, seed
        )

    def _places(self) -> list[slice]:
        """Each layer's columns within its side. Hidden layers are one block each."""
        machine = self._machine
        hidden = machine.layers[1].blocks, machine.layers[0].split(machine.n_visible)[1].blocks
        sizes = [hidden[i % 2][i // 2].size for i in range(len(hidden[0]) + len(hidden[1]))]
        return shapes.deep_columns([self._schema.layer.width, *sizes])

    def _blocks(self) -> list[Tensor]:
        places, weights = self._places(), self._machine.weights
        return [shapes.deep_block(weights, places, i) for i in range(len(places) - 1)]

    @property
    @isolated
    def weights_(self) -> list[np.ndarray]:
        """For each pair of neighbouring layers, lower by upper."""
        first, *rest = self._blocks()
        return [self._public(first), *(block.cpu().numpy().copy() for block in rest)]

    @property
    def hidden_sizes_(self) -> list[int]:
        return [block.shape[1] for block in self._blocks()]

    @property
    @isolated
    def biases_(self) -> list[np.ndarray]:
        """For each layer, from the visible one up."""
        machine = self._machine
        first, *rest = (machine.biases[i % 2][place] for i, place in enumerate(self._places()))
        return [self._public(first), *(bias.cpu().numpy().copy() for bias in rest)]

    @property
    def _top(self) -> tuple[int, int]:
        """The side of the top layer, on which it comes last, and its size."""
        machine = self._machine
        side = int(
            len(machine.layers[1].blocks)
            > len(machine.layers[0].blocks) - len(machine.visible.blocks)
        )
        return side, machine.layers[side].blocks[-1].size

    @property
    def _n_features_out(self) -> int:
        return self._top[1]

    def _hidden_means(self, states: States) -> Tensor:
        (side, size), start = self._top, self._trained.find_base().mean
        return mean_field.infer(self._machine, states, start).means[side][:, -size:]

    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        machine, (side, size) = self._machine, self._top
        clamps = [hidden.new_full((len(hidden), x.size), torch.nan) for x in machine.layers]
        clamps[side][:, -size:] = hidden
        start, other = self._trained.find_base().mean, clamps[1] if side else None
        means = mean_field.infer(machine, clamps[0], start, other=other).means[0]
        return means, machine.precision
