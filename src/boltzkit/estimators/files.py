"""Estimators to and from model files."""

import importlib
import warnings
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import torch

from .. import storage
from ..data.columns import Column
from ..data.numbers import Numbers
from ..data.schema import Schema
from ..kernels import devices
from ..learning.settings import Settings
from ..learning.trained import Trained
from ..likelihood.estimate import Estimate
from ..models.belief_net import BeliefNet
from ..models.machine import Machine
from ..models.mixture import Mixture
from ..models.network import Network
from ..units import FAMILIES, Layer
from . import migrations, parameters
from .isolation import isolated
from .run import Journal

# These names, and the fields of these classes, are the file format. To change either, raise
# `storage.FORMAT_VERSION` and migrate older trees as they are read.
RECORDS: dict[str, type] = {
    "belief_net": BeliefNet,
    "column": Column,
    "estimate": Estimate,
    "journal": Journal,
    "layer": Layer,
    "machine": Machine,
    "mixture": Mixture,
    "network": Network,
    "numbers": Numbers,
    "schema": Schema,
    "settings": Settings,
    "trained": Trained,
    **FAMILIES,
}
_KINDS = (
    "RBM",
    "BoltzmannMachine",
    "DBM",
    "DBN",
    "DBNClassifier",
    "DBNRegressor",
    "DBNAutoencoder",
)


_ON_DEVICE = BeliefNet, Machine, Mixture, Network, Trained


def moved(value: Any, device: torch.device, seen: dict[int, Any]) -> Any:
    """A fitted state with its models on this device. What was shared stays shared."""
    if isinstance(value, dict):
        return {key: moved(item, device, seen) for key, item in value.items()}
    if isinstance(value, list):
        return [moved(item, device, seen) for item in value]
    if id(value) not in seen and isinstance(value, torch.Tensor):
        seen[id(value)] = value.to(device)
    elif id(value) not in seen and isinstance(value, _ON_DEVICE):
        own = {field.name: getattr(value, field.name) for field in fields(value)}
        seen[id(value)] = type(value)(**moved(own, device, seen))
    return seen.get(id(value), value)


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def save(cls: type, given: dict[str, Any], state: dict[str, Any], path: storage.FilePath) -> None:
    """`given` are the parameters of an estimator of this class."""
    kind = next(
        x for x in cls.__mro__ if x.__name__ in _KINDS and x.__module__.startswith("boltzkit.")
    )
    given = {name: parameters.savable(value) for name, value in given.items()}
    content = {"kind": kind.__name__, "parameters": given, "state": state}
    if cls is not kind:
        content["subclass"] = _full_name(cls)
    storage.write(path, content, RECORDS)


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in reversed(children):  # A class that was defined again comes first.
        yield child
        yield from _descendants(child)


def _unfitted(content: dict[str, Any], path: storage.FilePath) -> Any:
    """A user's subclass is used only if it is already defined: a file never imports code."""
    if content.get("kind") not in _KINDS:
        raise ValueError(f"{path} holds an unknown kind of model. Upgrade boltzkit.")
    kind = getattr(importlib.import_module("boltzkit"), content["kind"])
    given, subclass = content["parameters"], content.get("subclass")
    for cls in _descendants(kind):
        if _full_name(cls) == subclass:
            return cls(**given)
    known = {name: given[name] for name in kind._get_param_names() if name in given}
    if subclass or len(known) < len(given):
        warnings.warn(
            f"{path} holds a {subclass or 'subclass'}, which is not defined here, so it opens as "
            f"a plain {kind.__name__}. Import or define the class before loading.", stacklevel=2,
        )  # fmt: skip
    return kind(**known)


@isolated
def load(path: storage.FilePath, device: str | torch.device | None = None) -> Any:
    """Open a model or a checkpoint that `save` wrote.

    By default it goes to the device that it was saved from, or to the CPU if that is not here.
    """
    content = storage.read(path, lambda version: migrations.records_of(version, RECORDS))
    model = _unfitted(content, path)
    model._restore(content["state"], path)
    if device is None:
        try:
            devices.resolve(device := model.device)
        except ValueError:
            device = "auto"
    model.device = device
    return model if devices.resolve(device) == devices.CPU else model.to(device)
