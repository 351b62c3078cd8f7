"""What a unit type must provide."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import torch
from torch import Tensor

Slope = tuple[float, float, float]  # a + b mean + c mean^2
FLAT: Slope = (1.0, 0.0, 0.0)
Parameters = dict[str, Tensor]  # each has a value for each unit, along its last axis
DEFINED: dict[str, type["Units"]] = {}  # every type so far, by its name


class Units(ABC):
    """Each unit of a block has the law exp(field . features(x) + log_base(x)) / Z.

    A new type defines `log_normaliser`, `mean`, `draw` and `field_for`, and `log_base` unless all
    its states weigh alike. States have a column for each unit, and fields have `width` columns.

    A type may own parameters, which it lists in `initial_parameters`. `log_base` must be linear in
    them, so that annealing can blend two sets and a temperature can divide one.
    """

    name: ClassVar[str]  # in `column_types_` and in model files; by default the class's own
    n_states: int = 0  # 0 if there are too many to enumerate
    initial_parameters: ClassVar[dict[str, float]] = {}
    feature_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    slope: ClassVar[Slope | None] = None  # of the mean by the field, if the mean alone fixes it
    kernel_code: ClassVar[int | None] = None

    def __init_subclass__(cls) -> None:
        # A subclass may change any formula, so it inherits no shortcut that rests on them.
        own = vars(cls)
        cls.name = own.get("name", cls.__name__.lower())
        cls.slope, cls.kernel_code = own.get("slope"), own.get("kernel_code")
        DEFINED[cls.name] = cls

    def __init__(self, size: int) -> None:
        self.size = size
        self.parameters = self._initial()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size})"

    @abstractmethod
    def log_normaliser(self, field: Tensor) -> Tensor:
        """Return log Z for each unit."""

    @abstractmethod
    def mean(self, field: Tensor) -> Tensor:
        """Return the mean of the features, which is the derivative of log Z by the field."""

    @abstractmethod
    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        """Draw states, from one uniform number for each unit."""

    @abstractmethod
    def field_for(self, mean: Tensor) -> Tensor:
        """Return the field that gives this mean."""

    def log_base(self, states: Tensor) -> Tensor:
        """Return the log weight of each unit's state when no field acts."""
        return torch.zeros_like(states)

    def constrain(self) -> None:  # noqa: B027
        """Bring the parameters back within their limits, in place, after a step of learning."""

    @property
    def width(self) -> int:
        return self.size

    def features(self, states: Tensor) -> Tensor:
        return states

    def total(self, states: Tensor) -> Tensor:
        """Sum the features over rows."""
        return self.features(states).sum(0)

    def nth_state(self, n: Tensor) -> Tensor:
        """Return the states of units that can be enumerated, by their number."""
        return n

    def redraw(self, field: Tensor, u: Tensor, old: Tensor, overshoot: float) -> Tensor:
        """Take a step of a chain. A type may use the `old` states to mix faster."""
        return self.draw(field, u)

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        """Multiply `error` by the mean's derivative by the field: the features' covariance.

        `error` may be overwritten.
        """
        pulled: Tensor = torch.func.vjp(self.mean, field)[1](error)[0]
        return pulled

    def gradient_at_states(self, states: Tensor, shares: Tensor) -> Parameters:
        """Sum the gradient of `log_base` by the parameters over rows, with these shares."""
        return self._gradient(lambda units: shares @ units.log_base(states))

    def gradient_at_field(self, field: Tensor, shares: Tensor) -> Parameters:
        """Do the same with the states summed out, which gives the gradient of log Z."""
        return self._gradient(lambda units: shares @ units.log_normaliser(field))

    def _gradient(self, function: Callable[[Self], Tensor]) -> Parameters:
        total = torch.func.grad(lambda own: function(self.with_parameters(own)).sum())
        gradient: Parameters = total(self.parameters)
        return gradient

    def _initial(self) -> Parameters:
        return {
            name: torch.full((self.size,), value, dtype=torch.float32, device="cpu")
            for name, value in self.initial_parameters.items()
        }

    def with_parameters(self, parameters: Parameters | None = None) -> Self:
        """Return the same units with other parameters, by default the initial ones."""
        twin = copy.copy(self)
        twin.parameters = self._initial() if parameters is None else parameters
        return twin

    def select(self, units: slice) -> Self:
        """Return a run of these units, which shares their parameters."""
        part = self.with_parameters({name: x[..., units] for name, x in self.parameters.items()})
        part.size = len(range(self.size)[units])
        return part
