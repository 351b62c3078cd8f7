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
    "Imputer": "estimators.imputer",
    "Estimate": "likelihood.estimate",
    "Diagnostics": "fitted.diagnostics",
    "Progress": "estimators.callbacks",
    "DivergenceError": "learning.loop",
    "RunawayError": "learning.trained",
    "load": "estimators.files",
    "read": "io.data_files",
    "read_alignment": "io.data_files.families",
    "Alignment": "tables.families",
    "write": "io.data_files",
    "sequence_weights": "tables.alignments",
    "sequence_clusters": "tables.alignments",
    "split_by_cluster": "tables.alignments",
}

if TYPE_CHECKING:
    from .estimators.autoencoder import DBNAutoencoder as DBNAutoencoder
    from .estimators.boltzmann_machine import BoltzmannMachine as BoltzmannMachine
    from .estimators.callbacks import Progress as Progress
    from .estimators.classifier import DBNClassifier as DBNClassifier
    from .estimators.dbm import DBM as DBM
    from .estimators.dbn import DBN as DBN
    from .estimators.files import load as load
    from .estimators.imputer import Imputer as Imputer
    from .estimators.rbm import RBM as RBM
    from .estimators.regressor import DBNRegressor as DBNRegressor
    from .fitted.diagnostics import Diagnostics as Diagnostics
    from .io.data_files import read as read
    from .io.data_files import write as write
    from .io.data_files.families import read_alignment as read_alignment
    from .learning.loop import DivergenceError as DivergenceError
    from .learning.trained import RunawayError as RunawayError
    from .likelihood.estimate import Estimate as Estimate
    from .tables.alignments import sequence_clusters as sequence_clusters
    from .tables.alignments import sequence_weights as sequence_weights
    from .tables.alignments import split_by_cluster as split_by_cluster
    from .tables.families import Alignment as Alignment

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
