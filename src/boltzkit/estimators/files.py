"""Estimators to and from model files."""

import importlib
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
from . import parameters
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


def save(model: Any, state: dict[str, Any], path: storage.FilePath) -> None:
    kind = next(cls.__name__ for cls in type(model).__mro__ if cls.__name__ in _KINDS)
    given = {name: parameters.savable(value) for name, value in model.get_params().items()}
    storage.write(path, {"kind": kind, "parameters": given, "state": state}, RECORDS)


def load(path: storage.FilePath, device: str | torch.device | None = None) -> Any:
    """Open a model or a checkpoint that `save` wrote.

    By default it goes to the device that it was saved from, or to the CPU if that is not here.
    """
    content = storage.read(path, RECORDS)
    if content.get("kind") not in _KINDS:
        raise ValueError(f"{path} holds an unknown kind of model. Upgrade boltzkit.")
    model = getattr(importlib.import_module("boltzkit"), content["kind"])(**content["parameters"])
    model._restore(content["state"], path)
    if device is None:
        try:
            devices.resolve(device := model.device)
        except ValueError:
            device = "auto"
    model.device = device
    return model if devices.resolve(device) == devices.CPU else model.to(device)
