"""All that a run has done. A resumed run retraces its steps and skips the work found here."""

from dataclasses import dataclass, field

from torch import Tensor

Record = dict[str, str | float]  # a row of the history: the stage, the update and its measures


@dataclass(eq=False)
class Journal:
    seed: int
    fingerprint: str  # of the training data
    n_ranks: int
    done: dict[str, int] = field(default_factory=dict)  # updates, by stage
    states: dict[str, list[dict[str, Tensor]]] = field(default_factory=dict)  # by stage and rank
    figures: dict[str, float] = field(default_factory=dict)
    history: list[Record] = field(default_factory=list)
