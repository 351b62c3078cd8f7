"""What a learning rule is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from ...models.machine import Machine
from ...units.layer import Span
from ..loop import Measures


class Direction(NamedTuple):
    """Mean ascent directions over this rank's rows. The tensors may be overwritten."""

    weights: Tensor
    bias: Tensor
    means: Tensor  # of the features under the data
    activity: Callable[[int], Tensor]  # the features of a layer under the data, a row each
    units: tuple[Tensor, ...] = ()  # for their own parameters, in the order of `learned_blocks`


def learned_blocks(machine: Machine) -> list[tuple[int, Span]]:
    """List the blocks whose own parameters are learned, each with its side.

    The precision of a hidden real unit is not, since its weights can take any scale.
    """
    return [
        (side, span)
        for side, layer in enumerate(machine.layers)
        for span in layer.spans
        if span.block.parameters and not (side and span is layer.quadratic)
    ]


class Rule(ABC):
    """Complete states of the first layer in, an ascent direction out."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def prepare(self, number: int, data: Tensor) -> None:  # noqa: B027
        """Do the work that only some updates do."""

    @abstractmethod
    def direction(self, data: Tensor, counters: Tensor) -> Direction:
        """Do the same work for each update, with nothing read back from the device."""

    def measure(self, data: Tensor) -> Measures:
        return {}

    def state(self) -> dict[str, Tensor]:
        return {}
