"""Estimators to and from model files."""

import importlib
from typing import Any

from .. import storage
from ..data.columns import Column
from ..data.numbers import Numbers
from ..data.schema import Schema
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


def save(model: Any, state: dict[str, Any], path: storage.FilePath) -> None:
    kind = next(cls.__name__ for cls in type(model).__mro__ if cls.__name__ in _KINDS)
    given = {name: parameters.savable(value) for name, value in model.get_params().items()}
    storage.write(path, {"kind": kind, "parameters": given, "state": state}, RECORDS)


def load(path: storage.FilePath) -> Any:
    """Open a model or a checkpoint that `save` wrote. It comes back on the CPU."""
    content = storage.read(path, RECORDS)
    if content.get("kind") not in _KINDS:
        raise ValueError(f"{path} holds an unknown kind of model. Upgrade boltzkit.")
    model = getattr(importlib.import_module("boltzkit"), content["kind"])(**content["parameters"])
    model._restore(content["state"], path)
    return model
