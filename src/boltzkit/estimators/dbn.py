"""The deep belief network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from ..fitted.model import Fitted
from ..fitted.stacks import Belief
from ..learning import layerwise
from ..models.belief_net import BeliefNet
from ..recipes import fine_tuning
from ..tables.source import Source
from . import parameters
from .density import Density
from .fitting import Inputs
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

    _FINE_TUNES: ClassVar[tuple[str | None, ...]] = ("wake_sleep", None)

    @isolated
    def to_torch(self) -> nn.Sequential:
        """A copy of the upward pass, which maps `encode(X)` to `transform(X)`."""
        return nn.Sequential(*self._model.body.encoder().modules())

    @property
    def _model(self) -> Fitted[Belief]:
        model = super()._model
        model.body.n_draws = parameters.whole("n_importance_draws", self.n_importance_draws, 1)
        return model

    def _train(self, source: Source, run: Run, inputs: Inputs) -> Fitted[Belief]:
        stack, settings = self._greedy(source, run, top_samples=True)
        lower, top = [trained.machine for trained in stack[:-1]], stack[-1]
        net = BeliefNet(lower, list(lower))
        if self.fine_tune and lower:
            top_data = layerwise.lifted(source, lower, settings)
            asked, seed = self._fine_tuning(), run.seed
            net, top = fine_tuning.wake_sleep(
                net, top, settings[-1], lower[0], asked, top_data, source, run, seed
            )
        body = Belief(stack[0], net, top, [own.activations for own in settings])
        return run.result(source, body, settings)
