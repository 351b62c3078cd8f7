"""Arguments and options that several commands share."""

import functools
import inspect
import secrets
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..atomic import check_output

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` wrote.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A table, array or alignment.")]
Output = Annotated[Path, Option("--output", "-o", help="Its extension names the format.")]
Seed = Annotated[int | None, Option(help="Makes the result repeatable.")]
Focus = Annotated[
    str | None, Option(metavar="NAME", help="The wild type of an alignment.  [default: the first]")
]
Labels = Annotated[Path | None, Option(help="A file of targets, one for each row of DATA.")]


@dataclass(frozen=True)
class Reader:
    """Reads a file with the reading options that the user gave."""

    options: dict[str, Any]

    def __call__(self, path: Path) -> Any:
        from ..io.data_files.formats import reading

        with reading(path, self.options) as (found, options):
            return found.function("read")(path, options)

    def for_model(self, model: Any) -> "Reader":
        """A model with residue numbers has no sites for Stockholm's insert columns."""
        return Reader(self.options | {"inserts": model._model.schema.sites is None})

    def for_training(self, path: Path, of_family: dict[str, Any]) -> Any:
        """Return an alignment with its names and numbers, and other data as it is."""
        from ..io.data_files.families import read_alignment
        from ..io.data_files.formats import reading

        given = {name: value for name, value in of_family.items() if value is not None}
        with reading(path, self.options) as (found, options):
            if not (found.is_alignment or given):
                return found.function("read")(path, options)
        return read_alignment(path, ignore=options.ignore, encoding=options.encoding, **given)

    def original(self, path: Path) -> Any:
        """Return the data together with every cell as it stands in the file."""
        from ..io.data_files.original import read_original

        return read_original(path, **self.options)


def _reading_options(
    ignore: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Drop a column, by name or position. Repeatable."),
    ] = None,
    array: Annotated[str | None, Option(help="Which array of an .npz or .mat file.")] = None,
    sheet: Annotated[str | None, Option(help="Which sheet of a workbook.")] = None,
    delimiter: Annotated[str | None, Option(help="A character, 'tab' or 'space'.")] = None,
    decimal: Annotated[str | None, Option(help="The decimal mark: '.' or ','.")] = None,
    encoding: Annotated[str | None, Option(help="Of a text file, if not UTF-8.")] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row holds names.")
    ] = None,
    skip_rows: Annotated[int | None, Option(help="Lines above the table.")] = None,
    missing: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="One more mark of a missing cell. Repeatable."),
    ] = None,
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Read a column as text. Repeatable.")
    ] = None,
    transpose: Annotated[
        bool, Option("--transpose", help="Each column of the array is a case.")
    ] = False,
) -> None:
    """Only the signature matters."""


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, and pass it a reader that applies them first."""
    shared = inspect.signature(_reading_options).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def with_reader(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in shared}
        given = {name: value for name, value in options.items() if value not in (None, [])}
        command(Reader(given), **arguments)

    parameters = [*own, *shared.values()]
    with_reader.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_reader.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reader


def check_table_output(output: Path, *inputs: Path) -> None:
    from ..io.data_files import check_format

    check_output(output, inputs)
    check_format(output)


def chosen_seed(seed: int | None) -> int:
    """Without a seed each run draws afresh, though a seeded model would repeat itself."""
    return secrets.randbits(63) if seed is None else seed


def pairs(option: str, items: list[str] | None) -> dict[str, str]:
    """COLUMN=VALUE items. The sign nearest the start that leaves a name divides them."""
    result = {}
    for item in items or ():
        name, sign, value = item[1:].partition("=")
        if not sign:
            raise ValueError(f"{option} takes COLUMN=VALUE, but got {item!r}.")
        result[item[0] + name] = value
    return result


def given_values(items: list[str] | None, types: dict[Any, str]) -> dict[str, Any]:
    """For each column that `--given` names, a value, a list of values, or an interval."""
    from ..tables.columns import NUMBER_TYPES

    numeric = {str(name) for name, kind in types.items() if kind in NUMBER_TYPES}
    listed: dict[str, list[str]] = {}
    for item in items or ():
        [(name, value)] = pairs("--given", [item]).items()
        listed.setdefault(name, []).append(value)
    result: dict[str, Any] = {}
    for name, values in listed.items():
        if name in numeric and any(".." in value for value in values):  # A label may hold dots.
            result[name] = _interval(name, values)
        else:
            result[name] = values[0] if len(values) == 1 else values
    return result


def _interval(name: str, values: list[str]) -> Any:
    import pandas as pd

    try:
        [(low, _, high)] = (value.partition("..") for value in values)
        return pd.Interval(float(low or "-inf"), float(high or "inf"), "both")
    except ValueError:
        raise ValueError(
            f"--given takes one range for {name!r}, such as 20..30, 20.. or ..30 with the lower "
            f"end first, but got {', '.join(values)}."
        ) from None


def split_targets(X: Any, names: list[str]) -> tuple[Any, Any]:
    """The other columns, and a frame of the named ones. An array's columns go by position."""
    import numpy as np
    import pandas as pd

    from ..tables.containers import dense

    if X.ndim != 2:
        raise ValueError("An alignment has no target column. Give the targets with --labels.")
    columns = [str(x) for x in (X.columns if isinstance(X, pd.DataFrame) else range(X.shape[1]))]
    if lacking := [name for name in names if name not in columns]:
        raise ValueError(f"The data has no column {lacking[0]!r}. Its columns are {columns[:20]}.")
    if isinstance(X, pd.DataFrame):
        return X.drop(columns=names), X[names]
    places = [int(name) for name in names]
    others = np.delete(np.arange(X.shape[1]), places)
    return X[:, others], pd.DataFrame(dense(X[:, places]), columns=names)


def read_labels(path: Path) -> Any:
    import pandas as pd

    from ..io.data_files import read
    from ..tables.containers import dense

    labels = read(path)
    return (
        labels if isinstance(labels, pd.DataFrame) else pd.DataFrame(dense(labels)).add_prefix("y")
    )


def labelled_rows(X: Any, y: Any) -> tuple[Any, Any]:
    """Without the rows that lack a target. One target becomes a series."""
    known = y.notna().all(axis=1).to_numpy()
    if len(y) == X.shape[0] and not known.all():
        warnings.warn(f"{(~known).sum()} rows have no target, and are left out.", stacklevel=1)
        X, y = X[known], y[known]
    return X, y.squeeze(axis=1)


def features_and_targets(model: Any, X: Any) -> tuple[Any, Any]:
    """The targets are None unless the model predicts some and the user has given them."""
    names = [str(name) for name in getattr(model, "target_names_", ())]
    y = None
    if hasattr(X, "columns"):
        inside = set(names) <= set(X.columns)
    else:
        inside = X.shape[1:] == (model.n_features_in_ + len(names),)
    if names and inside:
        X, y = split_targets(X, names)
    return X, y


def rows_to_score(model: Any, X: Any, labels: Path | None) -> tuple[Any, Any]:
    X, y = features_and_targets(model, X)
    y = y if labels is None else read_labels(labels)
    return (X, y) if y is None else labelled_rows(X, y)
