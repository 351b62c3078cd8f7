"""Drawing new rows."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ..data import output
from ..data.containers import spans
from ..kernels import random
from ..kernels.devices import CPU, check_room
from . import parameters
from .chunks import collect
from .imputer import Imputer
from .parameters import RandomState

_MOST_SAMPLED_CELLS = 2**31


class Sampler(Imputer):
    @abstractmethod
    def _sampler(
        self, given: Tensor, temperature: float, n_sweeps: int, **condition: Any
    ) -> Callable[[Tensor], Tensor]:
        """A function from random streams to states that begin with the visible units."""

    def _sample(
        self, n: int, given: Mapping[Any, Any] | None, temperature: float,
        random_state: RandomState, n_sweeps: int, **condition: Any,
    ) -> Any:  # fmt: skip
        self._check_fitted()
        schema = self._schema
        n = parameters.whole("n", n, 1, _MOST_SAMPLED_CELLS // len(schema.places))
        temperature = parameters.number("temperature", temperature, zero=False)
        check_room("The result", 4 * n * len(schema.places), CPU)
        fixed, row = schema.given_row({} if given is None else given)
        draw = self._sampler(
            row, temperature, parameters.whole("n_sweeps", n_sweeps, 1), **condition
        )
        counters = random.streams(
            self._fresh_seed(random_state), n, device=self._bottom.machine.device
        )
        parts = (
            draw(counters[span])[:, : schema.layer.size]
            for span in spans(n, schema.layer.width + 256)
        )
        codes = collect(n, map(schema.decode, parts))
        return output.present(schema, np.where(np.isnan(fixed), codes, fixed) if given else codes)
