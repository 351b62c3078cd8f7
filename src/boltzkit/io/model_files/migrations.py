"""Read the files that earlier versions wrote.

Formats 1 and 2 held an estimator's attributes by their private names. The first differs from the
second only in its container, and in what its checkpoints lack.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...couplings import Dense, Symmetric
from ...fitted.body import Body
from ...fitted.machines import Connected, Deep, Restricted
from ...fitted.model import Fitted, Targets
from ...fitted.stacks import Belief, FeedForward, LabelledBelief
from ...fitted.unfinished import Unfinished
from ...learning.journal import Journal
from ...learning.settings import Settings
from ...learning.trained import Trained
from ...models.machine import Machine
from ...models.mixture import Mixture
from ...tables.numbers import Numbers
from ...tables.schema import Schema
from ...units import FAMILIES, Layer
from .records import BY_NAME, Record

_PAIR_TENSORS = "side0.directions", "side0.scaled", "side1.directions", "side1.scaled", "ceiling"


def is_whole_format_1(header: dict[str, Any], parts: Iterator[Any]) -> bool:
    return bool(header["sha256"] == hashlib.sha256(b"".join(parts)).hexdigest())


def _with_precisions(layer: Layer, precision: Tensor) -> Layer:
    """A machine or a mixture had one precision for each column, which was 0 for a discrete unit."""
    return Layer(
        tuple(
            block.with_parameters({name: precision[own].clone() for name in block.parameters})
            for block, _, own in layer.spans
        )
    )


def _machine(
    layers: tuple[Layer, ...], n_visible: int, weights: Tensor, bias: Tensor, precision: Tensor,
    mask: Tensor | None,
) -> Machine:  # fmt: skip
    layers = tuple(map(_with_precisions, layers, precision.split([x.width for x in layers])))
    return Machine(
        layers, n_visible, (Symmetric if len(layers) == 1 else Dense)(weights, mask), bias
    )


def _mixture(units: Layer, log_shares: Tensor, fields: Tensor, precision: Tensor) -> Mixture:
    return Mixture(_with_precisions(units, precision), log_shares, fields)


def _numbers(nonnegative: Tensor, **fields: Tensor) -> Numbers:
    """Of a column's range, it is known only whether it stays above zero."""
    high = torch.full(nonnegative.shape, math.inf, dtype=torch.float64)
    return Numbers(low=torch.where(nonnegative, 0, -high), high=high, **fields)


def _units(name: str, size: int, n_states: int) -> Any:
    return BY_NAME["units"].build(name, size, n_states, None)


_BUILDERS: dict[str, Any] = {
    "machine": _machine,
    "mixture": _mixture,
    "numbers": _numbers,
    "trained": Trained,
    **{name: partial(_units, name) for name in FAMILIES},
}


def _settings(l1_reach: float = 0.0, **fields: Any) -> Settings:
    """Some files of format 3 name the reach of a penalty, which played a part only in the fit."""
    return Settings(**fields)


def records_of(version: int) -> dict[str, Record]:
    builders = _BUILDERS if version < 3 else {"settings": _settings}
    return BY_NAME | {name: Record(name, {}, build) for name, build in builders.items()}


def _checkpoint(journal: Journal) -> Unfinished:
    for state in (state for states in journal.states.values() for state in states):
        for key in [key for key in state if key.endswith(".precision")]:
            prefix = key.removesuffix("precision")
            visible = state.pop(key)[: len(state[f"{prefix}weights"])]
            if visible.any():
                state[key] = visible[visible > 0]
            for name in _PAIR_TENSORS:  # Format 1 has none. From zeros, they are made afresh.
                state.setdefault(f"{prefix}pairs.{name}", torch.zeros(()))
    return Unfinished(journal, None)


def journal_for(journal: Journal, schema: Schema) -> Journal:
    """A checkpoint with no schema relies on finding the same one again.

    Whole numbers, and columns of two values, are now mapped to their units in another way, which
    the saved weights do not suit. Such a run starts over, with its seed and its settings.
    """
    numbers = schema.numbers
    if numbers is None or not (numbers.whole.any() or numbers.only_atoms.any()):
        return journal
    return replace(journal, done={}, states={}, figures={}, history=[])


def _body(kind: str, state: dict[str, Any], activations: list[Any]) -> Body:
    if kind == "RBM":
        return Restricted(state["_trained"], activations[0])
    if kind in ("BoltzmannMachine", "DBM"):
        return (Deep if kind == "DBM" else Connected)(state["_trained"])
    if kind == "DBN":
        return Belief(state["_first"], state["_net"], state["_top"], activations)
    parts = state["_first"], state["_network"], len(activations)
    if state.get("_top") is None:
        return FeedForward(*parts)
    return LabelledBelief(*parts, state["_net"], state["_top"])


def model_of(kind: str, state: dict[str, Any]) -> Fitted[Body] | Unfinished:
    if "_journal" in state:
        return _checkpoint(state["_journal"])
    settings = state["settings_"] if isinstance(state["settings_"], list) else [state["settings_"]]
    body, targets = _body(kind, state, [own.activations for own in settings]), None
    if "target_names_" in state:
        numbers = state.get("_target_mean"), state.get("_target_scale")
        classes, dtype = state.get("_classes", (None, None))
        targets = Targets(state["target_names_"], classes, dtype, *numbers)
    known = state["_schema"], body, state["_seed"], settings, state["_history"], state["_n_draws"]
    return Fitted(*known, targets=targets)
