"""Settings that follow from the size of the data and of the machine."""

import math
from typing import Any

from ..learning.settings import RECONSTRUCTION_RULES, Settings
from ..models.machine import Machine

_MOST_WEIGHT_UPDATES = 4 * 10**9  # about two minutes on two cores


def _clip(value: float, low: float, high: float) -> float:
    return max(low, min(high, value))


def n_hidden(visible_width: int) -> int:
    return 16 * math.ceil(_clip(4 * visible_width, 64, 256) / 16)


def batch_size(evidence: float) -> int:
    return 64 if evidence < 1_000 else 128 if evidence < 10_000 else 256


def weight_scale(machine: Machine) -> int:
    """How many times as large the weights would be, were each layer of spins coded as bits.

    Rates and penalties follow it, so that the coding makes no difference to what is learned.
    """
    return 1 if machine.is_lateral else 2 ** sum(layer.is_spins for layer in machine.layers)


def settings(machine: Machine, evidence: float, chosen: dict[str, Any]) -> Settings:
    """`chosen` holds the user's settings, which win. `evidence` is the number of rows."""
    rule, n_weights = chosen["rule"], machine.weights.numel()
    fan = math.sqrt(n_weights)  # the inputs of a typical unit
    unrolled = rule in RECONSTRUCTION_RULES
    optimizer = chosen.get("optimizer", "preconditioned")
    # A scaled step moves each weight by about the rate, and a field by that times sqrt(fan).
    rate = _clip(0.5 / math.sqrt(fan), 0.002, 0.1 if machine.units.is_discrete else 0.025)
    if optimizer == "sgd":
        rate = 0.05 if machine.units.is_discrete else 0.005
    scale = 1 if unrolled else weight_scale(machine)
    rate /= scale**2 if optimizer == "sgd" else scale
    momentum = chosen.get("momentum", 0.9 if optimizer == "adam" else 0.0)
    rate *= 0.3 if optimizer == "adam" else 1 - momentum
    n_sweeps = chosen.get("n_sweeps", 1 if unrolled or rule == "cd" else 10)
    # The rest of an update costs about as much as ten sweeps.
    affordable = max(1_000, _MOST_WEIGHT_UPDATES / n_weights * 20 / (10 + min(n_sweeps, 10)))
    batch = chosen.get("batch_size", batch_size(evidence))
    defaults: dict[str, Any] = {
        "n_updates": 100
        * round(min(_clip(40 * math.sqrt(evidence), 1_500, 10_000), affordable) / 100),
        "batch_size": batch,
        "n_chains": batch,
        "n_sweeps": n_sweeps,
        "sampler": "gibbs" if optimizer == "sgd" else "jumps",  # SGD is for the textbook algorithm
        "optimizer": optimizer,
        "learning_rate": rate,
        "momentum": momentum,
        "centered": True,
        "smoothing": 0.5 / max(evidence, 100)
        if optimizer == "preconditioned" and not unrolled
        else 0.0,
        "l1": 0.0,
        # A Gaussian prior, which is wider where a unit has few inputs.
        "l2": scale**2 * min(6.0, fan / 30) / max(evidence, 500),
    }
    if rule == "pseudo_likelihood" and machine.units.width > machine.units.size:
        # The usual strength for protein families (Ekeberg et al. 2013), on the biases too.
        defaults["l2"] = min(0.02, 100 / evidence)
        defaults["bias_l2"] = chosen.get("l2", defaults["l2"])
    return Settings(**defaults | chosen)
