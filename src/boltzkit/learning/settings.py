"""The choices that define a training run."""

from dataclasses import dataclass

Activations = tuple[str | None, str | None]  # visible, hidden; None is the units' mean

LIKELIHOOD_RULES = ("pcd", "cd", "exact")
RECONSTRUCTION_RULES = ("cross_entropy", "mse")
OPTIMIZERS = ("preconditioned", "sgd", "rmsprop", "adam")
SAMPLERS = ("jumps", "gibbs", "tempering")


@dataclass(frozen=True)
class Settings:
    rule: str
    n_updates: int
    batch_size: int
    n_chains: int
    n_sweeps: int
    sampler: str
    optimizer: str
    learning_rate: float
    momentum: float
    centered: bool
    l1: float
    l2: float
    activations: Activations = (None, None)
