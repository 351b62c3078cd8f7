"""Commands that apply a model."""

import json
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import boltzkit

from ..atomic import check_output, replacing
from .options import (
    DataPath,
    Labels,
    ModelPath,
    Output,
    Reader,
    Seed,
    check_table_output,
    chosen_seed,
    features_and_targets,
    given_values,
    pairs,
    reads_data,
    rows_to_score,
)


def load_for(method: str, path: Path, fix: str, verb: str = "") -> Any:
    model = boltzkit.load(path)
    if not hasattr(model, method):
        kind = type(model).__name__
        raise ValueError(f"{path} holds a {kind}, which cannot {verb or method}. {fix}")
    return model


def save_picture(figure: Any, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png")


@reads_data
def score(
    read: Reader,
    model_path: ModelPath,
    data: DataPath,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    labels: Labels = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="ROWS", help="Also write each row's score.")
    ] = None,
) -> None:
    """Print the mean log-likelihood of the rows, or a predictor's accuracy or R².

    \b
    Examples:
      boltzkit score penguins.safetensors new.csv --json
      boltzkit score penguins.safetensors new.csv -o scores.csv
    """
    if output is not None:
        check_table_output(output, *(path for path in (model_path, data, labels) if path))
    model = boltzkit.load(model_path)
    read = read.for_model(model)
    table = read(data) if output is None else _write_scores(model, read.original(data), output)
    X, y = rows_to_score(model, table, labels)
    if hasattr(model, "log_likelihood"):
        estimate = model.log_likelihood(X)
        figures = asdict(estimate)
        figures = {"log_likelihood": figures.pop("value"), **figures}
        words = f"log-likelihood {estimate}"
    elif y is None and hasattr(model, "predict"):
        raise ValueError(
            f"{data} lacks the target {model.target_names_}. Add it, or give --labels."
        )
    else:
        value = model.score(X, y)
        figures = {model.score_name: value}
        words = f"{model.score_name.replace('_', ' ')} {value:.4f}"
    # JSON has no infinity, which is the score of a row that the model cannot produce.
    finite = {
        key: None if isinstance(x, float) and not math.isfinite(x) else x
        for key, x in figures.items()
    }
    print(json.dumps(finite) if as_json else words)


def _write_scores(model: Any, original: Any, output: Path) -> Any:
    """Write each row's score beside its name, and return the rows."""
    if hasattr(model, "predict"):
        raise ValueError(
            f"A {type(model).__name__} has no score for a single row. Leave out -o, or use "
            "`boltzkit predict`."
        )
    X = original.data
    is_density = hasattr(model, "score_samples")
    scores = model.score_samples(X) if is_density else -model.reconstruction_error(X)
    boltzkit.write(_row_names(model, original).assign(score=scores), output)
    return X


def _row_names(model: Any, original: Any) -> Any:
    """Return the column that best tells the rows apart, of those that the model leaves out."""
    import pandas as pd

    n_rows, schema = original.data.shape[0], model._model.schema
    modelled = {str(column.name) for column in schema.modelled}
    keys = {"", *(str(x.name) for x in schema.columns if x.reason.startswith("identifiers"))}
    names, best = pd.DataFrame({"row": range(1, n_rows + 1)}), (0, False)
    for name, cells in original.labels().items():
        if name in modelled or cells.dtype.kind == "f" or cells.isna().any():
            continue
        n_distinct = cells.astype(str).nunique()
        if (name in keys or n_distinct == n_rows) and (n_distinct, name in keys) > best:
            best = n_distinct, name in keys
            names = cells.to_frame("row" if name in ("", "score") else name)
    return names


def sample(
    model_path: ModelPath,
    output: Output,
    n: Annotated[int, Option("-n", help="How many rows.")] = 100,
    given: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=VALUE",
            help="Fix a column, or keep a number within LOW..HIGH. Name a column again to allow "
            "more values.",
        ),
    ] = None,
    temperature: Annotated[float, Option(help="Below 1 favours likely rows.")] = 1.0,
    seed: Seed = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="SITE=LETTERS", help="Restrict a sequence's site. Repeatable."),
    ] = None,
    no_gaps: Annotated[bool, Option("--no-gaps", help="Draw sequences without gaps.")] = False,
) -> None:
    """Draw independent rows. A .png output shows them as square images.

    \b
    Example:
      boltzkit sample penguins.safetensors -n 500 -o new.csv --given species=Gentoo
      boltzkit sample penguins.safetensors -o heavy.csv --given body_mass_g=5000..
    """
    is_picture = output.suffix.lower() == ".png"
    check_output(output, [model_path]) if is_picture else check_table_output(output, model_path)
    model = load_for("sample", model_path, "Fit an rbm, bm, dbn or dbm.")
    model.set_params(verbose=sys.stderr.isatty())
    allowed = {site: list(letters) for site, letters in pairs("--allow", allow).items()}
    if (allowed or no_gaps) and not hasattr(model, "contacts"):
        raise ValueError("--allow and --no-gaps need an rbm, bm or dbm of sequences.")
    conditions = allowed | given_values(given, model.column_types_)
    gaps = {"gaps": False} if no_gaps else {}
    rows = model.sample(n, conditions, temperature, chosen_seed(seed), **gaps)
    if is_picture:
        from ..plots import image_grid

        save_picture(image_grid(rows), output)
    else:
        boltzkit.write(rows, output)


@reads_data
def transform(read: Reader, model_path: ModelPath, data: DataPath, output: Output) -> None:
    """Write each row's features: the means of the top hidden layer.

    \b
    Example:
      boltzkit transform digits.safetensors images.npy -o features.npy
    """
    check_table_output(output, model_path, data)
    model = boltzkit.load(model_path)
    X, _ = features_and_targets(model, read.for_model(model)(data))
    boltzkit.write(
        model.set_output(transform="pandas" if hasattr(X, "columns") else "default").transform(X),
        output,
    )


@reads_data
def predict(
    read: Reader,
    model_path: ModelPath,
    data: DataPath,
    output: Output,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a column for each class.")
    ] = False,
) -> None:
    """Write each row's predicted class or numbers.

    \b
    Example:
      boltzkit predict species.safetensors new.csv -o predicted.csv
    """
    import pandas as pd

    check_table_output(output, model_path, data)
    model = load_for(
        "predict_proba" if probabilities else "predict",
        model_path,
        "Fit one with a suitable --target.",
    )
    X, _ = features_and_targets(model, read.for_model(model)(data))
    table = pd.DataFrame(model.predict(X), columns=model.target_names_ or None)
    if probabilities:
        table[[f"p({label})" for label in model.classes_]] = model.predict_proba(X)
    boltzkit.write(table, output)
