"""Split a matrix among the programs of a launch."""

import triton
import triton.language as tl

ROWS, COLUMNS = tl.constexpr(16), tl.constexpr(64)


def tiles(n_rows: int, n_columns: int) -> tuple[int]:
    """Return a grid of one axis, since CUDA allows only 65,535 programs along the others."""
    return (triton.cdiv(n_rows, ROWS.value) * triton.cdiv(n_columns, COLUMNS.value),)


@triton.jit
def my_tile(n_rows, n_columns):
    """Return this program's rows and columns, and which of its cells lie inside the matrix."""
    across = tl.cdiv(n_columns, COLUMNS)
    rows = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)
    return rows, columns, (rows < n_rows)[:, None] & (columns < n_columns)[None, :]
