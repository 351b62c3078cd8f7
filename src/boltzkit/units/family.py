"""What a unit type must provide."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

Slope = tuple[float, float, float]  # a + b mean + c mean^2
FLAT: Slope = (1.0, 0.0, 0.0)


@dataclass(frozen=True)
class Units(ABC):
    """A block of like units, each with density exp(field . features(x) - precision x^2 / 2).

    States have a column for each unit; fields, features and precisions have `width` columns.
    """

    size: int
    n_states: int = 0  # 0 for real-valued units

    name: ClassVar[str]
    kind: ClassVar[int]  # the kernels' code for the type
    slope: ClassVar[Slope | None] = None  # of the mean by the field, if the mean alone fixes it

    @property
    def width(self) -> int:
        return self.size

    def features(self, state: Tensor) -> Tensor:
        return state

    def total(self, states: Tensor) -> Tensor:
        """The features, summed over rows."""
        return states.sum(0)

    def nth_state(self, n: Tensor) -> Tensor:
        """The states of discrete units, by their number."""
        return n

    @abstractmethod
    def log_normaliser(self, field: Tensor, precision: Tensor) -> Tensor:
        """A value for each unit."""

    @abstractmethod
    def mean(self, field: Tensor, precision: Tensor) -> Tensor:
        """The mean of the features."""

    @abstractmethod
    def pull_back(self, field: Tensor, precision: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        """`error` times the mean's derivative by the field, which is the features' covariance.

        `error` may be overwritten.
        """

    @abstractmethod
    def draw(self, field: Tensor, precision: Tensor, u: Tensor) -> Tensor:
        """States, from one uniform number for each unit."""

    @abstractmethod
    def field_for(self, mean: Tensor, precision: Tensor) -> Tensor:
        """The field that gives this mean."""
