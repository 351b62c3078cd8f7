"""What the models that unroll a stack into a feed-forward network share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from torch import Tensor

from ..data.source import Source
from ..learning import defaults
from ..learning.backprop import Backprop, BackpropLearner
from ..learning.gaps import Filler
from ..learning.loop import Batch, Stage
from ..learning.trained import Trained
from ..models import network as networks
from ..models.network import Network
from . import parameters
from .run import Run
from .stack import Stack

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 5_000
_EPOCHS, _FEWEST_UPDATES, _MOST_UPDATES = 50, 2_000, 25_000
_RATES = {"adam": 2e-3, "sgd": 0.02}


@dataclass(eq=False, repr=False, kw_only=True)
class Unrolled(Stack):
    fine_tune_optimizer: str = "adam"
    dropout: float = 0.0
    early_stopping: bool = False

    _STATE: ClassVar[tuple[str, ...]] = (*Stack._STATE, "_network")

    if TYPE_CHECKING:
        _network: Network = field(init=False)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        parameters.one_of("fine_tune_optimizer", self.fine_tune_optimizer, _RATES)
        parameters.number("dropout", self.dropout, below=1)
        parameters.one_of("early_stopping", self.early_stopping, (True, False))

    def _encoder(self, stack: list[Trained]) -> Network:
        chosen = parameters.activations(self.activation)[1]
        machines = [trained.machine for trained in stack]
        return networks.encoder(machines, [networks.hidden_activation(x, chosen) for x in machines])

    def _backpropagate(
        self, network: Network, source: Source, run: Run, smoothing: float = 0.0,
        front: Callable[[Tensor], Tensor] = lambda x: x,
    ) -> None:  # fmt: skip
        """Train on the source's targets, or else on its rows. `front` is applied to the rows."""
        visible, filler = self._schema.layer, Filler.forgetful(self._first.machine)

        def examples(batch: Batch) -> tuple[Tensor, Tensor]:
            inputs = visible.features(
                batch.rows if source.gaps_a_row is None else filler.fill(batch)
            )
            return front(inputs), inputs if batch.targets is None else network.output.features(
                batch.targets
            )

        held_out, training = None, source
        if self.early_stopping:
            if source.order.n_rows < 10:
                raise ValueError("early_stopping needs 10 rows or more. Turn it off.")
            n_held_out = min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * source.order.n_rows))
            training, rest = source.split(n_held_out)
            held_out = examples(rest.whole_batch(n_held_out))
        size = self.batch_size or min(128, defaults.batch_size(source.evidence))
        n_updates = self.n_fine_tune_updates
        if n_updates is None:
            n_updates = min(
                max(math.ceil(_EPOCHS * source.order.n_rows / size), _FEWEST_UPDATES), _MOST_UPDATES
            )
        settings = Backprop(self.fine_tune_optimizer, 0.9, self.dropout, smoothing)
        learner = BackpropLearner(network, settings, examples, held_out)
        rate = self.fine_tune_learning_rate or _RATES[self.fine_tune_optimizer]
        batches = training.batches(size, redraw=False)
        run.train(
            Stage(
                "Backpropagation",
                learner,
                batches,
                n_updates,
                rate,
                should_stop=learner.has_stalled,
            )
        )
        learner.keep_best()

    @property
    def _widest(self) -> int:
        return 2 * max(max(weights.shape) for weights in self._network.weights)

    @property
    def _depth(self) -> int:
        """The number of hidden layers on the way up."""
        return len(self.settings_)

    @property
    def _upward_weights(self) -> list[Tensor]:
        return self._network.weights[: self._depth]

    def _hidden_means(self, states: Tensor) -> Tensor:
        return self._network.forward(self._filled_features(states), last=self._depth)

    def _output_means(self, field: Tensor) -> Tensor:
        return self._network.output.mean(field, None, overwrite=True)
