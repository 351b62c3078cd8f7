"""The deep autoencoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..data.source import Source
from ..models import network as networks
from ..models.machine import has_gaps
from ..units import Gaussian, Layer
from .run import Run
from .transformer import Decoder
from .unrolled import Unrolled


@dataclass(eq=False, repr=False)
class DBNAutoencoder(Unrolled, Decoder):
    """A stack of RBMs, unrolled into an encoder and a decoder (Hinton and Salakhutdinov 2006).

    `transform` gives the code and `inverse_transform` decodes it. With `hidden="auto"` the
    code layer is linear. The parameters are those of `DBNRegressor`.
    """

    hidden_sizes: Sequence[int] = (256, 32)

    score_name: ClassVar[str] = "negative_squared_error"

    def _hidden_layers(self) -> list[Layer]:
        *lower, code = super()._hidden_layers()
        return [*lower, Layer((Gaussian(code.size),)) if self.hidden == "auto" else code]

    def _train(self, source: Source, run: Run, **targets: Any) -> None:
        stack = self._greedy(source, run)
        encoder = self._encoder(stack)
        if self.hidden == "auto":
            encoder.activations[-1] = "linear"
        self._network = networks.with_decoder(encoder, [trained.machine for trained in stack])
        if self.fine_tune:
            self._backpropagate(self._network, source, run)

    def _layer_choices(self) -> list[dict[str, Any]]:
        choices = super()._layer_choices()
        if self.hidden == "auto" and "activations" in choices[-1]:
            choices[-1]["activations"] = (choices[-1]["activations"][0], None)
        return choices

    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        means = self._output_means(self._network.forward(hidden, first=self._depth))
        return means, means.new_full((means.shape[1],), torch.inf)

    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's squared error, summed over its known features as `encode` scales them."""

        def error(states: Tensor) -> Tensor:
            features = self._filled_features(states)
            squares = self._output_means(self._network.forward(features)).sub_(features).square_()
            if has_gaps(states):
                squares *= self._schema.layer.per_column(~states.isnan())
            return squares.sum(1)

        return self._map_states(X, error, sparse=False)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the mean reconstruction error, so that higher is better."""
        return -float(self.reconstruction_error(X).mean())

    def to_torch(self) -> nn.Sequential:
        """A copy of the network, with `encoder` and `decoder` parts. It takes `encode(X)`."""
        self._check_fitted()
        modules, whole = self._network.modules(), nn.Sequential()
        whole.add_module("encoder", nn.Sequential(*modules[: 2 * self._depth]))
        whole.add_module(
            "decoder",
            nn.Sequential(*modules[2 * self._depth :], networks.UnitMeans(self._network.output)),
        )
        return whole
