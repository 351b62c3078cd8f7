"""Double rectified units (Tubiana, Cocco and Monasson 2019): two halves of normal laws."""

from typing import ClassVar

import torch
from torch import Tensor

from .family import Units
from .relu import ReLU

_MOST_TILT, _DEEPEST_KINK = 0.8, 4.0
_BISECTIONS = 32


class DReLU(Units):
    """The base measure is exp(-(precision + tilt sign(x)) x^2 / 2 - kink |x|).

    A unit with no tilt and no kink is Gaussian. A negative kink gives it two modes, and a positive
    one holds it near zero until its field is strong. The precision stays at 1, since the weights
    could else grow free of their penalty. It is a parameter so that a temperature can divide it.
    """

    initial_parameters: ClassVar[dict[str, float]] = {"precision": 1.0, "tilt": 0.0, "kink": 0.0}

    def log_base(self, states: Tensor) -> Tensor:
        own, size = self.parameters, states.abs()
        return -(own["precision"] * size + own["tilt"] * states) * size / 2 - own["kink"] * size

    def constrain(self) -> None:
        self.parameters["precision"].fill_(1)
        self.parameters["tilt"].clamp_(-_MOST_TILT, _MOST_TILT)
        self.parameters["kink"].clamp_(min=-_DEEPEST_KINK)

    def _halves(self, field: Tensor) -> tuple[ReLU, Tensor]:
        """Return the sides above and below zero as rectified units, along a new first axis."""
        own, signs = self.parameters, field.new_tensor([1, -1]).view(2, *[1] * field.ndim)
        halves = ReLU(self.size).with_parameters(
            {"precision": own["precision"] + signs * own["tilt"]}
        )
        return halves, signs * field - own["kink"]

    def log_normaliser(self, field: Tensor) -> Tensor:
        halves, fields = self._halves(field)
        return halves.log_normaliser(fields).logsumexp(0)

    def mean(self, field: Tensor) -> Tensor:
        halves, fields = self._halves(field)
        above, below = halves.log_normaliser(fields).softmax(0) * halves.mean(fields)
        return above - below

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        """`u` picks a side, and where it falls within that side's share picks the distance."""
        halves, fields = self._halves(field)
        above, below = halves.log_normaliser(fields).softmax(0)
        is_above, own = u < above, self.parameters
        sign = torch.where(is_above, 1.0, -1.0)
        side = halves.with_parameters({"precision": own["precision"] + sign * own["tilt"]})
        within = torch.where(is_above, u / above, (1 - u) / below).clamp(max=1 - 1e-7)
        return sign * side.draw(sign * field - own["kink"], within)

    def field_for(self, mean: Tensor) -> Tensor:
        """The mean rises with the field, and far out it is (field -+ kink) / precision."""
        own, target = self.parameters, mean.double()
        reach = 2 * own["precision"] * (target.abs() + 1) + 2 * own["kink"].abs()
        field = torch.zeros_like(target)
        for _ in range(_BISECTIONS):
            reach = reach / 2
            field += reach * (target - self.mean(field)).sign()
        return field.to(mean.dtype)
