"""The error of outputs beside their targets, from which all the rules that predict start."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...backends.choice import uses_cpu_kernels
from ...backends.cpu import errors as kernels
from ...units.family import FLAT, Slope


class Errors(NamedTuple):
    values: Tensor  # over the number of rows
    sums: Tensor  # of those, by column
    target_means: Tensor


def compare(target: Tensor, output: Tensor, slope: Slope = FLAT) -> Errors:
    """Return target - output, times the slope at the output."""
    if uses_cpu_kernels(target) and uses_cpu_kernels(output):
        arrays = kernels.compare(target.numpy(), output.numpy(), slope)
        return Errors(*map(torch.from_numpy, arrays))
    values = torch.sub(target, output).div_(target.shape[0])
    if slope != FLAT:
        values *= slope[0] + output * (slope[1] + output * slope[2])
    return Errors(values, values.sum(0), target.mean(0))
