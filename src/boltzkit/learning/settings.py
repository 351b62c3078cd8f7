"""The choices that define a training run."""

from dataclasses import dataclass

from ..sampling import Sampler

Activations = tuple[str | None, str | None]  # visible, hidden; None is the units' mean
Chosen = dict[str, object]  # the fields of `Settings` that the user gave, with the rule

LIKELIHOOD_RULES = ("pcd", "cd", "exact")
RECONSTRUCTION_RULES = ("cross_entropy", "mse")
OPTIMIZERS = ("preconditioned", "sgd", "rmsprop", "adam", "newton")
SAMPLERS = ("jumps", "gibbs", "tempering", "clusters")


@dataclass(frozen=True)
class Settings:
    rule: str
    n_updates: int
    batch_size: int
    n_chains: int
    n_sweeps: int
    sampler: str | Sampler
    optimizer: str
    learning_rate: float
    momentum: float
    centered: bool
    l1: float
    l2: float
    smoothing: float = 0.0  # no state is learned as rarer than this share of an even chance
    bias_l2: float = 0.0
    l2_by_pair: bool = False  # In a Potts model, `l2` is then that of a typical pair of sites.
    label_weight: float = 0.0  # above 0 if the last visible unit is a class label
    activations: Activations = (None, None)
    fit_bias: bool = True
    long_run: int = 1200  # A run of this many updates seeks stray modes more often near its end.
    decay_power: int = 1  # The rate is in proportion to this power of the updates that are left.
    hold: float = 0.0  # the share of the updates that pass before the rate begins to fall
