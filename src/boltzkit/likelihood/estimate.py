"""A figure that says how far to trust it."""

import math
from dataclasses import dataclass
from typing import Literal

Kind = Literal["exact", "annealed", "bound"]


@dataclass(frozen=True)
class Estimate:
    """A log-likelihood or a log partition function, in nats.

    Attributes:
        value: The least flattering of `forward`, `reverse` and any bound that is known.
        stderr: The Monte Carlo error of log Z, with any gap between its two runs, and of whatever
            was sampled for each row. It leaves out the spread between rows.
        kind: `"exact"`, `"annealed"`, or `"bound"` for a lower bound on the likelihood.
        reliable: False if the two runs disagree, if a few chains carry either one, or if the search
            for modes shows that they have missed some.
        forward: The figure from annealing towards the model.
        reverse: The figure from annealing away from it.
    """

    value: float
    stderr: float
    kind: Kind
    reliable: bool
    forward: float
    reverse: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if self.stderr == 0:
            return f"{self.value:.3f} nats ({self.kind})"
        if self.forward == self.reverse:
            return f"{self.value:.3f} +/- {self.stderr:.3f} nats ({self.kind})"
        runs = f"forward {self.forward:.3f}, reverse {self.reverse:.3f}"
        verdict = "" if self.reliable else "; UNRELIABLE"
        return f"{self.value:.3f} +/- {self.stderr:.3f} nats ({self.kind}: {runs}{verdict})"


def normalised(unnormalised: float, error: float, log_z: Estimate, is_bound: bool) -> Estimate:
    """The log-likelihood that goes with an unnormalised one and its Monte Carlo error."""
    return Estimate(
        unnormalised - log_z.value,
        math.hypot(error, log_z.stderr),
        "bound" if is_bound else log_z.kind,
        log_z.reliable,
        unnormalised - log_z.forward,
        unnormalised - log_z.reverse,
    )
