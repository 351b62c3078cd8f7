"""The deep autoencoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..data import unseen
from ..data.order import check_weights
from ..data.source import Source
from ..kernels.devices import upload
from ..models import network as networks
from ..models.machine import has_gaps
from ..units import Gaussian, Layer
from .chunks import collect
from .isolation import isolated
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

    @isolated
    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's squared error, summed over its known features as `encode` scales them.

        A value that training never saw costs more than any that it did.
        """
        rows, schema = self._rows(X, "clip"), self._schema

        def closeness(codes: Tensor) -> Tensor:
            states = upload(schema.states(codes), self._bottom.machine.device)
            features = self._filled_features(states)
            squares = self._output_means(self._network.forward(features)).sub_(features).square_()
            if has_gaps(states):
                squares *= schema.layer.per_column(~states.isnan())
            return -squares.sum(1).cpu()

        def error(codes: Tensor) -> Tensor:
            worst, margin = unseen.least_likely(schema, codes, closeness, self._widest)
            return margin - closeness(worst)

        errors = map(error, rows.chunks(int(self._widest * self._ROOM), keeps_unseen=True))
        return collect(len(rows), errors, np.float32 if rows.is_single_precision else np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the mean reconstruction error, so that higher is better."""
        errors = self.reconstruction_error(X)
        return -float(np.average(errors, weights=check_weights(sample_weight, len(errors))))

    @isolated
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
