"""Values that training never saw.

A model has no state for them. Features and guesses pass over such a cell, as over a gap. A score
may not, or junk would outscore real rows: the cell takes the least likely value that was seen,
and pays a margin on top.
"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..couplings import States
from .codes import UNSEEN
from .columns import plain
from .containers import Table, dense, spans
from .schema import Schema

MARGIN = math.log(2)  # nats for each cell
_MOST_SHOWN = 5


def cells(schema: Schema, codes: Tensor) -> Tensor | None:
    """The cells of checked codes whose column never had their value; None if there are none."""
    if schema.is_one_coding:
        return None
    mask = codes == UNSEEN
    mask[:, schema.n_built_in :] = False
    if schema.numbers is not None:
        mask[:, schema.n_discrete :] = schema.numbers.is_unseen(codes[:, schema.n_discrete :])
    return mask if mask.any() else None


def seen_codes(schema: Schema, place: int) -> Tensor:
    """Every code of a column that has only a few."""
    if schema.numbers is not None and place >= schema.n_discrete:
        atoms = schema.numbers.atoms[place - schema.n_discrete]
        return atoms[~atoms.isnan()]
    column = schema.modelled[place]
    numbers = torch.arange(len(column.values))
    return 2 * numbers - 1 if column.type == "spin" else numbers


def describe(schema: Schema, table: Table, unseen: np.ndarray) -> str:
    """Name some of the table's cells that are marked in `unseen`, a mask over the codes."""
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(dense(table))
    positions, parts = schema.positions(table), []
    for i in np.flatnonzero(unseen.any(0))[:_MOST_SHOWN].tolist():
        column, own = schema.modelled[i], frame.iloc[unseen[:, i], positions[i]]
        values = [plain(value) for value in own.unique()[:_MOST_SHOWN]]
        parts.append(f"column {column.name!r} has {values}, not {column.values[:_MOST_SHOWN]}")
    return "; ".join(parts)


def least_likely(
    schema: Schema, codes: States, score: Callable[[Tensor], Tensor], cells_a_row: int
) -> tuple[States, Tensor | float]:
    """The codes with each unseen cell at its worst value, and the margin to take from each row.

    Cells are settled one after another, so a row costs a score for each value of each such cell.
    """
    unseen = cells(schema, codes) if isinstance(codes, Tensor) else None
    if unseen is None:
        return codes, 0.0
    worst = codes.clone()
    discrete = worst[:, : schema.n_discrete]
    places = unseen.any(0).nonzero()[:, 0].tolist()
    for place in places:
        if place < schema.n_discrete:
            discrete[discrete[:, place] == UNSEEN, place] = seen_codes(schema, place)[0].item()
    for place in places:
        seen, rows = seen_codes(schema, place).to(worst), unseen[:, place].nonzero()[:, 0]
        for span in spans(len(rows), cells_a_row * (len(seen) + 1)):
            # The last trial keeps the cell as it is: a number may be worse than all that were seen.
            trials = worst[rows[span], None].repeat(1, len(seen) + 1, 1)
            trials[:, :-1, place] = seen
            choice = score(trials.flatten(0, 1)).view(len(trials), -1).argmin(1).cpu()
            worst[rows[span]] = trials[torch.arange(len(trials)), choice]
    return worst, MARGIN * unseen.sum(1).double()
