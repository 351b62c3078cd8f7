"""Tell an alignment that is coded as integers from a table of counts or scales."""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ..backends.cpu.survey import Survey
from .containers import Table, dense, take
from .order import RowOrder

_HIGHEST_CODES = (3, 4, 5, 19, 20, 21)  # of nucleotides and amino acids, from 0 or from 1
_FEWEST_ROWS, _MOST_ROWS, _FEWEST_SITES, _MOST_SITES = 30, 1_000, 8, 1_000
_CONSERVED = 0.4  # the share of a column's commonest value
_FAR_IN_AMOUNTS, _FALSE_ALARMS = 0.1, 1e-4


def is_coded_alignment(table: Table, found: Survey | None, order: RowOrder) -> bool:
    """Whether the columns share an alphabet's range of codes, whose order means nothing.

    Where an amount has a commonest value inside its range, the runner-up lies next to it. At a
    conserved site, it lies anywhere. The ends of the range are passed over, as amounts pile up
    there, and the commonest values must differ, as a scale may have a favourite.
    """
    if table.shape[0] < _FEWEST_ROWS or table.shape[1] < _FEWEST_SITES:
        return False
    is_frame = isinstance(table, pd.DataFrame)
    if is_frame and any(dtype.kind not in "iuf" for dtype in table.dtypes):
        return False
    if not is_frame and (found is None or found.high not in _HIGHEST_CODES):
        return False
    rows = take(table, order.typical(_MOST_ROWS))
    values = rows.to_numpy(float, na_value=np.nan) if is_frame else dense(rows[:, :_MOST_SITES])
    codes = np.unique(values[values == values])
    if not len(codes) or codes[-1] not in _HIGHEST_CODES or (codes % 1).any() or codes[0] < 0:
        return False
    counts = np.array([(values == code).sum(0) for code in codes]).T
    first = counts.argmax(1)
    offsets = np.abs(np.arange(len(codes)) - first[:, None])
    near, far = (np.where(x, counts, 0).max(1) for x in (offsets == 1, offsets > 1))
    is_inside = (first > 0) & (first < len(codes) - 1)
    tells = is_inside & (counts.max(1) >= _CONSERVED * counts.sum(1)) & (near != far)
    n_far, n_telling = int((far > near)[tells].sum()), int(tells.sum())
    are_varied = len(set(first[tells])) >= (5 if codes[-1] > 5 else 2)
    is_clear = bdtrc(n_far - 1, n_telling, _FAR_IN_AMOUNTS) < _FALSE_ALARMS
    return bool(are_varied and is_clear and n_far > n_telling / 4)
