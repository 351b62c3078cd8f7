"""Apply a rule's direction to a machine: centring, penalties and the optimiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..kernels import random
from ..kernels.graphs import Graphs
from ..kernels.products import add_transpose
from ..models.machine import Machine
from . import ranks
from .optimizers import Optimizer, Rate
from .preconditioner import UPDATES_A_REFRESH, Damping
from .real_units import RealUnits
from .rule import Direction
from .settings import Settings

OFFSET_RATE = 0.05


def prefixed(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


def _norm(matrix: Tensor) -> Tensor:
    flat = matrix.view(-1)
    return torch.dot(flat, flat).sqrt()


class Ascent:
    """Steps are taken about the features' running means (Melchior, Fischer and Wiskott 2016)."""

    def __init__(self, machine: Machine, settings: Settings, seed: int) -> None:
        self.machine, self.settings = machine, settings
        self.offsets = machine.units.mean(machine.bias, machine.precision).clone()
        self.left, self.right = machine.columns(0), machine.columns(machine.opposite(0))
        self.real = None if machine.layers[0].is_discrete else RealUnits(machine, self.offsets)
        visible = machine.visible
        self.lowest, self.highest = (
            x.to(machine.device) for x in visible.mean_range(settings.smoothing)
        )
        likes = {"weights": machine.weights, "bias": machine.bias}
        if self.real is not None:
            likes["stretch"] = machine.bias[self.real.rows]
        self.optimizers = {
            name: Optimizer(like, settings.optimizer, settings.momentum)
            for name, like in likes.items()
        }
        self.graphs = Graphs(machine.device)
        self.dampings = [
            Damping(layer.width, random.derive(seed, "damping", side), machine.device)
            for side, layer in enumerate(machine.layers)
            if settings.optimizer == "preconditioned"
        ]

    def state(self) -> dict[str, Tensor]:
        machine = self.machine
        state = {"weights": machine.weights, "bias": machine.bias, "precision": machine.precision}
        for name, optimizer in self.optimizers.items():
            state |= prefixed(name, optimizer.state())
        for side, damping in enumerate(self.dampings):
            state |= prefixed(f"damping{side}", damping.state())
        return state | {"offsets": self.offsets}

    def apply(self, number: int, direction: Direction, rate: float) -> None:
        weights, bias, means, activity, squares = direction
        ranks.average(weights, bias, means, *([] if squares is None else [squares]))
        if self.dampings and number % UPDATES_A_REFRESH == 0:
            self._observe(activity)
        if self.real is not None and self.real.are_coupled:  # Their decompositions use the host.
            self._step(weights, bias, means, squares, rate)
        else:
            self.graphs.run(self._step, weights, bias, means, squares, rate)
        self.machine.weights_changed()

    def _step(
        self, weights: Tensor, bias: Tensor, means: Tensor, squares: Tensor | None, rate: Rate
    ) -> None:
        real, stretch = self.real, None
        self.offsets.lerp_(means, OFFSET_RATE)
        if real is not None and squares is not None:
            stretch = real.stretch_direction(weights, bias, squares)
        self._centre_and_penalise(weights, bias)
        if self.settings.smoothing:  # Else the bias of a state that no row has falls for ever.
            seen = self.offsets[: len(self.lowest)]
            bias[: len(seen)] += seen.clamp(self.lowest, self.highest) - seen

        self._rescale(weights, bias)
        weight_step, size = self._weight_step(weights, rate)
        bias_step = self.optimizers["bias"].step(bias) * rate
        if real is not None:
            real.temper(weight_step, size, bias_step)
            self._rescale(weight_step, bias_step)
        self._move(weight_step, size, bias_step)

        if real is not None:
            if stretch is not None:
                real.stretch(self.optimizers["stretch"].step(stretch) * rate)
            real.keep_normalisable()

    def _centre_and_penalise(self, weights: Tensor, bias: Tensor) -> None:
        settings, offsets, left, right = self.settings, self.offsets, self.left, self.right
        if settings.bias_l2:
            bias.add_(self.machine.bias, alpha=-settings.bias_l2)
        if settings.centered:
            columns, rows = [offsets[left], bias[left]], [bias[right], offsets[right]]
            weights.addmm_(torch.stack(columns, 1), torch.stack(rows), alpha=-1)
        # The penalties act on a real unit's weights as measured in its own deviations.
        scale = None if self.real is None else self.real.scale[:, None]
        if settings.l2:
            own = self.machine.weights
            weights.add_(own if scale is None else own / scale.square(), alpha=-settings.l2)
        if settings.l1:
            signs = self.machine.weights.sign()
            weights.add_(signs if scale is None else signs / scale, alpha=-settings.l1)

    def _observe(self, activity: Callable[[int], Tensor]) -> None:
        for side, damping in enumerate(self.dampings):
            centred = activity(side) - self.offsets[self.machine.columns(side)]
            damping.observe(centred if side or self.real is None else centred * self.real.scale)

    def _rescale(self, weights: Tensor, bias: Tensor) -> None:
        """Into and out of coordinates in which real units have unit variance, and the mask."""
        if self.real is not None:
            scale = self.real.scale
            weights *= scale[:, None]
            bias[self.left] *= scale
        if self.machine.mask is not None:
            weights *= self.machine.mask

    def _weight_step(self, direction: Tensor, rate: Rate) -> tuple[Tensor, Tensor]:
        """A matrix and a factor, whose product is the step."""
        step = self.optimizers["weights"].step(direction)
        if self.dampings:  # The damped direction, at the length of the scaled step.
            length, step = _norm(step), direction
            self.dampings[0].apply(step, 0)
            self.dampings[-1].apply(step, 1)
            if self.machine.mask is not None:
                step *= self.machine.mask
            rate = rate * length / (_norm(step) + 1e-20)
        size = rate if isinstance(rate, Tensor) else step.new_full((), rate)
        if self.machine.is_lateral:  # Rounding must not make the couplings asymmetric.
            return add_transpose(step), size / 2
        return step, size

    def _move(self, weight_step: Tensor, size: Tensor, bias_step: Tensor) -> None:
        machine, offsets = self.machine, self.offsets
        if self.settings.centered:  # The biases absorb what the step does at the offsets.
            bias_step[self.left].addcmul_(weight_step @ offsets[self.right], size, value=-1)
            if not machine.is_lateral:
                bias_step[self.right].addcmul_(offsets[self.left] @ weight_step, size, value=-1)
        machine.weights.addcmul_(weight_step, size)
        machine.bias += bias_step
