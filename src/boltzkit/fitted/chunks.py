"""Join the results for a table's chunks."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from ..backends.devices import CPU, check_room


def collect(
    n_rows: int, parts: Iterable[Tensor | np.ndarray], dtype: type | None = None
) -> np.ndarray:
    """Consecutive results as one array, without holding them twice."""
    result, done = None, 0
    for given in parts:
        part = given.cpu().numpy() if isinstance(given, Tensor) else given
        if len(part) == n_rows:
            return np.ascontiguousarray(part, dtype)
        if result is None:
            check_room("The result", n_rows * part[:1].astype(dtype or part.dtype).nbytes, CPU)
            result = np.empty((n_rows, *part.shape[1:]), dtype or part.dtype)
        result[done : done + len(part)], done = part, done + len(part)
    assert result is not None
    return result
