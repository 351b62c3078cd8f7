"""Wake-sleep fine-tuning: the up-down algorithm of Hinton, Osindero and Teh (2006).

With several upward draws a row it is reweighted wake-sleep (Bornschein and Bengio 2015). One draw
is chosen by its importance weight, so it is nearer to the posterior, and both directions learn it.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..backends import random
from ..backends.graphs import Graphs
from ..backends.products import product
from ..likelihood.belief_bound import weighed_draw
from ..models.belief_net import BeliefNet
from ..models.machine import Machine
from ..sampling import ancestral
from ..units.categorical import choose
from .gaps import Filler
from .learner import MachineLearner
from .loop import Batch, Measures, prefixed
from .rules.contrastive import Contrastive, Persistent
from .rules.errors import compare
from .rules.protocol import Direction
from .steps.ascent import Ascent


def delta_rule(machine: Machine, side: int, given: Tensor, target: Tensor) -> Direction:
    """Return the gradient of log p(target | given), where `given` are states of layer `side`."""
    inputs, wanted = machine.layers[side].features(given), machine.layers[1 - side].features(target)
    features = {side: inputs, 1 - side: wanted}
    error, sums, means = compare(wanted, machine.mean(1 - side, machine.field(side, given), True))
    if side:
        weights = product(error.T, given)
    else:
        weights = machine.coupling.correlation(machine.layers[0], given, error)
    own, order = inputs.mean(0), -1 if side else 1
    bias, means = (torch.cat(x[::order]) for x in ((torch.zeros_like(own), sums), (own, means)))
    return Direction(weights, bias, means, features.__getitem__)


def _with_labels(states: Tensor, labels: Tensor | None) -> Tensor:
    return states if labels is None else torch.cat([states, labels], 1)


class WakeSleep:
    """`net` has untied weights. `bottom`, the first greedy RBM, fills any gaps in the rows."""

    def __init__(
        self, net: BeliefNet, top: MachineLearner, bottom: Machine | None, seed: int,
        n_draws: int = 1,
    ) -> None:  # fmt: skip
        self.net, self.top, self.n_draws = net, top, n_draws
        self.filler = None if bottom is None else Filler.forgetful(bottom)
        settings = replace(top.settings, l1=0.0, smoothing=0.0, label_weight=0.0)
        self.ascents = [
            Ascent(machine, settings, random.derive(seed, name, i))
            for name, machines in (("down", net.down), ("up", net.up))
            for i, machine in enumerate(machines)
        ]
        assert isinstance(top.rule, Contrastive | Persistent)
        self._rule = top.rule
        forget = (machine.coupling.mark_changed for machine in (*net.up, *net.down, top.machine))
        self._graphs = Graphs(top.machine.device, *forget)

    def _wake(self, rows: Tensor, labels: Tensor | None, counters: Tensor) -> list[Tensor]:
        """Return the states of every layer, from the visible one up."""
        if (n := self.n_draws) == 1:
            return ancestral.upward(self.net, rows, counters)
        u, streams = random.uniform(counters, 1)[:, 0], random.split(counters, n)
        states, log_weights = weighed_draw(self.net, rows.repeat_interleave(n, 0), streams)
        labels = None if labels is None else labels.repeat_interleave(n, 0)
        log_weights += self.top.machine.log_marginal(_with_labels(states[-1], labels))
        firsts = n * torch.arange(len(rows), device=rows.device)
        chosen = firsts + choose(log_weights.view(-1, n), u)
        return [layer.index_select(0, chosen) for layer in states]

    def _sleep(self, dreams: Tensor, counters: Tensor, *wake: Tensor) -> list[Direction]:
        """Return the directions of the generative weights, then of the recognition weights."""
        counters = random.split(counters, -(-len(dreams) // len(counters)))[: len(dreams)]
        net, sleep = self.net, ancestral.downward(self.net, dreams, counters)
        down = [delta_rule(x, 1, wake[i + 1], wake[i]) for i, x in enumerate(net.down)]
        if self.n_draws > 1:  # A lone draw has nothing to teach the weights that made it.
            sleep = [torch.cat(pair) for pair in zip(sleep, wake, strict=True)]
        return down + [delta_rule(x, 0, sleep[i], sleep[i + 1]) for i, x in enumerate(net.up)]

    def update(self, number: int, batch: Batch, rate: float) -> None:
        rows = batch.rows if self.filler is None else self.filler.fill(batch)
        wake = self._graphs.run(self._wake, rows, batch.targets, batch.counters)
        self.top.update(number, batch._replace(rows=_with_labels(wake[-1], batch.targets)), rate)
        dreams = self._rule.samples[:, : wake[-1].shape[1]]
        directions = self._graphs.run(self._sleep, dreams, batch.counters, *wake)
        for ascent, direction in zip(self.ascents, directions, strict=True):
            ascent.apply(number, direction, rate)

    def snapshot(self) -> BeliefNet:
        return BeliefNet([x.copy() for x in self.net.up], [x.copy() for x in self.net.down])

    def measure(self) -> Measures:
        return self.top.measure()

    def state(self) -> dict[str, Tensor]:
        state = prefixed("top", self.top.state())
        for i, ascent in enumerate(self.ascents):
            state |= prefixed(f"directed{i}", ascent.state())
        return state

    def restored(self) -> None:
        self.top.restored()
        for ascent in self.ascents:
            ascent.restored()
