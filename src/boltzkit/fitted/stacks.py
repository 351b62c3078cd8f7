"""The bodies that grow from a stack of RBMs. Their `bottom` is the first greedy one."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor, nn

from ..couplings import States
from ..learning.settings import Activations
from ..learning.trained import Trained, belief_sampler
from ..likelihood import belief_bound
from ..likelihood.marginal import Marginals, Region, log_marginals
from ..models import network as networks
from ..models.activation import activate
from ..models.belief_net import BeliefNet, upward_means
from ..models.machine import Machine, pad_missing
from ..models.modules import LabelFreeEnergies
from ..models.network import Network
from .body import Body, Draw, Law, VisibleMeans


@dataclass(eq=False)
class Belief(Law):
    """A deep belief network: `top` is its RBM, and `net` has the directed layers."""

    bottom: Trained
    net: BeliefNet
    top: Trained
    activations: list[Activations]  # for each pair of layers
    n_draws: int = 32  # for each row, in the likelihood bound

    @property
    def upward(self) -> list[Machine]:
        return [*self.net.up, self.top.machine]

    @property
    def upward_weights(self) -> list[Tensor]:
        return [machine.weights for machine in self.upward]

    @property
    def hidden_sizes(self) -> list[int]:
        return [machine.layers[1].size for machine in self.upward]

    @property
    def widest(self) -> int:
        return max(machine.units.width for machine in self.upward)

    def encoder(self) -> Network:
        """The upward pass, as a network with its own weights."""
        pairs = zip(self.upward, self.activations, strict=True)
        names = [networks.hidden_activation(x.layers[1], chosen) for x, (_, chosen) in pairs]
        return networks.encoder(self.upward, names)

    def hidden_means(self, states: States) -> Tensor:
        names = [hidden for _, hidden in self.activations]
        return upward_means(self.upward, names, self.filled_features(states))

    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        stack = [*self.net.down, self.top.machine]
        for machine, (name, _) in zip(stack[::-1], self.activations[::-1], strict=True):
            hidden = activate(machine, 0, name, machine.field_of_features(1, hidden), True)
        return VisibleMeans(hidden, stack[0].visible)

    def log_marginals(self, states: States, region: Region | None, seed: int) -> Marginals:
        if not self.net.up:
            return log_marginals(self.top.conditional, states, region)
        top, first = self.top.machine, self.bottom.conditional
        return belief_bound.bound(self.net, top, first, states, region, self.n_draws, seed)

    def sampler(self, given: Tensor, temperature: float, n_sweeps: int) -> Draw:
        if not self.net.up:
            return self.top.sampler(given, temperature, n_sweeps)
        nothing = given[:, :0]
        return belief_sampler(
            self.net, self.top, self.bottom, given, nothing, temperature, n_sweeps
        )


@dataclass(eq=False)
class FeedForward(Body):
    """A stack unrolled into a network, whose first `depth` layers lead up to the features."""

    bottom: Trained
    network: Network
    depth: int

    @property
    def upward_weights(self) -> list[Tensor]:
        return self.network.weights[: self.depth]

    @property
    def hidden_sizes(self) -> list[int]:
        return [weights.shape[1] for weights in self.upward_weights]

    @property
    def widest(self) -> int:
        return 2 * max(max(weights.shape) for weights in self.network.weights)

    def hidden_means(self, states: States) -> Tensor:
        return self.network.forward(self.filled_features(states), last=self.depth)

    def visible_means(self, hidden: Tensor) -> VisibleMeans:
        """For an autoencoder, whose output layer is the visible one."""
        field = self.network.forward(hidden, first=self.depth)
        return VisibleMeans(self.network.output.mean(field, overwrite=True), None)

    def output_field(self, states: States) -> Tensor:
        """Logits for classes, and standardised means for numbers."""
        return self.network.forward(self.filled_features(states))

    def modules(self) -> list[nn.Module]:
        return self.network.modules()


@dataclass(eq=False)
class LabelledBelief(FeedForward):
    """A belief network whose top RBM has the class as its last visible unit.

    `network` is its upward pass, without the weights of that unit.
    """

    net: BeliefNet
    top: Trained

    @classmethod
    def of(cls, belief: Belief) -> "LabelledBelief":
        network, n_classes = belief.encoder(), belief.top.machine.layers[0].blocks[-1].n_states
        network.weights[-1] = network.weights[-1][:-n_classes].clone()
        return cls(belief.bottom, network, len(network.weights), belief.net, belief.top)

    @cached_property
    def _head(self) -> nn.Module:
        return LabelFreeEnergies(self.top.machine).requires_grad_(False)

    def output_field(self, states: States) -> Tensor:
        below = self.network.forward(self.filled_features(states), last=self.depth - 1)
        logits: Tensor = self._head.forward(below)
        return logits

    def modules(self) -> list[nn.Module]:
        return [*self.network.modules()[:-2], LabelFreeEnergies(self.top.machine)]

    def sampler(self, label: int | None, given: Tensor, temperature: float, n_sweeps: int) -> Draw:
        clamps = pad_missing(given[:, :0], self.top.machine.n_visible)
        if label is not None:
            clamps[0, -1] = label
        return belief_sampler(self.net, self.top, self.bottom, given, clamps, temperature, n_sweeps)
