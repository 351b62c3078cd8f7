"""A layer: blocks of units side by side."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backends import products
from ..backends.choice import uses_cpu_kernels
from ..backends.cpu import units as kernels
from ..backends.layout import LayerArrays, Layout
from .family import Units
from .quadratic import Quadratic


class Span(NamedTuple):
    """A block has a place in a row of states and in a row of fields."""

    block: Units
    units: slice
    columns: slice


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


@dataclass(frozen=True, eq=False)
class Layer:
    """Its formulas are those of `Units`, and go to a kernel where there is one."""

    blocks: tuple[Units, ...]

    def __add__(self, other: "Layer") -> "Layer":
        """Put both layers side by side. They still own their parameters."""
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
    def spans(self) -> tuple[Span, ...]:
        spans, unit, column = [], 0, 0
        for block in self.blocks:
            units, columns = slice(unit, unit + block.size), slice(column, column + block.width)
            spans.append(Span(block, units, columns))
            unit, column = units.stop, columns.stop
        return tuple(spans)

    @cached_property
    def is_discrete(self) -> bool:
        """This holds if every unit has few enough states to be enumerated."""
        return all(block.n_states for block in self.blocks)

    @cached_property
    def is_spins(self) -> bool:
        return all(block.name == "spin" for block in self.blocks)

    @cached_property
    def quadratic(self) -> Span | None:
        """A machine's layer has at most this one block of Gaussian or rectified units."""
        return next(iter(self._quadratics), None)

    @cached_property
    def _quadratics(self) -> list[Span]:
        return [span for span in self.spans if isinstance(span.block, Quadratic)]

    @cached_property
    def _with_base(self) -> list[Span]:
        return [x for x in self.spans if type(x.block).log_base is not Units.log_base]

    @property
    def has_base(self) -> bool:
        return bool(self._with_base)

    @cached_property
    def _splits(self) -> dict[int, tuple["Layer", "Layer"]]:
        return {}

    def split(self, n_units: int) -> tuple["Layer", "Layer"]:
        """Return the blocks that hold the first `n_units` units, and the rest."""
        if n_units not in self._splits:
            count = sum(span.units.start < n_units for span in self.spans)
            self._splits[n_units] = Layer(self.blocks[:count]), Layer(self.blocks[count:])
        return self._splits[n_units]

    # The units' own parameters.

    @cached_property
    def parameters(self) -> list[Tensor]:
        return [tensor for block in self.blocks for tensor in block.parameters.values()]

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Layer":
        """Return the same units, with a function applied to each of their parameters."""
        if not self.parameters:
            return self
        blocks = [
            block.with_parameters({name: function(x) for name, x in block.parameters.items()})
            for block in self.blocks
        ]
        return Layer(tuple(blocks))

    def initial(self, device: torch.device) -> "Layer":
        """Return the same units with new parameters, as before any learning."""
        if not self.parameters:
            return self
        return Layer(tuple(x.with_parameters() for x in self.blocks)).mapped(lambda x: x.to(device))

    # Tables over the units and the columns.

    def _per_unit(self, value: Callable[[Units], int]) -> np.ndarray:
        return np.repeat([value(block) for block in self.blocks], [b.size for b in self.blocks])

    @cached_property
    def n_states(self) -> Tensor:
        """The count is 0 for a unit that cannot be enumerated."""
        return torch.from_numpy(self._per_unit(lambda block: block.n_states))

    @cached_property
    def log_counts(self) -> Tensor:
        return torch.where(self.n_states > 0, self.n_states.double().log(), math.inf)

    @cached_property
    def starts(self) -> np.ndarray:
        """This lists the first column of each unit, and then the width."""
        widths = self._per_unit(lambda block: block.width // block.size)
        return np.concatenate([[0], widths.cumsum()]).astype(np.int64)

    @cached_property
    def unit_of_column(self) -> Tensor:
        return torch.from_numpy(np.repeat(np.arange(self.size), np.diff(self.starts)))

    @cached_property
    def _copies(self) -> dict[tuple[str, torch.device], Tensor]:
        return {}

    def constant(self, name: str, device: torch.device) -> Tensor:
        """Return one of the tensors above, kept on this device: a CUDA graph cannot upload it."""
        if (name, device) not in self._copies:
            self._copies[name, device] = getattr(self, name).to(device)
        return self._copies[name, device]

    def per_column(self, per_unit: Tensor) -> Tensor:
        if self.size == self.width:
            return per_unit
        return per_unit.index_select(-1, self.constant("unit_of_column", per_unit.device))

    def log_count(self, free: Tensor | None = None) -> Tensor:
        """Return the log of the number of states of the free units, which may be infinite."""
        if free is None:
            return self.log_counts.sum()
        return torch.where(free, self.constant("log_counts", free.device), 0).sum(-1)

    # What the kernels are told.

    @cached_property
    def layout(self) -> Layout | None:
        """It is None if some type has no kernels."""
        if any(block.kernel_code is None for block in self.blocks):
            return None
        blocks = [(block.kernel_code, units.start, units.stop) for block, units, _ in self.spans]
        return Layout(np.array(blocks, np.int64), self.starts)

    @cached_property
    def _zeros(self) -> np.ndarray:
        return np.zeros(self.width, np.float32)

    def kernel_precisions(self) -> np.ndarray:
        """Return a value for each column of a layer on the CPU. That of a discrete unit is 0."""
        precisions = self._zeros.copy() if self._quadratics else self._zeros
        for block, _, columns in self._quadratics:
            precisions[columns] = block.parameters["precision"].numpy()
        return precisions

    def _kernel_layout(self, rows: Tensor) -> Layout | None:
        return self.layout if rows.ndim == 2 and uses_cpu_kernels(rows, self.layout) else None

    # The formulas.

    def features(self, states: Tensor) -> Tensor:
        if self.size == self.width:
            return states
        return _join([block.features(states[..., units]) for block, units, _ in self.spans])

    def total(self, states: Tensor) -> Tensor:
        if self.size == self.width:
            return states.sum(0)
        return _join([block.total(states[:, units]) for block, units, _ in self.spans])

    def known_features(self, rows: Tensor) -> Tensor:
        """Return the features of rows with gaps, which are zero in a missing unit's columns."""
        return self.features(rows.nan_to_num()) * self.per_column(~rows.isnan())

    def nth_state(self, n: Tensor) -> Tensor:
        return _join([block.nth_state(n[..., units]) for block, units, _ in self.spans])

    def log_base(self, rows: Tensor) -> Tensor:
        """Sum the log base measure over each row's known units."""
        total = rows.new_zeros(rows.shape[:-1])
        for block, units, _ in self._with_base:
            terms = block.log_base(rows[..., units].nan_to_num())
            if type(block).log_base is not Quadratic.log_base:  # That one is 0 at a filled gap.
                terms = torch.where(rows[..., units].isnan(), 0, terms)
            total = total + terms.sum(-1)
        return total

    def log_weight(self, rows: Tensor, field: Tensor) -> Tensor:
        """Sum field . features + log_base over each row's known units."""
        features = self.known_features(rows)
        linear = features @ field if field.ndim == 1 else (features * field).sum(-1)
        return linear + self.log_base(rows)

    def log_weight_of_features(self, features: Tensor, field: Tensor) -> Tensor:
        """Do the same for features, or their means, where a unit with a base has one column."""
        total = (features * field).sum(-1)
        for block, _, columns in self._with_base:
            total = total + block.log_base(features[..., columns]).sum(-1)
        return total

    def log_normaliser(self, field: Tensor) -> Tensor:
        return _join([block.log_normaliser(field[..., own]) for block, _, own in self.spans])

    def total_log_normaliser(self, field: Tensor) -> Tensor:
        """Sum log Z over the layer, in a float64 for each row."""
        if (layout := self._kernel_layout(field)) is None:
            return self.log_normaliser(field).sum(1, dtype=torch.float64)
        layer = LayerArrays(layout, self._zeros, self.kernel_precisions())
        totals = kernels.log_densities(kernels.MARGINAL, layer, None, layer, field.numpy())
        return torch.from_numpy(totals)

    def mean(self, field: Tensor, overwrite: bool = False) -> Tensor:
        """With `overwrite`, the result may take the field's memory."""
        if (layout := self._kernel_layout(field)) is None:
            return _join([block.mean(field[..., own]) for block, _, own in self.spans])
        means = kernels.means(layout, field.numpy(), self.kernel_precisions(), overwrite)
        return torch.from_numpy(means)

    def pull_back(self, field: Tensor, mean: Tensor, error: Tensor) -> Tensor:
        if len(self.blocks) == 1:
            return self.blocks[0].pull_back(field, mean, error)
        parts = [
            block.pull_back(field[..., columns], mean[..., columns], error[..., columns])
            for block, _, columns in self.spans
        ]
        return _join(parts)

    def draw(self, field: Tensor, u: Tensor) -> Tensor:
        if (layout := self._kernel_layout(field)) is None or u.dtype != field.dtype:
            return _join([x.draw(field[..., own], u[..., units]) for x, units, own in self.spans])
        states = kernels.draw(layout, field.numpy(), self.kernel_precisions(), u.numpy())
        return torch.from_numpy(states)

    def field_for(self, mean: Tensor) -> Tensor:
        return _join([block.field_for(mean[..., own]) for block, _, own in self.spans])

    def uniform_mean(self) -> Tensor:
        """Return the features' mean when no field acts and nothing was learned, on the CPU."""
        zeros = torch.from_numpy(self._zeros)
        return self.initial(zeros.device).mean(zeros)

    def mean_range(self, margin: float) -> tuple[Tensor, Tensor]:
        """Return the ends of the features' range, moved by `margin` towards their uniform mean."""
        ranges = [block.feature_range for block in self.blocks]
        ends = np.repeat(np.array(ranges, np.float32), [x.width for x in self.blocks], 0)
        low, high = (
            torch.where(end.isinf(), end, end.lerp(self.uniform_mean(), margin))
            for end in torch.from_numpy(ends).T
        )
        return low, high

    def correlate(self, states: Tensor, right: Tensor) -> Tensor:
        """Return features(states)' @ right."""
        if self.size < self.width and (layout := self._kernel_layout(states)) is not None:
            return products.correlate(layout, states, right)
        return products.product(self.features(states).T, right)
