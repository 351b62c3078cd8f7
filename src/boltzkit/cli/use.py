"""Commands that apply a model."""

import json
import math
import secrets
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
    features_and_targets,
    pairs,
    reads_data,
    rows_to_score,
)


def _load_for(method: str, path: Path, fix: str) -> Any:
    model = boltzkit.load(path)
    if not hasattr(model, method):
        raise ValueError(f"{path} holds a {type(model).__name__}, which cannot {method}. {fix}")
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
) -> None:
    """Print the mean log-likelihood of the rows, or a predictor's accuracy or R².

    \b
    Example:
      boltzkit score penguins.safetensors new.csv --json
    """
    model = boltzkit.load(model_path)
    X, y = rows_to_score(model, read(data), labels)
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


def sample(
    model_path: ModelPath,
    output: Output,
    n: Annotated[int, Option("-n", help="How many rows.")] = 100,
    given: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Fix a column. Repeatable.")
    ] = None,
    temperature: Annotated[float, Option(help="Below 1 favours likely rows.")] = 1.0,
    seed: Seed = None,
) -> None:
    """Draw independent rows. A .png output shows them as square images.

    \b
    Example:
      boltzkit sample penguins.safetensors -n 500 -o new.csv --given species=Gentoo
    """
    is_picture = output.suffix.lower() == ".png"
    check_output(output, [model_path]) if is_picture else check_table_output(output, model_path)
    model = _load_for("sample", model_path, "Fit an rbm, bm, dbn or dbm.")
    rows = model.sample(
        n, pairs("--given", given), temperature, secrets.randbits(63) if seed is None else seed
    )
    if is_picture:
        from ..plots import image_grid

        save_picture(image_grid(rows), output)
    else:
        boltzkit.write(rows, output)


@reads_data
def impute(
    read: Reader,
    model_path: ModelPath,
    data: DataPath,
    output: Output,
    draw: Annotated[
        bool, Option("--draw", help="Fill by a random draw, not the best guess.")
    ] = False,
) -> None:
    """Fill the missing cells, and change no others.

    \b
    Example:
      boltzkit impute penguins.safetensors penguins.csv -o filled.csv
    """
    check_table_output(output, model_path, data)
    model, X = boltzkit.load(model_path), read(data)
    boltzkit.write(model.impute(X, 1)[0] if draw else model.impute(X), output)


@reads_data
def transform(read: Reader, model_path: ModelPath, data: DataPath, output: Output) -> None:
    """Write each row's features: the means of the top hidden layer.

    \b
    Example:
      boltzkit transform digits.safetensors images.npy -o features.npy
    """
    check_table_output(output, model_path, data)
    model = boltzkit.load(model_path)
    X, _ = features_and_targets(model, read(data))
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
    model = _load_for(
        "predict_proba" if probabilities else "predict",
        model_path,
        "Fit one with a suitable --target.",
    )
    X, _ = features_and_targets(model, read(data))
    table = pd.DataFrame(model.predict(X), columns=model.target_names_ or None)
    if probabilities:
        table[[f"p({label})" for label in model.classes_]] = model.predict_proba(X)
    boltzkit.write(table, output)
