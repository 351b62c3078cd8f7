"""The one training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from torch import Tensor

UPDATES_A_MEASURE, _MOST_MEASURES = 50, 100  # a long run measures more seldom


class Batch(NamedTuple):
    """This rank's share of an update's rows. They weigh alike, unless they have `shares`."""

    rows: Tensor  # unit states, NaN where missing
    counters: Tensor  # a random stream for each row
    numbers: np.ndarray  # where each row stands in the data
    targets: Tensor | None = None
    shares: Tensor | None = None


Batches = Callable[[int], Batch]  # from the update's number alone, so that a run can resume
Measures = dict[str, float]


class Learner(Protocol):
    def update(self, number: int, batch: Batch, rate: float) -> None: ...

    def measure(self) -> Measures:
        """Figures about the last update. Raises if training diverged."""

    def state(self) -> dict[str, Tensor]:
        """Every tensor that updates write to."""

    def restored(self) -> None:
        """Called after the tensors of `state` were overwritten."""

    def snapshot(self) -> object:
        """A copy of what is being learned."""


def prefixed(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in state.items()}


class DivergenceError(ValueError):
    """Training ran away."""

    @classmethod
    def at(cls, learning_rate: float) -> Self:
        return cls(
            f"Training diverged at learning_rate={learning_rate:g}: the weights ran away. Lower "
            "learning_rate, or leave it unset."
        )


@dataclass(frozen=True)
class Stage:
    """A run of updates whose rate falls to zero, or stays constant."""

    name: str
    learner: Learner
    batches: Batches
    n_updates: int
    learning_rate: float
    decay: bool = True
    should_stop: Callable[[], bool] = lambda: False
    updates_a_measure: int = UPDATES_A_MEASURE
    most_measures: int = _MOST_MEASURES
    decay_power: int = 1
    hold: float = 0.0  # the share of the updates before the rate falls
    constrain: Callable[[int], None] = lambda done: None  # follows each update


Callback = Callable[[Stage, int, Measures | None], None]  # after each update, with the count done


class Trainer(Protocol):
    """Runs stages, with whatever progress, history and checkpoints the caller wants."""

    is_stopped: bool  # The user has ended the run, so no stage makes another update.

    def train(self, stage: Stage) -> None: ...

    def remember(self, name: str, compute: Callable[[], float]) -> float:
        """A figure that a resumed run need not compute again."""


def train(stage: Stage, callbacks: Sequence[Callback] = (), done: int = 0) -> None:
    """Run the updates that follow the first `done`."""
    interval = max(stage.updates_a_measure, stage.n_updates // stage.most_measures)
    for number in range(done, stage.n_updates):
        if stage.should_stop():
            return
        left = min(1, (1 - stage.decay * number / stage.n_updates) / (1 - stage.hold))
        rate = stage.learning_rate * left**stage.decay_power
        stage.learner.update(number, stage.batches(number), rate)
        stage.constrain(number + 1)
        due = (number + 1) % interval == 0 or number + 1 == stage.n_updates
        measures = stage.learner.measure() if due else None
        for callback in callbacks:
            callback(stage, number + 1, measures)
