"""What a user's callback is told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Progress:
    """One new row of `history_`.

    Attributes:
        stage: The part of the run, such as "Training", a trial of the search, or "Layer 2".
        update: How many updates the stage has made; None in the row that scores a trial.
        measures: The row's other figures.
    """

    stage: str
    update: int | None
    measures: dict[str, float]
    _view: Callable[[], Any] = field(repr=False)

    @cached_property
    def model(self) -> Any:
        """A copy of the model as it stands, made on first use, so use it within the callback.

        It is a fitted estimator while a whole RBM, fully connected machine or DBM learns. In the
        stages of a stack, it is the bare machine or network that learns.
        """
        return self._view()


Callback = Callable[[Progress], bool | None]  # True stops the run.
