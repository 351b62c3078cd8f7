"""Textbook PCD of a binary RBM, through the one fused driver."""

import numpy as np
from torch import Tensor

from ..backends.cpu.driver import Driver
from ..models.machine import Machine
from ..units import Binary
from . import ranks
from .rules.contrastive import Persistent
from .settings import Settings
from .steps.ascent import OFFSET_RATE, Ascent

_MOST_SWEEPS = 2  # with more, sweeps that follow only the flips are faster
_MOST_CHAINS = 512


def suits(machine: Machine, settings: Settings) -> bool:
    plain = (settings.rule, settings.sampler, settings.optimizer) == ("pcd", "gibbs", "sgd")
    extras = settings.momentum or settings.label_weight or machine.coupling.mask is not None
    binary = not machine.is_lateral and all(type(x) is Binary for x in machine.units.blocks)
    small = settings.n_sweeps <= _MOST_SWEEPS and settings.n_chains <= _MOST_CHAINS
    return (
        plain and binary and small and not extras and machine.has_cpu_kernels and ranks.count() == 1
    )


class Fused:
    """It does what `rule.direction` and `ascent.apply` do, on their tensors."""

    def __init__(self, rule: Persistent, ascent: Ascent) -> None:
        self.rule, self.ascent = rule, ascent
        self._driver: Driver | None = None

    def __reduce__(self) -> tuple[type, tuple[Persistent, Ascent]]:
        """A copied driver would write to arrays that no longer share the tensors' memory."""
        return Fused, (self.rule, self.ascent)

    def update(self, data: Tensor, rate: float) -> None:
        machine, settings, rows = self.ascent.machine, self.ascent.settings, data.numpy()
        if self._driver is None or self._driver.n_data != len(rows):
            chains = self.rule.chains
            self._driver = Driver(
                machine.weights.numpy(), machine.bias.numpy(), self.ascent.offsets.numpy(),
                chains.states.numpy(), chains.counters.numpy(), len(rows),
            )  # fmt: skip
        self._driver.update(
            np.ascontiguousarray(rows), settings.n_sweeps,
            rate, settings.l1, settings.l2, OFFSET_RATE, bool(settings.centered),
        )  # fmt: skip
        machine.coupling.mark_changed()
