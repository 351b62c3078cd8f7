"""The likelihood gradient: averages under the data less averages under the model."""

import torch
from torch import Tensor

from ...backends import random
from ...backends.graphs import Graphs
from ...couplings import Sparse
from ...models.machine import Machine
from ...models.mixture import Mixture
from ...sampling import clusters, gibbs, modes, tempering
from ...sampling.enumeration import MOST_STATES, enumerate_machine
from ...sampling.jumps import jump, near_rows
from ...sampling.landscape import with_modes
from .. import ranks
from ..loop import Measures
from ..mixture import effort_for, fit_to_rows
from ..settings import Settings
from .protocol import Direction, Rule, learned_blocks

_SWEEPS_A_JUMP, _PATIENCE, _SETTLING_UPDATES = 10, 20, 100
_UPDATES_A_SEARCH, _UPDATES_A_LATE_SEARCH, _N_VISITED_MODES, _N_VISITS = 400, 50, 4, 4
_SWEEPS_A_CLUSTER_MOVE = 30
_USEFUL_ACCEPTANCE, _AMPLE_ACCEPTANCE = 0.01, 0.15


def partner(machine: Machine, states: Tensor, field: Tensor | None = None) -> Tensor:
    """The features that the first layer's states are multiplied by in the energy."""
    if machine.is_lateral:
        return machine.layers[0].features(states)
    return machine.mean(1, machine.field(0, states) if field is None else field, overwrite=True)


def _means(machine: Machine, states: Tensor, partners: Tensor) -> Tensor:
    sums = partners.sum(0)
    if not machine.is_lateral:
        sums = torch.cat([machine.layers[0].total(states), sums])
    return sums.div_(states.shape[0])


def unit_gradients(
    machine: Machine, side: int, states: Tensor, shares: Tensor | None = None,
    field: Tensor | None = None,
) -> list[Tensor]:  # fmt: skip
    """The gradient of -F(states of one layer) by the units' own parameters, averaged over rows."""
    gradients: list[Tensor] = []
    for own_side, (block, units, columns) in learned_blocks(machine):
        shares = torch.full_like(states[:, 0], 1 / len(states)) if shares is None else shares
        if own_side == side:
            gradients += block.gradient_at_states(states[:, units], shares).values()
        else:
            field = machine.field(side, states) if field is None else field
            gradients += block.gradient_at_field(field[:, columns], shares).values()
    return gradients


def contrast(
    machine: Machine, data: Tensor, model: Tensor,
    data_field: Tensor | None = None, model_field: Tensor | None = None,
) -> Direction:  # fmt: skip
    """<f f'>_data - <f f'>_model from states of the first layer, each over its own rows."""
    first = machine.layers[0]
    on_data = unit_gradients(machine, 0, data, field=data_field)
    on_model = unit_gradients(machine, 0, model, field=model_field)
    data_partner = partner(machine, data, data_field)
    model_partner = partner(machine, model, model_field)
    means = _means(machine, data, data_partner)
    signed = data.new_empty(len(data) + len(model), data_partner.shape[1])
    torch.mul(data_partner, 1 / len(data), out=signed[: len(data)])
    torch.mul(model_partner, -1 / len(model), out=signed[len(data) :])
    return Direction(
        machine.coupling.correlation(first, torch.cat([data, model]), signed),
        means - _means(machine, model, model_partner),
        means,
        lambda side: data_partner if side else first.features(data),
        tuple(map(torch.sub, on_data, on_model)),
    )


class Contrastive(Rule):
    """CD-k (Hinton 2002): the model's side comes from chains that start at the data."""

    def __init__(self, machine: Machine, settings: Settings) -> None:
        super().__init__(machine)
        self.settings = settings
        self.samples = torch.empty(0)

    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        machine = self.machine
        states, data_field = gibbs.with_second_layer(machine, data, counters)
        chains, n_sweeps = gibbs.Chains(states, counters), self.settings.n_sweeps
        field = gibbs.step(machine, chains, n_sweeps, first_side=0, overshoot=0).field
        self.samples = states[:, machine.span(0)]
        return contrast(machine, data, self.samples, data_field, field)


class Persistent(Rule):
    """PCD-k (Tieleman 2008): the chains persist, and jumps or tempering carry them across modes.

    `rows` are typical visible rows. The mixture that jumps and tempering need is fitted to them.
    """

    def __init__(self, machine: Machine, settings: Settings, rows: Tensor, seed: int) -> None:
        super().__init__(machine)
        self.settings = settings
        self.n_rungs = tempering.N_RUNGS if settings.sampler == "tempering" else 1
        first, count = (n * self.n_rungs for n in ranks.share(settings.n_chains))
        counters = random.streams(random.derive(seed, "chains"), count, first, machine.device)
        self.chains = gibbs.init(
            machine, rows[torch.arange(first, first + count) % len(rows)], counters
        )
        gibbs.burn_in(machine, self.chains, 1)
        self.base = None
        if settings.sampler in ("jumps", "tempering"):
            self.base = fit_to_rows(machine, rows, seed, None, effort_for(settings).n_iterations)
        self.acceptance = torch.zeros((), dtype=torch.float32)  # on the host, which reads it
        self._graphs = Graphs(machine.device, machine.coupling.mark_changed)

    @property
    def jumps_help(self) -> bool:
        return self.acceptance.item() >= _USEFUL_ACCEPTANCE

    def _is_time_to_jump(self, number: int) -> bool:
        """A jump costs about ten sweeps. Jump less if few are accepted, or if many are."""
        # The last updates set the modes' weights, and stale chains would leave their noise in them.
        n_last = min(_SETTLING_UPDATES, self.settings.n_updates // 10)
        if self.jumps_help and 0 < self.settings.n_updates - number <= n_last:
            return True
        shortest = -(-_SWEEPS_A_JUMP // self.settings.n_sweeps)
        wait = 1 + int(self.acceptance.item() / _AMPLE_ACCEPTANCE) if self.jumps_help else _PATIENCE
        return number % (shortest * wait) == 0

    def _is_time_to_search(self, number: int) -> bool:
        """A long run searches more often near its end, or a mode could grow back unseen."""
        n_updates = self.settings.n_updates
        is_late = (
            n_updates >= self.settings.long_run and 0 < n_updates - number <= _UPDATES_A_SEARCH
        )
        return (number + 1) % (_UPDATES_A_LATE_SEARCH if is_late else _UPDATES_A_SEARCH) == 0

    @property
    def samples(self) -> Tensor:
        """The first layer of the chains at the machine's own temperature."""
        return self.chains.states[:: self.n_rungs, self.machine.span(0)]

    def _jump(self, data: Tensor) -> Tensor:
        assert self.base is not None
        moved = jump(self.machine, near_rows(self.machine, self.base, data), self.chains)
        return moved.float().mean()

    def _visit_modes(self, base: Mixture, number: int) -> None:
        """Offer jumps to the deepest modes. One that no chain is in never gets lowered."""
        deepest = modes.search(self.machine, base, number).fields[:_N_VISITED_MODES]
        proposal = with_modes(self.machine, base, deepest)
        for _ in range(_N_VISITS):
            jump(self.machine, proposal, self.chains)

    def prepare(self, number: int, data: Tensor) -> None:
        sampler = self.settings.sampler
        if self.base is not None and self.n_rungs == 1 and self._is_time_to_search(number):
            self._visit_modes(self.base, number)
        if not isinstance(sampler, str):  # A user's code cannot be part of a CUDA graph.
            sampler.step(self.machine, self.chains, self.settings.n_sweeps)
        elif sampler == "clusters":
            if number % -(-_SWEEPS_A_CLUSTER_MOVE // self.settings.n_sweeps) == 0:
                clusters.Clusters(self.machine).flip(self.chains)
        elif self.base is not None and self.n_rungs == 1 and self._is_time_to_jump(number):
            self.acceptance.lerp_(self._graphs.run(self._jump, data).cpu(), 0.2)

    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        machine, n_sweeps = self.machine, self.settings.n_sweeps
        if not isinstance(self.settings.sampler, str):
            return contrast(machine, data, self.samples)
        if self.base is not None and self.n_rungs > 1:
            tempering.step(machine, self.base, self.chains, tempering.ladder(data.device), n_sweeps)
            return contrast(machine, data, self.samples)
        field = gibbs.step(machine, self.chains, n_sweeps, first_side=0).field
        return contrast(machine, data, self.samples, model_field=field)

    def measure(self, data: Tensor) -> Measures:
        model, seen = (self.machine.log_marginal(x).mean() for x in (self.samples, data))
        measures = {"free_energy_gap": float(model - seen)}
        if (real := self.machine.layers[0].quadratic) is not None:
            model, seen = (x[:, real.units].square().mean(0) for x in (self.samples, data))
            measures["excess_spread"] = float(((model + 1) / (seen + 1)).max())
        return measures

    def state(self) -> dict[str, Tensor]:
        return {
            "chains": self.chains.states,
            "counters": self.chains.counters,
            "acceptance": self.acceptance,
        }


class Exact(Rule):
    """The model's side by enumerating the smaller layer."""

    def __init__(self, machine: Machine) -> None:
        small = enumerate_machine(machine)
        if small is None:
            raise ValueError(
                f"rule='exact' needs a discrete layer with at most {MOST_STATES:,} states "
                "(20 binary units). Use fewer units, or rule='pcd'."
            )
        super().__init__(machine)
        self.enumeration = small

    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        machine, first, side = self.machine, self.machine.layers[0], self.enumeration.side
        partners = partner(machine, data)
        means = _means(machine, data, partners)
        weights = machine.coupling.correlation(first, data, partners / len(data))
        bias, units = means.clone(), unit_gradients(machine, 0, data)
        probabilities = (
            self.enumeration.log_marginals().log_softmax(0).clamp_(min=-50).exp_().float()
        )
        done = 0
        for states in self.enumeration.chunks():
            p, done = probabilities[done : done + len(states)], done + len(states)
            field = machine.field(side, states) if side or units else None
            for total, part in zip(
                units, unit_gradients(machine, side, states, p, field), strict=True
            ):
                total -= part
            if field is not None and side:
                left, right = machine.mean(0, field), states
            else:
                left, right = first.features(states), partner(machine, states)
            if isinstance(machine.coupling, Sparse):
                weights -= machine.coupling.correlation(first, left, right * p[:, None])
            else:
                weights.addmm_(left.T, right * p[:, None], alpha=-1)
            bias -= p @ (left if machine.is_lateral else torch.cat([left, right], 1))
        return Direction(
            weights, bias, means, lambda s: partners if s else first.features(data), tuple(units)
        )
