"""Boltzmann machines: fully connected, restricted, deep belief networks and deep machines."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package does not load PyTorch.
_HOMES = {
    "RBM": "estimators.rbm",
    "BoltzmannMachine": "estimators.boltzmann_machine",
    "DBM": "estimators.dbm",
    "DBN": "estimators.dbn",
    "DBNClassifier": "estimators.classifier",
    "DBNRegressor": "estimators.regressor",
    "DBNAutoencoder": "estimators.autoencoder",
    "Estimate": "likelihood.estimate",
    "Diagnostics": "estimators.diagnostics",
    "DivergenceError": "learning.loop",
    "load": "estimators.files",
    "read": "data.files",
    "write": "data.files",
    "sequence_weights": "data.alignments",
}

if TYPE_CHECKING:
    from .data.alignments import sequence_weights as sequence_weights
    from .data.files import read as read
    from .data.files import write as write
    from .estimators.autoencoder import DBNAutoencoder as DBNAutoencoder
    from .estimators.boltzmann_machine import BoltzmannMachine as BoltzmannMachine
    from .estimators.classifier import DBNClassifier as DBNClassifier
    from .estimators.dbm import DBM as DBM
    from .estimators.dbn import DBN as DBN
    from .estimators.diagnostics import Diagnostics as Diagnostics
    from .estimators.files import load as load
    from .estimators.rbm import RBM as RBM
    from .estimators.regressor import DBNRegressor as DBNRegressor
    from .learning.loop import DivergenceError as DivergenceError
    from .likelihood.estimate import Estimate as Estimate

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
