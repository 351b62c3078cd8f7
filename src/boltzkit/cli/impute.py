"""The `impute` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import boltzkit

from .options import (
    DataPath,
    ModelPath,
    Output,
    Reader,
    Seed,
    check_table_output,
    chosen_seed,
    reads_data,
)


@reads_data
def impute(
    read: Reader,
    model_path: ModelPath,
    data: DataPath,
    output: Output,
    draw: Annotated[
        bool, Option("--draw", help="Fill by a random draw, not the best guess.")
    ] = False,
    draws: Annotated[
        int | None,
        Option(metavar="M", min=1, help="Write M tables of draws: NAME-1.csv, NAME-2.csv, ..."),
    ] = None,
    seed: Seed = None,
) -> None:
    """Fill the missing cells. Every other cell, and every column, comes back as it went in.

    \b
    Examples:
      boltzkit impute penguins.safetensors penguins.csv -o filled.csv
      boltzkit impute penguins.safetensors penguins.csv -o filled.csv --draws 5 --seed 0
    """
    if seed is not None and not (draw or draws):
        raise BadParameter("--seed needs --draw or --draws, as the best guess is not drawn.")
    outputs = [output] if draws is None else _numbered(output, draws)
    for path in outputs:
        check_table_output(path, model_path, data)
    model = boltzkit.load(model_path)
    original = read.for_model(model).original(data)
    tables = _filled(model, original.data, len(outputs) if draw or draws else None, seed)
    for path, table in zip(outputs, tables, strict=True):
        original.write(table, path)
        if draws:
            print(f"Wrote {path}")


def _numbered(output: Path, count: int) -> list[Path]:
    """Return names that sort in order and keep their format, such as filled-01.csv.gz."""
    from ..io.data_files import format_ending

    ending = format_ending(output)
    stem, n_digits = output.name.removesuffix(ending), len(str(count))
    return [output.with_name(f"{stem}-{i:0{n_digits}}{ending}") for i in range(1, count + 1)]


def _filled(model: Any, X: Any, n_draws: int | None, seed: int | None) -> list[Any]:
    """Return the one table of best guesses, or the tables of draws."""
    from scipy import sparse

    if sparse.issparse(X):
        return _filled_sparse(model, X, n_draws, chosen_seed(seed))
    return [model.impute(X)] if n_draws is None else model.impute(X, n_draws, chosen_seed(seed))


def _filled_sparse(model: Any, X: Any, n_draws: int | None, seed: int) -> list[Any]:
    """Make only the rows with gaps dense, a few at a time."""
    import numpy as np

    from ..backends.random import derive
    from ..tables.containers import spans

    model.impute(X[:1].toarray())  # This refuses the wrong columns even if there is no gap.
    gaps = np.flatnonzero(np.isnan(X.data))
    rows = np.searchsorted(X.indptr, gaps, side="right") - 1
    gappy_rows, tables = np.unique(rows), [X.copy() for _ in range(n_draws or 1)]
    for span in spans(len(gappy_rows), X.shape[1]):
        some = gappy_rows[span]
        own = slice(*np.searchsorted(rows, [some[0], some[-1] + 1]))
        cells = np.searchsorted(some, rows[own]), X.indices[gaps[own]]
        parts = _filled(model, X[some].toarray(), n_draws, derive(seed, "rows", span.start))
        for table, part in zip(tables, parts, strict=True):
            table.data[gaps[own]] = np.asarray(part)[cells]
    return tables
