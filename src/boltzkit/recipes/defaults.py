"""Settings that follow from the size of the data and of the machine."""

import math
from typing import cast

from ..couplings import Sparse
from ..learning.settings import RECONSTRUCTION_RULES, Chosen, Settings
from ..models import graphs
from ..models.machine import Machine
from . import heuristics

_FEWEST_UPDATES, _SHORT_RUN, _MOST_UPDATES = 1_500, 2_000, 10_000
PLENTY = 100  # rows for each input of a unit; with more, the penalty hardly matters
_MOST_TEXTBOOK_SWEEPS, _FEW_WEIGHTS = 2, 2**17
_MOST_WEIGHT_UPDATES = 4 * 10**9  # about two minutes on two cores


def n_hidden(visible_width: int) -> int:
    return 16 * math.ceil(min(max(4 * visible_width, 64), 256) / 16)


def batch_size(effective_rows: float) -> int:
    return 64 if effective_rows < 1_000 else 128 if effective_rows < 10_000 else 256


def weight_scale(machine: Machine) -> int:
    """Return how many times as large the weights would be, were all spins coded as bits.

    Rates and penalties follow it, so that the coding makes no difference to what is learned.
    """
    is_scaled = heuristics.active.spin_scaling and not machine.is_lateral
    return 2 ** sum(layer.is_spins for layer in machine.layers) if is_scaled else 1


def _mixes_quickly(machine: Machine) -> bool:
    """A small RBM of bits or spins gains nothing from over five sweeps, and needs fewer updates."""
    is_two_valued = machine.units.is_discrete and machine.units.width == machine.units.size
    is_restricted = not (machine.is_lateral or machine.n_latent)
    return is_two_valued and is_restricted and machine.weights.numel() <= _FEW_WEIGHTS


def n_updates(machine: Machine, effective_rows: float, n_sweeps: int) -> int:
    """Return 40 sqrt(rows) within limits, or fewer where the machine is large or mixes quickly."""
    # The rest of an update costs about as much as ten sweeps.
    affordable = (
        _MOST_WEIGHT_UPDATES / max(1, machine.weights.numel()) * 20 / (10 + min(n_sweeps, 10))
    )
    wanted = 40 * math.sqrt(effective_rows)
    if _mixes_quickly(machine):
        wanted = min(wanted, max(0.75 * wanted, _SHORT_RUN))
    wanted = min(max(wanted, _FEWEST_UPDATES), _MOST_UPDATES)
    return 100 * round(min(wanted, max(1_000, affordable)) / 100)


def is_full_length(machine: Machine, settings: Settings, effective_rows: float) -> bool:
    """Tell whether a run is at least as long as the shortest default one."""
    usual = n_updates(machine, effective_rows, settings.n_sweeps)
    return settings.n_updates >= min(_FEWEST_UPDATES, usual)


def _slowed_for_depth(machine: Machine, rate: float) -> float:
    """Limit the steps of the weights between hidden layers, which no row holds in place.

    Like steps on all of them can lock both layers into one state, whatever the data.
    """
    if machine.is_lateral or not machine.n_latent or not heuristics.active.deep_slowing:
        return rate
    return max(rate / 3, min(rate, 2 / math.sqrt(machine.n_latent * machine.layers[1].size)))


def settings(machine: Machine, effective_rows: float, chosen: Chosen) -> Settings:
    """Complete the user's settings. A default follows other values, never who chose them."""

    def pick[T](name: str, default: T) -> T:
        return cast(T, chosen.get(name, default))

    rule, optimizer = pick("rule", "pcd"), pick("optimizer", "preconditioned")
    unrolled, is_discrete = rule in RECONSTRUCTION_RULES, machine.units.is_discrete
    scale = 1 if unrolled else weight_scale(machine)
    fan = machine.coupling.fan_in
    if optimizer == "sgd":
        rate = (0.05 if is_discrete else 0.005) / scale**2
    else:  # A scaled step moves each weight by about the rate, and a field by sqrt(fan) times that.
        rate = min(max(0.5 / math.sqrt(fan), 0.002), 0.1 if is_discrete else 0.025) / scale
        rate = _slowed_for_depth(machine, rate * scale) / scale
    momentum = pick("momentum", 0.9 if optimizer == "adam" else 0.0)
    # A Gaussian prior, which is wider where a unit has few inputs.
    l2, bias_l2 = pick("l2", scale**2 * min(6.0, fan / 30) / max(effective_rows, 500)), 0.0
    if rule == "pseudo_likelihood" and machine.units.width > machine.units.size:
        # The usual strength for Potts models (Ekeberg et al. 2013), on the biases too.
        l2 = bias_l2 = pick("l2", min(0.02, 100 / effective_rows))
    persistent_sweeps = 5 if _mixes_quickly(machine) else 10
    n_sweeps = pick("n_sweeps", 1 if unrolled or rule == "cd" else persistent_sweeps)
    batch = pick("batch_size", batch_size(effective_rows))
    smooths = heuristics.active.smoothing and not unrolled
    # A jump costs several times as much as such an update, which users choose for its speed.
    is_textbook = optimizer == "sgd" and n_sweeps <= _MOST_TEXTBOOK_SWEEPS
    # With plenty of rows and one best fit, the noise of the last steps is most of the error.
    is_convex = graphs.is_ising(machine) and not machine.n_latent
    settles = is_convex and optimizer == "preconditioned" and effective_rows >= PLENTY * fan
    moves = "clusters" if isinstance(machine.coupling, Sparse) else "jumps"
    return Settings(
        rule=rule,
        n_updates=pick("n_updates", n_updates(machine, effective_rows, n_sweeps)),
        batch_size=batch,
        n_chains=pick("n_chains", batch),
        n_sweeps=n_sweeps,
        sampler=pick("sampler", "gibbs" if is_textbook else moves),
        optimizer=optimizer,
        learning_rate=pick("learning_rate", rate * (0.3 if optimizer == "adam" else 1 - momentum)),
        momentum=momentum,
        centered=pick("centered", True),
        l1=pick("l1", 0.0),
        l2=l2,
        smoothing=pick("smoothing", 0.5 / max(effective_rows, 100) if smooths else 0.0),
        bias_l2=bias_l2,
        label_weight=pick("label_weight", 0.0),
        activations=pick("activations", (None, None)),
        fit_bias=pick("fit_bias", True),
        decay_power=3 if settles and heuristics.active.cubic_decay else 1,
    )
