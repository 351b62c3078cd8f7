"""A layer: blocks of units side by side."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..kernels import products
from ..kernels.cpu import units as kernels
from ..kernels.layout import Layout
from .family import Units


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _suit_kernels(field: Tensor, precision: Tensor) -> bool:
    return field.ndim == 2 and precision.ndim == 1 and products.suits_kernels(field)


@dataclass(frozen=True)
class Layer:
    blocks: tuple[Units, ...]

    def __add__(self, other: "Layer") -> "Layer":
        return Layer(self.blocks + other.blocks)

    def __reduce__(self) -> tuple[type, tuple[tuple[Units, ...]]]:
        return Layer, (self.blocks,)

    @cached_property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @cached_property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    @cached_property
    def is_discrete(self) -> bool:
        return all(block.n_states for block in self.blocks)

    @cached_property
    def is_spins(self) -> bool:
        return all(block.name == "spin" for block in self.blocks)

    def spans(self) -> Iterator[tuple[Units, slice, slice]]:
        """Each block, with its place among the units and among the field's columns."""
        unit = column = 0
        for block in self.blocks:
            yield block, slice(unit, unit + block.size), slice(column, column + block.width)
            unit, column = unit + block.size, column + block.width

    def split(self, n_units: int) -> tuple["Layer", "Layer"]:
        """The blocks that hold the first `n_units` units, and the rest."""
        count = sum(units.start < n_units for _, units, _ in self.spans())
        return Layer(self.blocks[:count]), Layer(self.blocks[count:])

    def _per_unit(self, value: Callable[[Units], int]) -> np.ndarray:
        return np.repeat([value(block) for block in self.blocks], [b.size for b in self.blocks])

    @cached_property
    def n_states(self) -> Tensor:
        """For each unit; 0 for a real-valued one."""
        return torch.from_numpy(self._per_unit(lambda block: block.n_states))

    @cached_property
    def log_counts(self) -> Tensor:
        return torch.where(self.n_states > 0, self.n_states.double().log(), math.inf)

    @cached_property
    def layout(self) -> Layout:
        blocks = [(block.kind, units.start, units.stop) for block, units, _ in self.spans()]
        widths = self._per_unit(lambda block: block.width // block.size)
        return Layout(np.array(blocks, np.int64), np.concatenate([[0], widths.cumsum()]))

    @cached_property
    def unit_of_column(self) -> Tensor:
        return torch.from_numpy(np.repeat(np.arange(self.size), np.diff(self.layout.starts)))

    @cached_property
    def real_columns(self) -> Tensor:
        """Whether each column belongs to a real-valued unit."""
        return self.n_states[self.unit_of_column] == 0

    @cached_property
    def real_span(self) -> slice:
        """The same as a range, for a layer that has some: they stand together."""
        columns = [columns for block, _, columns in self.spans() if not block.n_states]
        return slice(columns[0].start, columns[-1].stop)

    @cached_property
    def real_units(self) -> slice:
        """Their place in a row of states."""
        begin, end = self.layout.starts.searchsorted([self.real_span.start, self.real_span.stop])
        return slice(int(begin), int(end))

    @cached_property
    def _copies(self) -> dict[tuple[str, torch.device], Tensor]:
        return {}

    @cached_property
    def ones(self) -> Tensor:
        return torch.ones(self.width, dtype=torch.float32)

    def unit_precisions(self) -> Tensor:
        """A new tensor: 1 in the real columns, and 0 in the others."""
        values = np.zeros(self.width, np.float32)
        for block, _, columns in self.spans():
            values[columns] = not block.n_states
        return torch.from_numpy(values)

    def constant(self, name: str, device: torch.device) -> Tensor:
        """One of the tensors above, kept on this device: a CUDA graph cannot upload it."""
        if (name, device) not in self._copies:
            self._copies[name, device] = getattr(self, name).to(device)
        return self._copies[name, device]

    def _or_ones(self, precision: Tensor | None, field: Tensor) -> Tensor:
        """With no `precision`, real units have unit variance."""
        return self.constant("ones", field.device) if precision is None else precision

    def per_column(self, per_unit: Tensor) -> Tensor:
        if self.size == self.width:
            return per_unit
        return per_unit.index_select(-1, self.constant("unit_of_column", per_unit.device))

    def features(self, state: Tensor) -> Tensor:
        if self.size == self.width:
            return state
        return _join([block.features(state[..., units]) for block, units, _ in self.spans()])

    def total(self, states: Tensor) -> Tensor:
        if self.size == self.width:
            return states.sum(0)
        return _join([block.total(states[:, units]) for block, units, _ in self.spans()])

    def known_features(self, rows: Tensor) -> Tensor:
        """The features of rows with gaps: zero in every column of a missing unit."""
        return self.features(rows.nan_to_num()) * self.per_column(~rows.isnan())

    def nth_state(self, n: Tensor) -> Tensor:
        return _join([block.nth_state(n[..., units]) for block, units, _ in self.spans()])

    def log_normaliser(self, field: Tensor, precision: Tensor) -> Tensor:
        return _join(
            [b.log_normaliser(field[..., c], precision[..., c]) for b, _, c in self.spans()]
        )

    def log_normalisers(self, field: Tensor, precision: Tensor | None) -> Tensor:
        """Summed over the layer, in a float64 for each row."""
        precision = self._or_ones(precision, field)
        if _suit_kernels(field, precision):
            layer = self.layout, precision.numpy(), precision.numpy()
            return torch.from_numpy(
                kernels.log_densities(kernels.MARGINAL, layer, None, layer, field.numpy())
            )
        return self.log_normaliser(field, precision).sum(1, dtype=torch.float64)

    def mean(self, field: Tensor, precision: Tensor | None, overwrite: bool = False) -> Tensor:
        """`overwrite` gives up the field."""
        precision = self._or_ones(precision, field)
        if _suit_kernels(field, precision):
            means = kernels.means(self.layout, field.numpy(), precision.numpy(), overwrite)
            return torch.from_numpy(means)
        return _join([b.mean(field[..., c], precision[..., c]) for b, _, c in self.spans()])

    def pull_back(
        self, field: Tensor, precision: Tensor | None, mean: Tensor, error: Tensor
    ) -> Tensor:
        precision = self._or_ones(precision, field)
        tensors = field, precision, mean, error
        if len(self.blocks) == 1:
            return self.blocks[0].pull_back(*tensors)
        return _join([b.pull_back(*(x[..., c] for x in tensors)) for b, _, c in self.spans()])

    def mean_squares(self, field: Tensor, precision: Tensor, mean: Tensor) -> Tensor:
        """<x^2> of the real units. Their variance is the slope of their mean by the field."""
        variance = self.pull_back(field, precision, mean, torch.ones_like(mean))
        return (mean.square() + variance)[..., self.real_span]

    def draw(self, field: Tensor, precision: Tensor | None, u: Tensor) -> Tensor:
        precision = self._or_ones(precision, field)
        if _suit_kernels(field, precision) and u.dtype == field.dtype:
            arrays = field.numpy(), precision.numpy(), u.numpy()
            return torch.from_numpy(kernels.draw(self.layout, *arrays))
        return _join(
            [b.draw(field[..., c], precision[..., c], u[..., s]) for b, s, c in self.spans()]
        )

    def field_for(self, mean: Tensor, precision: Tensor) -> Tensor:
        return _join([b.field_for(mean[..., c], precision[..., c]) for b, _, c in self.spans()])

    def uniform_mean(self) -> Tensor:
        """The mean of the features when no field acts."""
        return self.mean(0 * self.ones, None)

    def mean_range(self, margin: float) -> tuple[Tensor, Tensor]:
        """The features' least and greatest values, moved by `margin` towards their uniform mean."""
        one = torch.ones(self.size, dtype=torch.float32)
        lowest = self.features(self.nth_state(0 * one)).clamp(max=0)
        ends = (end.lerp(self.uniform_mean(), margin) for end in (lowest, torch.ones_like(lowest)))
        low, high = ends
        return low.masked_fill(self.real_columns, -math.inf), high.masked_fill(
            self.real_columns, math.inf
        )

    def log_weight(self, features: Tensor, field: Tensor, precision: Tensor) -> Tensor:
        """field . features - precision . features^2 / 2, for each row."""
        if self.is_discrete:
            return features @ field if field.ndim == 1 else (features * field).sum(-1)
        return (features * (field - precision * features / 2)).sum(-1)

    def log_count(self, free: Tensor | None = None) -> Tensor:
        """The log of the number of states of the free units, infinite if one is real-valued."""
        if free is None:
            return self.log_counts.sum()
        return torch.where(free, self.constant("log_counts", free.device), 0).sum(-1)

    def correlate(self, states: Tensor, right: Tensor) -> Tensor:
        """features(states).T @ right."""
        if self.size < self.width and products.suits_kernels(states):
            return products.correlate(self.layout, states, right)
        return products.product(self.features(states).T, right)
