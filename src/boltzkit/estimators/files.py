"""Estimators to and from model files."""

import importlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ..atomic import check_output
from ..backends import devices
from ..fitted.body import Body
from ..fitted.model import Fitted
from ..fitted.unfinished import Unfinished
from ..io.model_files import container
from ..io.model_files.container import FilePath
from . import parameters
from .isolation import isolated

if TYPE_CHECKING:
    from .base import Estimator

_KINDS = "RBM", "BoltzmannMachine", "DBM", "DBN", "DBNClassifier", "DBNRegressor", "DBNAutoencoder"
# The parameters that say where and how a run goes on, and not what it learns.
_SURROUNDINGS = "callbacks", "checkpoint", "device", "distributed", "verbose"


class Stopped(NamedTuple):
    """A loaded checkpoint, and the parameters that it must go on with."""

    run: Unfinished
    parameters: dict[str, Any]


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def write(
    estimator: "Estimator", given: dict[str, Any], state: Fitted[Body] | Unfinished, path: FilePath
) -> None:
    cls = type(estimator)
    kind = next(
        x for x in cls.__mro__ if x.__name__ in _KINDS and x.__module__.startswith("boltzkit.")
    )
    given = given | {"callbacks": None, "checkpoint": None}
    content = {
        "kind": kind.__name__,
        "subclass": None if cls is kind else _full_name(cls),
        "parameters": {name: parameters.savable(value) for name, value in given.items()},
        "state": state,
    }
    container.write(path, content)


def save(estimator: "Estimator", path: FilePath) -> None:
    check_output(path)
    given, stopped = estimator.get_params(deep=False), getattr(estimator, "_stopped", None)
    if stopped is not None:
        write(estimator, given | stopped.parameters, stopped.run, path)
        return
    model = estimator._model
    if hasattr(estimator, "_learner"):  # A stream's rows are gone, so a chain may sit on one.
        bottom = replace(model.body.bottom, chains=None)
        model = replace(model, body=replace(model.body, bottom=bottom))
    settings = [replace(x, sampler=parameters.savable(x.sampler)) for x in model.settings]
    write(estimator, given, replace(model, settings=settings), path)


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in reversed(children):  # A class that was defined again comes first.
        yield child
        yield from _descendants(child)


def _unfitted(content: dict[str, Any], path: FilePath) -> Any:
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
def load(path: FilePath, device: str | torch.device | None = None) -> Any:
    """Open a model or a checkpoint that `save` wrote.

    By default it goes to the device that it was saved from, or to the CPU if that is not here.
    """
    content = container.read(path)
    estimator, state = _unfitted(content, path), content["state"]
    if isinstance(state, Unfinished):
        given = estimator.get_params(deep=False)
        learning = {name: value for name, value in given.items() if name not in _SURROUNDINGS}
        estimator._stopped, estimator.checkpoint = Stopped(state, learning), path
    else:
        estimator._adopt(state)
        estimator.checkpoint = None
    if device is None:
        try:
            devices.resolve(device := estimator.device)
        except ValueError:
            device = "auto"
    estimator.device = device
    return estimator if devices.resolve(device) == devices.CPU else estimator.to(device)
