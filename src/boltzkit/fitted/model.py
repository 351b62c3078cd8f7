"""All that a fit has found."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from ..backends.devices import CPU, upload
from ..couplings import States
from ..learning.journal import Record
from ..learning.settings import Settings
from ..models.machine import Machine
from ..models.mixture import Mixture
from ..models.network import Network
from ..tables.alignments import sequence_weights
from ..tables.columns import Label
from ..tables.containers import as_table
from ..tables.rows import Bits, Rows
from ..tables.schema import Schema
from .body import Body

B = TypeVar("B", bound=Body, covariant=True)


@dataclass
class Targets:
    """What a supervised model predicts: classes, or numbers that it has standardised."""

    names: list[Label]
    classes: list[Label] | None = None
    dtype: str | None = None  # of the classes
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None


@dataclass(eq=False)
class Fitted(Generic[B]):  # noqa: UP046 (mypy would infer that a dataclass is invariant)
    schema: Schema
    body: B
    seed: int
    settings: list[Settings]  # for each machine of a stack, or for the only one
    history: list[Record]
    n_draws: int = 0  # calls that have taken their random numbers from the seed
    fingerprint: str = ""  # of the training data, if a checkpoint needed one
    targets: Targets | None = None
    identity: float | None = None  # from which training rows shared one weight, if by that rule

    @property
    def device(self) -> torch.device:
        return self.body.device

    def to(self, device: torch.device) -> "Fitted[B]":
        if self.body.STAYS_ON_HOST:
            return self
        return replace(self, body=moved(self.body, device, {}))

    def rows(self, X: Any, bits: Bits = "soft") -> Rows:
        return Rows(self.schema, as_table(X), bits)

    def weights(self, X: Any, sample_weight: Any) -> Any:
        """The weights that are given, or else those by the rule of the training rows."""
        if sample_weight is not None or self.identity is None:
            return sample_weight
        return sequence_weights(self.rows(X).codes(slice(None)), self.identity)

    def chunks(
        self, rows: Rows, cells_a_row: int, takes_sparse: bool, keeps_unseen: bool = False
    ) -> Iterator[States]:
        """The rows' codes: CSR matrices where the caller and the model can take them."""
        body = self.body
        if takes_sparse and body.TAKES_SPARSE and issparse(rows.table) and self.device == CPU:
            chunks = rows.sparse_chunks(2 * max(body.hidden_sizes))
            if chunks is not None:
                return chunks
        return rows.chunks(cells_a_row, keeps_unseen)

    def states(self, codes: States) -> States:
        """The visible states of these codes, on the model's device."""
        return upload(self.schema.states(codes), self.device)

    def in_users_order(self, tensor: Tensor) -> np.ndarray:
        """A copy of a tensor whose rows begin with the visible features."""
        order = self.schema.feature_order
        return tensor.cpu().numpy()[np.concatenate([order, np.arange(len(order), len(tensor))])]


def moved(value: Any, device: torch.device, done: dict[int, Any]) -> Any:
    """The parts of a body on this device. What was shared stays shared."""
    if id(value) in done:
        return done[id(value)]
    if isinstance(value, Tensor):
        result: Any = value.to(device)
    elif isinstance(value, Machine | Mixture | Network):
        result = value.mapped(lambda tensor: moved(tensor, device, done))
    elif isinstance(value, list):
        result = [moved(item, device, done) for item in value]
    elif is_dataclass(value):
        parts = {x.name: moved(getattr(value, x.name), device, done) for x in fields(value)}
        result = replace(value, **parts)  # type: ignore[type-var]
    else:
        return value
    done[id(value)] = result
    return result
