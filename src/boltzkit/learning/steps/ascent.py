"""Apply a rule's direction to a machine: centring, penalties and the optimiser."""

from collections.abc import Callable

import torch
from torch import Tensor, inf

from ...backends import random
from ...backends.choice import uses_cpu_kernels
from ...backends.cpu.ascent import Centring, Move, update
from ...backends.graphs import Graphs
from ...models.machine import Machine
from .. import ranks
from ..loop import prefixed
from ..rules.protocol import Direction, learned_blocks
from ..settings import Settings
from .optimizers import Optimizer, Rate
from .preconditioner import UPDATES_A_REFRESH, Damping
from .real_pairs import RealPairs
from .real_units import RealUnits

OFFSET_RATE = 0.05


def _norm(matrix: Tensor) -> Tensor:
    flat = matrix.view(-1)
    return torch.dot(flat, flat).sqrt_()


def _first_scale(machine: Machine) -> Tensor | None:
    """Return a factor for each column of the first layer, unless one rate suits all its units.

    A real unit is measured in its own deviations, and a spin among other units as a bit is.
    """
    first, scale = machine.layers[0], torch.ones_like(machine.biases[0])
    spins = [columns for block, _, columns in first.spans if block.name == "spin"]
    is_mixed = spins and not (first.is_spins or machine.is_lateral)
    for columns in spins if is_mixed else ():
        scale[columns] = 0.5
    return scale if is_mixed or first.quadratic is not None else None


class Ascent:
    """Takes steps about the running means m and n of the two layers' features.

    With directions G for the weights, and g and h for the biases, the centred and penalised
    direction is G - m h' - g n' - l2 W - l1 sign(W) (Melchior, Fischer and Wiskott 2016).
    """

    IS_DAMPED = True

    def __init__(self, machine: Machine, settings: Settings, seed: int) -> None:
        self.machine, self.settings = machine, settings
        self.offsets = machine.units.mean(machine.bias).clone()
        self.left, self.right = machine.columns(0), machine.columns(machine.opposite(0))
        first, second = machine.layers[0].quadratic, machine.layers[-1].quadratic
        self.real = first and RealUnits(machine, first, self.offsets)
        self.pairs = first and second and RealPairs(machine, first, second, self.offsets)
        self._scale = _first_scale(machine)
        # Real units are stretched with their weights. Any other parameter takes a plain step.
        self._own = [
            ("stretch" if span is first else f"units{number}.{name}", span.block, tensor)
            for number, (_, span) in enumerate(learned_blocks(machine))
            for name, tensor in span.block.parameters.items()
        ]
        self.lowest, self.highest = (torch.full_like(self.offsets, x) for x in (-inf, inf))
        seen = slice(machine.visible.width)
        self.lowest[seen], self.highest[seen] = machine.visible.mean_range(settings.smoothing)
        likes = {"weights": machine.weights, "bias": machine.bias}
        likes |= {name: tensor for name, _, tensor in self._own}
        method = settings.optimizer, settings.momentum
        self.optimizers = {name: Optimizer(like, *method) for name, like in likes.items()}
        self._graphs = Graphs(machine.device)
        self.dampings = [
            Damping(layer.width, random.derive(seed, "damping", side), machine.device)
            for side, layer in enumerate(machine.layers)
            if settings.optimizer == "preconditioned" and self.IS_DAMPED
        ]

    def state(self) -> dict[str, Tensor]:
        machine = self.machine
        state = {"weights": machine.weights, "bias": machine.bias}
        state |= {"precision" if x == "stretch" else x: tensor for x, _, tensor in self._own}
        for name, optimizer in self.optimizers.items():
            state |= prefixed(name, optimizer.state())
        for side, damping in enumerate(self.dampings):
            state |= prefixed(f"damping{side}", damping.state())
        if self.pairs is not None:
            state |= prefixed("pairs", self.pairs.state())
        return state | {"offsets": self.offsets}

    def restored(self) -> None:
        """Call when the machine or the settings have changed since the last update."""
        self._graphs.clear()
        if self.pairs is not None:
            self.pairs.restored()

    def apply(self, number: int, direction: Direction, rate: float) -> None:
        weights, bias, means, activity, units = direction
        ranks.average(weights, bias, means, *units)
        if self.dampings and number % UPDATES_A_REFRESH == 0:
            self._observe(activity)
        if self.pairs is not None:
            self.pairs.prepare(number)
        slack = self._graphs.run(self._step, weights, bias, means, rate, *units)
        if self.pairs is not None and slack is not None:
            self.pairs.keep_normalisable(slack)
        self.machine.coupling.mark_changed()

    def _step(
        self, weights: Tensor, bias: Tensor, means: Tensor, rate: Rate, *units: Tensor
    ) -> Tensor | None:
        """Centre and penalise the directions, precondition them, limit the step, and take it."""
        self.offsets.lerp_(means, OFFSET_RATE)
        own = {name: x for (name, _, _), x in zip(self._own, units, strict=False)}
        if self.real is not None and "stretch" in own:
            own["stretch"] = self.real.stretch_direction(weights, bias, own["stretch"])
        scale = self._current_scale()
        # Plain SGD does nothing more to the weights' direction, so one pass also moves along it.
        is_plain = self.settings.optimizer == "sgd" and not self.settings.momentum and scale is None
        moves_at_once = is_plain and uses_cpu_kernels(weights)

        self._centre_and_penalise(weights, bias, scale, rate if moves_at_once else None)
        bias_step = self._precondition_bias(bias, scale, rate)
        weight_step, size = self._precondition_weights(weights, rate)
        self._limit(weight_step, size, bias_step, scale)
        if self.settings.fit_bias:
            self.machine.bias += bias_step
        if not moves_at_once:
            self._move(weight_step, size)
        self._move_units(own, rate)
        return None if self.pairs is None else self.pairs.slack()

    def smoothing(self) -> Tensor:
        """Return what the biases' direction gains if no visible state counts as very rare.

        Without it, the bias of a state that no row has would fall for ever.
        """
        return self.offsets.clamp(self.lowest, self.highest).sub_(self.offsets)

    def _current_scale(self) -> Tensor | None:
        if self.real is not None and self._scale is not None:
            torch.sqrt(self.real.precision, out=self._scale[self.real.rows])
        return self._scale

    @property
    def _centres(self) -> Tensor:
        is_centred = self.settings.centered and self.settings.fit_bias  # Centring moves the biases.
        return self.offsets if is_centred else torch.zeros_like(self.offsets)

    def _mask(self, matrix: Tensor) -> None:
        if self.machine.coupling.mask is not None:
            matrix *= self.machine.coupling.mask

    def _by_kernel(self, step: Tensor, centring: Centring | None, size: Rate | None) -> None:
        move = None if size is None else Move(float(size), self.machine.bias.numpy())
        arrays = step.numpy(), self.machine.weights.numpy(), self._centres.numpy()
        update(*arrays, centring, move)

    def _centre_and_penalise(
        self, direction: Tensor, bias: Tensor, scale: Tensor | None, size: Rate | None
    ) -> None:
        weights, l1, l2 = self.machine.weights, self.settings.l1, self.settings.l2
        if self.settings.bias_l2:
            bias.add_(self.machine.bias, alpha=-self.settings.bias_l2)
        if uses_cpu_kernels(weights):
            mask = self.machine.coupling.mask
            optional = [None if x is None else x.numpy() for x in (mask, scale)]
            self._by_kernel(direction, Centring(bias.numpy(), l1, l2, *optional), size)
            return
        centres = self._centres
        columns = [centres[self.left], bias[self.left]]
        rows = [bias[self.right], centres[self.right]]
        direction.addmm_(torch.stack(columns, 1), torch.stack(rows), alpha=-1)
        if scale is not None:
            direction *= scale[:, None]
            weights = weights / scale[:, None]
        if l2:
            direction.add_(weights, alpha=-l2)
        if l1:
            direction.add_(weights.sign(), alpha=-l1)
        self._mask(direction)

    def _observe(self, activity: Callable[[int], Tensor]) -> None:
        scale = self._current_scale()
        for side, damping in enumerate(self.dampings):
            centred = activity(side)
            if self.settings.fit_bias:
                centred = centred - self.offsets[self.machine.columns(side)]
            if self.machine.layers[side].is_spins and not self.machine.is_lateral:
                centred = centred / 2  # as bits
            damping.observe(centred if side or scale is None else centred * scale)

    def _precondition_bias(self, direction: Tensor, scale: Tensor | None, rate: Rate) -> Tensor:
        if self.settings.smoothing:
            direction += self.smoothing()
        if scale is not None:
            direction[self.left].mul_(scale)
        return self.optimizers["bias"].step(direction).mul_(rate)

    def _precondition_weights(self, direction: Tensor, rate: Rate) -> tuple[Tensor, Rate]:
        """Return a matrix and a factor, whose product is the step."""
        step = self.optimizers["weights"].step(direction)
        if not self.dampings:
            return step, rate
        length = _norm(step)  # The damped direction is taken at the length of the scaled step.
        self.dampings[0].apply(direction, 0)
        self.dampings[-1].apply(direction, 1)
        self._mask(direction)
        return direction, length.mul_(rate).div_(_norm(direction).add_(1e-20))

    def _limit(self, weights: Tensor, size: Rate, bias: Tensor, scale: Tensor | None) -> None:
        """Shorten the steps where Z is nearly infinite, and return them to the units' own scale."""
        if self.pairs is not None:
            self.pairs.temper(weights, size, bias)
        if scale is not None:
            weights *= scale[:, None]
            bias[self.left].mul_(scale)
            self._mask(weights)

    def _move_units(self, directions: dict[str, Tensor], rate: Rate) -> None:
        for name, block, tensor in self._own if directions else ():
            step = self.optimizers[name].step(directions[name]).mul_(rate)
            if self.real is not None and name == "stretch":
                self.real.stretch(step)
            else:
                tensor += step
                block.constrain()

    def _move(self, step: Tensor, size: Rate) -> None:
        """Move the weights. The biases absorb what the step does at the centres."""
        if uses_cpu_kernels(step):
            self._by_kernel(step, None, size)
            return
        machine, centres = self.machine, self._centres
        step *= size
        machine.weights.add_(step)
        machine.biases[0].addmv_(step, centres[self.right], alpha=-1)
        if not machine.is_lateral:
            machine.biases[1].addmv_(step.T, centres[self.left], alpha=-1)
