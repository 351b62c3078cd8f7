"""Independent samples on a sparse graph, from chains that run until their start is forgotten.

This needs no map of the modes, so it also serves graphs that are too large for one.
"""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from ..backends import random
from ..couplings import Sparse
from ..models import graphs, parts
from ..models.machine import Machine, pad_missing
from . import gibbs
from .clusters import Clusters, satisfying_state
from .gibbs import Chains
from .independent import Draw, EquilibriumWarning

_MOST_ENUMERATED = 16  # units, which are sampled exactly
_SWEEPS_A_ROUND = 40  # A round costs about as much as this many plain sweeps.
_FLIPS_A_ROUND = 3
_PILOT_CELLS, _PILOT_CHAINS = 2**19, (16, 256)  # for each start
_SURE, _PATIENCE, _MARGIN = 2.5, 2, 2  # standard errors; and two factors on a number of rounds
_CHEAP_ROUNDS, _CHEAP_CELLS = 50, 2**21  # A small graph may take these, whatever was asked.
_N_TEMPERATURES = 64


class _Dynamics:
    def __init__(self, machine: Machine) -> None:
        assert isinstance(machine.coupling, Sparse)
        self.machine, self.clusters = machine, Clusters(machine)
        is_up = satisfying_state(machine.coupling)
        self.is_frustrated = is_up is None
        shape = (machine.units.size,)
        self.is_up = torch.ones(shape, dtype=torch.bool) if is_up is None else torch.tensor(is_up)

    def ordered(self, counters: Tensor, is_reversed: bool = False) -> Chains:
        state = self.machine.units.nth_state((self.is_up ^ is_reversed).to(self.machine.bias))
        return Chains(state.repeat(len(counters), 1), counters)

    def disordered(self, counters: Tensor) -> Chains:
        return gibbs.init(self.machine, self.machine.bias.new_empty(len(counters), 0), counters)

    def run(self, chains: Chains, n_rounds: int) -> None:
        for _ in range(n_rounds):
            for _ in range(1 if self.is_frustrated else _FLIPS_A_ROUND):
                self.clusters.flip(chains)
            gibbs.run(self.machine, chains, _SWEEPS_A_ROUND if self.is_frustrated else 2)

    def observe(self, chains: Chains) -> Tensor:
        """Return each chain's energy, its overlap with the ordered state, and that one's size."""
        spins = (chains.states > 0) == self.is_up.to(chains.states.device)
        overlaps = 2 * spins.sum(1).double() - spins.shape[1]
        return torch.stack([self.machine.log_joint(chains.states), overlaps, overlaps.abs()], 1)


def _agree(one: Tensor, other: Tensor) -> bool:
    noise = ((one.var(0) + other.var(0)) / len(one)).sqrt()
    rounding = 1e-6 * one.abs().mean(0)
    return bool(((one.mean(0) - other.mean(0)).abs() <= _SURE * noise + rounding).all())


def _rounds_to_forget(dynamics: _Dynamics, most: int, seed: int) -> int | None:
    """Return when chains from disorder and from both ordered states look alike, if they do."""
    machine = dynamics.machine
    each = min(max(_PILOT_CELLS // machine.units.size, _PILOT_CHAINS[0]), _PILOT_CHAINS[1])
    a, b, c = random.streams(random.derive(seed, "pilot"), 3 * each, device=machine.device).chunk(3)
    groups = dynamics.ordered(a), dynamics.ordered(b, True), dynamics.disordered(c)
    done, earlier = 0, [dynamics.observe(groups[2])]
    while done < most:
        more = min(max(1, done // 4), most - done)
        for chains in groups:
            dynamics.run(chains, more)
        up, down, hot = map(dynamics.observe, groups)
        done += more
        # In a glass, every start is a quench, and all of them age alike.
        is_steady = not dynamics.is_frustrated or _agree(hot, earlier[len(earlier) // 2])
        if _agree(up, down) and _agree(up, hot) and is_steady:
            return done
        earlier.append(hot)
    return None


def _by_cooling(dynamics: _Dynamics, n_sweeps: int) -> Callable[[Tensor], Chains]:
    def draw(counters: Tensor) -> Chains:
        warnings.warn(
            f"The samples may not follow the model's law: its chains still remembered their start "
            f"after {_PATIENCE * n_sweeps:,} or more sweeps. Raise n_sweeps or the temperature.",
            EquilibriumWarning, stacklevel=2,
        )  # fmt: skip
        chains = dynamics.disordered(counters)
        count = min(_N_TEMPERATURES, n_sweeps)
        for step in range(1, count + 1):
            warmer = dynamics.machine.at_temperature(count / step)
            gibbs.run(warmer, chains, math.ceil(n_sweeps / 2 / count))
        dynamics.run(chains, math.ceil(n_sweeps / 2 / _SWEEPS_A_ROUND))
        return chains

    return draw


def _of_free_units(machine: Machine, n_sweeps: int, seed: int) -> Callable[[Tensor], Chains] | None:
    dynamics, asked = _Dynamics(machine), math.ceil(n_sweeps / _SWEEPS_A_ROUND)
    is_large = graphs.is_large(machine)
    if dynamics.is_frustrated and not is_large:
        return None
    cheap = min(_CHEAP_ROUNDS, _CHEAP_CELLS // machine.units.size)
    needed = _rounds_to_forget(dynamics, max(_PATIENCE * asked, cheap), seed)
    if needed is None:
        return _by_cooling(dynamics, n_sweeps) if is_large else None

    def draw(counters: Tensor) -> Chains:
        chains = dynamics.ordered(counters)
        dynamics.run(chains, max(asked, _MARGIN * needed))
        return chains

    return draw


def sampler(machine: Machine, given: Tensor, n_sweeps: int, seed: int) -> Draw | None:
    """Return None for a machine that enumeration, or a map of its modes, serves better."""
    clamps = pad_missing(given, machine.units.size)
    free, whole = clamps[0].isnan(), graphs.on_graph(machine)
    if whole is None or int(free.sum()) <= _MOST_ENUMERATED:
        return None
    own = parts.machine_of(whole, free, parts.clamped_bias(whole, clamps))
    if (settled := _of_free_units(own, n_sweeps, seed)) is None:
        return None

    def draw(counters: Tensor) -> Tensor:
        drawn = settled(counters).states
        if own is whole:
            return drawn
        states = clamps.repeat(len(counters), 1)
        states[:, free] = drawn
        return states

    return draw
