"""The deep autoencoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import nn

from ..fitted import features
from ..fitted.model import Fitted
from ..fitted.stacks import FeedForward
from ..learning.settings import Chosen
from ..models import network as networks
from ..recipes import fine_tuning
from ..tables.order import check_weights
from ..tables.source import Source
from ..units import Gaussian, Layer
from .fitting import Inputs
from .isolation import isolated
from .run import Run
from .stack import Unrolled


@dataclass(eq=False, repr=False)
class DBNAutoencoder(Unrolled):
    """A stack of RBMs, unrolled into an encoder and a decoder (Hinton and Salakhutdinov 2006).

    `transform` gives the code and `inverse_transform` decodes it. With `hidden="auto"` the
    code layer is linear. The parameters are those of `DBNRegressor`.
    """

    hidden_sizes: Sequence[int] = (256, 32)

    score_name: ClassVar[str] = "negative_squared_error"

    @isolated
    def inverse_transform(self, H: Any) -> Any:
        """The rows that these codes decode to."""
        return features.decode(self._model, H)

    @isolated
    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's squared error, summed over its known features as `encode` scales them.

        A value that training never saw costs more than any that it did.
        """
        return features.reconstruction_errors(self._model, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the mean reconstruction error, so that higher is better."""
        errors = self.reconstruction_error(X)
        return -float(np.average(errors, weights=check_weights(sample_weight, len(errors))))

    @isolated
    def to_torch(self) -> nn.Sequential:
        """A copy of the network, with `encoder` and `decoder` parts. It takes `encode(X)`."""
        body, whole = self._model.body, nn.Sequential()
        modules = [*body.modules(), networks.UnitMeans(body.network.output)]
        whole.add_module("encoder", nn.Sequential(*modules[: 2 * body.depth]))
        whole.add_module("decoder", nn.Sequential(*modules[2 * body.depth :]))
        return whole

    def _hidden_layers(self) -> list[Layer]:
        *lower, code = super()._hidden_layers()
        return [*lower, Layer((Gaussian(code.size),)) if self.hidden == "auto" else code]

    def _activations(self) -> list[str]:
        *lower, code = super()._activations()
        return [*lower, "linear" if self.hidden == "auto" else code]

    def _layer_choices(self) -> list[Chosen]:
        choices = super()._layer_choices()
        if self.hidden == "auto" and isinstance(pair := choices[-1].get("activations"), tuple):
            choices[-1]["activations"] = pair[0], None
        return choices

    def _train(self, source: Source, run: Run, inputs: Inputs) -> Fitted[FeedForward]:
        stack, settings = self._greedy(source, run)
        network = networks.with_decoder(self._encoder(stack), [x.machine for x in stack])
        if self.fine_tune:
            fine_tuning.backpropagate(network, stack[0].machine, self._fine_tuning(), source, run)
        return run.result(source, FeedForward(stack[0], network, len(stack)), settings)
