"""Refuse or mark the codes that a schema's units cannot take."""

from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from ..backends.cpu.survey import survey
from ..units import Categorical, Units
from .codes import UNSEEN
from .columns import DISCRETE_TYPES
from .containers import singles, value_range
from .schema import Schema


class Checked(NamedTuple):
    codes: np.ndarray
    has_gaps: bool
    has_fractions: bool  # in columns of bits
    has_unseen: bool


def checked(schema: Schema, codes: np.ndarray, clip: bool = False) -> Checked:
    """Float codes, in which values that the units cannot take are refused or marked UNSEEN.

    With `clip`, columns of bits take the nearest probability instead.
    """
    given, codes = codes, schema.floats(codes)
    whole, has_fractions, has_unseen = survey(singles(codes)), False, False
    if np.inf in (-whole.low, whole.high):
        value_range(given)  # refuses it, unless only float32 overflowed
    for block, units, _ in schema.discrete.spans:
        if block.name not in DISCRETE_TYPES:
            _check_states(block, torch.from_numpy(codes[:, units]))
            continue
        is_all = block.size == codes.shape[1]
        found = whole if is_all else survey(singles(codes[:, units]))
        if isinstance(block, Categorical):
            has_unseen |= found.low == UNSEEN
            continue
        is_spin = block.name == "spin"
        is_out = found.has_non_spins if is_spin else found.low < 0 or found.high > 1
        takes_fractions = clip or schema.is_one_coding or schema.has_fractions
        has_fractions |= found.has_fractions and takes_fractions
        if not is_out and (takes_fractions or not found.has_fractions):
            continue
        if schema.is_one_coding and (is_spin or not clip):
            _refuse_coding(is_spin, *value_range(given))
        codes = codes.copy()
        codes[:, units] = _marked(schema, codes[:, units], units, is_spin, clip)
        has_unseen |= bool((codes[:, units] == UNSEEN).any())
    return Checked(codes, whole.has_gaps, has_fractions, has_unseen)


def _marked(
    schema: Schema, codes: np.ndarray, units: slice, is_spin: bool, clip: bool
) -> np.ndarray:
    """The codes of a two-valued block, with UNSEEN for each value that it cannot take."""
    if is_spin:
        return np.where(np.abs(np.abs(codes) - 1) > 0, UNSEEN, codes)
    is_plain = np.array([column.labels is None for column in schema.modelled[units]])
    if clip:
        return np.where(is_plain, codes.clip(0, 1), codes)
    nearest = codes.clip(0, 1) if schema.has_fractions else codes.clip(0, 1).round()
    return np.where(np.abs(codes - nearest) > 0, UNSEEN, codes)


def _check_states(block: Units, values: Tensor) -> None:
    is_possible = block.log_base(values).isfinite()
    if block.n_states:
        is_possible &= torch.isin(values, block.nth_state(torch.arange(block.n_states).to(values)))
    if len(odd := values[~is_possible & ~values.isnan()]):
        raise ValueError(
            f"{block.name} units cannot be {float(odd[0]):g}. Correct it, or make it NaN."
        )


def _refuse_coding(is_spin: bool, low: float, high: float) -> NoReturn:
    if is_spin:
        raise ValueError("The model was fitted on spins: give only -1, +1 or NaN.")
    raise ValueError(
        f"The model was fitted on bits or probabilities, but the data runs from {low:g} to "
        f"{high:g}. Scale it to [0, 1] as the training rows were, or refit with "
        "visible='gaussian'."
    )
