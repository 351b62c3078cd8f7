"""The deep belief network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from ..data.source import Source
from ..learning import layerwise
from ..learning.trained import Trained, belief_sampler
from ..likelihood import belief_bound
from ..likelihood.estimate import Estimate
from ..likelihood.marginal import Marginals, Region, log_marginals
from ..models import network
from ..models.activation import activate
from ..models.belief_net import BeliefNet, upward_means
from . import parameters
from .density import Density
from .isolation import isolated
from .run import Run
from .stack import Stack


@dataclass(eq=False, repr=False, kw_only=True)
class DBN(Stack, Density):
    """A deep belief network: an RBM over the top two layers, and directed layers below.

    Args:
        hidden_sizes: The size of each hidden layer, from the bottom up.
        hidden: "auto" (binary), "binary", "spin", "gaussian" or "relu"; or one a layer.
        rule: Any rule of the RBM, or one a layer.
        activation: For layers that learn by "mse".
        fine_tune: "wake_sleep" or None.
        n_fine_tune_updates: By default, a third of the top layer's.
        n_importance_draws: Upward draws for each row in the likelihood bound.

    The training parameters, which all models share, are in docs/api.md.
    """

    rule: str | Sequence[str] = "pcd"
    fine_tune: str | None = None
    n_importance_draws: int = 32

    _STATE: ClassVar[tuple[str, ...]] = (*Stack._STATE, "_net", "_top")
    _FINE_TUNES: ClassVar[tuple[str | None, ...]] = ("wake_sleep", None)

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        *lower, top = self._greedy(source, run, top_samples=True)
        machines = [trained.machine for trained in lower]
        net = BeliefNet(machines, list(machines))
        if self.fine_tune and lower:
            top_data = layerwise.lifted(source, machines, self.settings_)
            net, top = self._wake_sleep(net, top, top_data, source, run)
        self._net: BeliefNet = net
        self._top: Trained = top

    @property
    def _widest(self) -> int:
        return self._widest_of([*self._net.up, self._top.machine])

    @property
    def _upward_weights(self) -> list[Tensor]:
        return [machine.weights for machine in (*self._net.up, self._top.machine)]

    def _hidden_means(self, states: Tensor) -> Tensor:
        return upward_means(
            [*self._net.up, self._top.machine], self._activations, self._filled_features(states)
        )

    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        stack = [*self._net.down, self._top.machine]
        for machine, settings in zip(stack[::-1], self.settings_[::-1], strict=True):
            hidden = activate(
                machine, 0, settings.activations[0], machine.field_of_features(1, hidden), True
            )
        return hidden, stack[0].precision

    @isolated
    def to_torch(self) -> nn.Sequential:
        """A copy of the upward pass, which maps `encode(X)` to `transform(X)`."""
        self._check_fitted()
        stack = [*self._net.up, self._top.machine]
        names = list(map(network.hidden_activation, stack, self._activations))
        return nn.Sequential(*network.encoder(stack, names).modules())

    @property
    def _summit(self) -> Trained:
        return self._top

    @isolated
    def log_partition(self) -> Estimate:
        """log Z of the top RBM. The directed layers are normalised."""
        self._check_fitted()
        return self._top.log_partition()

    def _log_marginals(self, states: Tensor, region: Region | None) -> Marginals:
        if not self._net.up:
            return log_marginals(self._top.conditional, states, region)
        n_draws = parameters.whole("n_importance_draws", self.n_importance_draws, 1)
        return belief_bound.bound(
            self._net,
            self._top.machine,
            self._first.conditional,
            states,
            region,
            n_draws,
            self._seed,
        )

    def _sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, **condition: Any
    ) -> Callable[[Tensor], Tensor]:
        if not self._net.up:
            return self._top.sampler(given, temperature, n_sweeps)
        return belief_sampler(
            self._net, self._top, self._first, given, given[:, :0], temperature, n_sweeps
        )
