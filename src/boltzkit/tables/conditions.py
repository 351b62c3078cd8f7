"""What `given` allows a column: one value, a set of them, or an interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from . import codes as coding
from .checking import checked
from .columns import DISCRETE_TYPES
from .ordered import Levels
from .ordered_schema import OrderedSchema
from .schema import Schema
from .unseen import seen_codes

_SETS = set, frozenset, list, tuple, range, np.ndarray, pd.Index, pd.Series


@dataclass(eq=False)
class Condition:
    """A column's code must lie in one of some closed intervals, which may be points."""

    name: Any
    place: int  # among the codes
    pieces: list[tuple[float, float]]

    def holds(self, codes: np.ndarray) -> np.ndarray:
        own = codes[:, self.place]
        return np.any([(low <= own) & (own <= high) for low, high in self.pieces], 0)

    def _shares(self, levels: Levels) -> np.ndarray:
        return np.array([levels.shares(*piece) for piece in self.pieces]).T

    def shares(self, schema: Schema) -> np.ndarray:
        """Return the part of each state of a discrete or ordered column that is allowed."""
        if (levels := _levels(schema, self.place)) is not None:
            return self._shares(levels).sum(1)
        return np.isin(seen_codes(schema, self.place), [low for low, _ in self.pieces]) * 1.0

    def redraw(self, schema: Schema, codes: np.ndarray, u: np.ndarray) -> None:
        """Move each number to the allowed part of its level, by two uniform numbers a row."""
        if (levels := _levels(schema, self.place)) is None:
            return
        level = levels.of(codes[:, self.place]).astype(int)
        totals = self._shares(levels).cumsum(1)[level]
        chosen = (totals < u[:, :1] * totals[:, -1:]).sum(1)
        for number, piece in enumerate(self.pieces):
            rows = chosen == number
            codes[rows, self.place] = levels.draw(level[rows], u[rows, 1], *piece)


def given_row(schema: Schema, given: Mapping[Any, Any]) -> tuple[np.ndarray, Tensor]:
    """The codes and the states of one row that holds only these values."""
    codes = np.full((1, len(schema.places)), np.nan)
    for name, value in given.items():
        column = schema.modelled[place := schema.place_named(name)]
        if schema.alphabet and isinstance(value, str):
            value = value.upper().translate(schema.alphabet.spelling)
        if column.labels is not None and coding.label_numbers(column.labels, [value])[0] < 0:
            raise ValueError(
                f"given has {value!r} for {name!r}, whose values are {column.labels[:20]}."
            )
        code = coding.of_frame([column], pd.Series([value]).to_frame(), np.zeros(1, int))[0, 0]
        if column.labels is None and column.type in DISCRETE_TYPES and code not in column.values:
            low, high = column.values
            raise ValueError(f"given has {value!r} for {name!r}, which must be {low} or {high}.")
        codes[0, place] = code
    return codes, schema.states(torch.from_numpy(checked(schema, codes).codes))


def _levels(schema: Schema, place: int) -> Levels | None:
    return schema.levels_at.get(place) if isinstance(schema, OrderedSchema) else None


def _closed(interval: pd.Interval, levels: Levels | None) -> tuple[float, float]:
    ends = []
    for end, is_closed, inward in (
        (float(interval.left), interval.closed_left, 1),
        (float(interval.right), interval.closed_right, -1),
    ):
        end = end if is_closed or np.isinf(end) else np.nextafter(end, inward * np.inf)
        if levels is not None:
            near = levels.on_grid(np.array(end))
            is_outside = inward * near < inward * end
            end = float(levels.on_grid(near + is_outside * inward * levels.step))
        ends.append(float(end))
    return ends[0], ends[1]


def _condition(schema: Schema, name: Any, allowed: Any) -> Condition:
    place = schema.place_named(name)
    column, levels = schema.modelled[place], _levels(schema, place)
    if isinstance(allowed, pd.Interval) and column.type not in DISCRETE_TYPES:
        pieces = [_closed(allowed, levels)]
    else:
        if isinstance(allowed, pd.Interval):
            allowed = [x for x in column.values if not isinstance(x, str) and x in allowed]
        codes = {float(given_row(schema, {name: value})[0][0, place]) for value in allowed}
        pieces = [(code, code) for code in sorted(codes) if not np.isnan(code)]
    found = Condition(name, place, pieces)
    if not pieces or (levels is not None and not found.shares(schema).any()):
        span = "" if levels is None else f" It runs from {levels.low[0]:g} to {levels.high[-1]:g}."
        raise ValueError(f"given allows {name!r} no value that the model can draw.{span}")
    return found


def split(schema: Schema, given: Mapping[Any, Any]) -> tuple[dict[Any, Any], list[Condition]]:
    """Return the columns that are given one value, and conditions for the others."""
    values, conditions = {}, []
    for name, value in given.items():
        if isinstance(value, (pd.Interval, *_SETS)) and getattr(value, "ndim", None) != 0:
            conditions.append(_condition(schema, name, value))
        else:
            values[name] = value
    return values, conditions
