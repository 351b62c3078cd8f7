"""Checks of what users pass."""

import math
import os
import secrets
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from scipy import sparse

from ..backends import devices, random
from ..learning.settings import OPTIMIZERS, SAMPLERS, Activations, Chosen
from ..models.activation import UNITS_OF
from ..sampling import Sampler
from ..sampling.external import Chained, is_dimod_sampler
from ..tables.containers import dense
from ..units import FAMILIES, Units, name_of

RandomState = int | np.random.RandomState | np.random.Generator | None
Activation = str | tuple[str | None, str | None] | None

HIDDEN_TYPES = ("auto", "binary", "spin", "gaussian", "relu")
_LEAST = {"n_updates": 0, "batch_size": 1, "n_chains": 1, "n_sweeps": 1}
_REALS = "learning_rate", "momentum", "l1", "l2"
_OPTIONS = {"optimizer": OPTIMIZERS, "sampler": SAMPLERS, "centered": (True, False)}
_SETTINGS = *_LEAST, *_REALS, *_OPTIONS
_MOST_ROWS_AT_ONCE = 2**20


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {limits}, but got {value!r}.")
    return int(value)


def number(name: str, value: Any, *, zero: bool = True, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below or (value == 0 and not zero):
        limits = "at least 0" if zero else "above 0"
        limits += "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a number {limits}, but got {value!r}.")
    return float(value)


def one_of(name: str, value: Any, options: Collection[Any]) -> Any:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise ValueError(f"{name} must be one of {tuple(options)}, but got {value!r}.")
    return value


def sizes(hidden_sizes: Any, fewest: int) -> list[int]:
    listed = [hidden_sizes] if isinstance(hidden_sizes, Integral) else hidden_sizes
    is_listed = isinstance(listed, Sequence | np.ndarray) and not isinstance(listed, str)
    if not is_listed or len(listed) < fewest:
        raise ValueError(
            f"hidden_sizes must list {fewest} or more layer sizes, but got {hidden_sizes!r}."
        )
    return [whole("Each of hidden_sizes", size, 1) for size in listed]


def for_each_layer(name: str, value: Any, n_layers: int) -> list[Any]:
    listed = list(value) if isinstance(value, list | tuple) else [value] * n_layers
    if len(listed) != n_layers:
        raise ValueError(
            f"{name} lists {len(listed)} values for {n_layers} layers. Give one, or one a layer."
        )
    return listed


def rules(rule: Any, options: Collection[str], n_layers: int) -> list[str]:
    return [one_of("rule", own, options) for own in for_each_layer("rule", rule, n_layers)]


def unit_type(hidden: Any, options: Collection[str]) -> Any:
    """Check that it is one of the options, or the user's own type of units."""
    if isinstance(hidden, type) and issubclass(hidden, Units):
        return hidden if name_of(hidden) not in FAMILIES else unit_type(hidden.name, options)
    return one_of("hidden", hidden, options)


def mask(given: Any, shape: tuple[int, int]) -> torch.Tensor:
    array = dense(given)
    if array.shape != shape or not np.isin(array, (0, 1)).all():
        raise ValueError(
            f"mask must be a {shape[0]} x {shape[1]} array of 0 and 1, but has shape {array.shape}."
        )
    return torch.from_numpy(array.astype(bool))


def graph(given: Any, size: int) -> sparse.csr_array:
    """Check a symmetric mask, which may be sparse and large, and return it without its diagonal."""
    edges = given if sparse.issparse(given) else mask(given, (size, size)).numpy()
    edges = sparse.csr_array(edges, copy=True)
    edges.sum_duplicates()
    if edges.shape != (size, size) or not np.isin(edges.data, (0, 1)).all():
        raise ValueError(
            f"mask must be a {size} x {size} array of 0 and 1, but has shape {edges.shape} and "
            f"the values {np.unique(edges.data)[:5].tolist()}."
        )
    if (edges != edges.T).nnz:
        raise ValueError("mask must be symmetric. Use mask | mask.T.")
    upper = sparse.triu(edges != 0, 1, "csr")
    return upper + upper.T


def couplings(given: Any, bias: Any) -> tuple[np.ndarray | sparse.csr_array, np.ndarray]:
    """Check the parameters of a fully connected machine, and return float32 copies."""
    matrix = sparse.csr_array(given, dtype=np.float32) if sparse.issparse(given) else array(given)
    bias = np.zeros(matrix.shape[:1], np.float32) if bias is None else array(bias)
    if bias.ndim != 1 or matrix.shape != bias.shape * 2 or not len(bias):
        raise ValueError(
            "couplings must be square, with a bias for each unit, but the shapes are "
            f"{matrix.shape} and {bias.shape}."
        )
    largest = abs(matrix).max()
    if not (np.isfinite(largest) and np.isfinite(bias).all()):
        raise ValueError("The parameters must be finite numbers.")
    if (abs(matrix - matrix.T) - 1e-5 * abs(matrix)).max() > 1e-6 or matrix.diagonal().any():
        raise ValueError(
            "couplings must be symmetric, with a zero diagonal. Use (J + J.T) / 2, less its "
            "diagonal."
        )
    return (matrix + matrix.T) / 2, bias


def activations(activation: Activation) -> Activations:
    pair = activation if isinstance(activation, list | tuple) else (None, activation)
    if len(pair) != 2:
        raise ValueError(
            f"activation must be a name or a (visible, hidden) pair, but got {activation!r}."
        )
    visible, hidden = (one_of("activation", name, (None, *UNITS_OF)) for name in pair)
    return visible, hidden


def chosen_settings(parameters: Mapping[str, Any]) -> Chosen:
    """Check and return the training settings that the user gave. The rule is left to the caller."""
    chosen: Chosen = {}
    for name in _SETTINGS:
        if (x := parameters[name]) is None or (isinstance(x, str) and x == "auto"):
            continue
        if name in _LEAST:
            most = _MOST_ROWS_AT_ONCE if name in ("batch_size", "n_chains") else math.inf
            chosen[name] = whole(name, x, _LEAST[name], most)
        elif name in _REALS:
            below = 1 if name == "momentum" else math.inf
            chosen[name] = number(name, x, zero=name != "learning_rate", below=below)
        elif name == "sampler" and isinstance(x, Sampler):
            chosen[name] = x
        elif name == "sampler" and is_dimod_sampler(x):
            chosen[name] = Chained(x)
        else:
            chosen[name] = one_of(name, x, _OPTIONS[name])
    return chosen


def check_shared(parameters: Mapping[str, Any]) -> None:
    """Check the parameters that every estimator has."""
    chosen_settings(parameters)
    one_of("distributed", parameters["distributed"], (True, False))
    devices.resolve(parameters["device"])
    callbacks = parameters["callbacks"]
    are_functions = isinstance(callbacks, Sequence) and all(map(callable, callbacks))
    if callbacks is not None and not are_functions:
        raise ValueError(f"callbacks must be a list of functions, but got {callbacks!r}.")


def seed(random_state: RandomState) -> int:
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8)) >> 1
    return random.derive(whole("random_state", random_state, 0))


def array(values: Any) -> np.ndarray:
    """Return a float32 copy of an array or a tensor."""
    if isinstance(values, torch.Tensor):
        values = values.detach().float().cpu().numpy()
    return np.array(values, np.float32, order="C")


def are_equal(one: Any, other: Any) -> bool:
    """Tell whether two values of a parameter mean the same."""
    one, other = savable(one), savable(other)
    if sparse.issparse(one) or sparse.issparse(other):
        if np.shape(one) != np.shape(other):
            return False
        return not (sparse.csr_array(one) != sparse.csr_array(other)).nnz
    if isinstance(one, np.ndarray | torch.Tensor) or isinstance(other, np.ndarray | torch.Tensor):
        return np.array_equal(one, other)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(are_equal, one, other))
    return bool(one == other)


def savable(value: Any) -> Any:
    """Return a parameter as a model file can hold it."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None
    if (hasattr(value, "step") and isinstance(value, Sampler)) or is_dimod_sampler(value):
        # Only its name is kept.
        return f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, range):
        return tuple(value)
    if sparse.issparse(value):
        return sparse.csr_array(value)
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    return str(value) if isinstance(value, os.PathLike | torch.device) else value
