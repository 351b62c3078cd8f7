"""Commands that show a model."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import boltzkit

from ..atomic import check_output
from .options import Labels, ModelPath, Reader, reads_data, rows_to_score
from .use import save_picture

_MOST_LISTED = 40


def demo(
    output: Annotated[Path, Option("--output", "-o", help="The picture to write.")] = Path(
        "boltzkit-demo.png"
    ),
) -> None:
    """Train on scikit-learn's 8 x 8 digits, score held-out ones, and draw new ones."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    from ..plots import image_grid

    check_output(output)
    train, test = train_test_split(load_digits().data > 7, random_state=0)
    model = boltzkit.RBM(n_hidden=64, n_updates=3000, random_state=0, verbose=True).fit(train)
    untrained = boltzkit.RBM(n_hidden=1, n_updates=0, random_state=0).fit(train)
    print(f"Held-out log-likelihood: {model.log_likelihood(test)}")
    print(f"With independent pixels: {untrained.log_likelihood(test)}")
    save_picture(image_grid(model.inverse_transform(model.transform(model.sample(100)))), output)
    print(f"Wrote 100 samples to {output}")


@reads_data
def report(
    read: Reader,
    model_path: ModelPath,
    output: Annotated[Path, Option("--output", "-o", help="The HTML page to write.")],
    data: Annotated[
        Path | None, Argument(metavar="[DATA]", help="Rows to compare the model with.")
    ] = None,
    labels: Labels = None,
    structure: Annotated[
        Path | None, Option(help="A .pdb or .cif file, to check a family's contacts against.")
    ] = None,
) -> None:
    """Write one HTML page with the likelihood, the diagnostics and figures.

    \b
    Example:
      boltzkit report penguins.safetensors penguins.csv -o report.html
    """
    check_output(output, [path for path in (model_path, data, labels, structure) if path])
    from ..plots import write_report

    model = boltzkit.load(model_path)
    X, y = None, None
    if data is not None:
        X, y = rows_to_score(model, read.for_model(model)(data), labels)
    write_report(model, output, X, y, structure=structure)
    print(f"Wrote {output}")


def info(model_path: ModelPath) -> None:
    """Print a model's kind, columns and settings."""
    model = boltzkit.load(model_path)
    print(" ".join(repr(model).split()))
    if not model.__sklearn_is_fitted__():
        print("An unfinished run. Finish it with `boltzkit fit --resume`.")
        return
    types = model.column_types_
    print(
        "Columns:", ", ".join(f"{count} {kind}" for kind, count in Counter(types.values()).items())
    )
    if hasattr(model, "feature_names_in_"):
        for name, kind in list(types.items())[:_MOST_LISTED]:
            print(f"  {name}: {kind}")
    schema, identity = model._model.schema, model._model.identity
    if schema.alphabet:
        print(f"Alphabet: {schema.alphabet.name}, {schema.alphabet.letters}")
    if model.focus_:
        numbers = model.residue_numbers_
        print(f"Focus, residues {numbers[0]} to {numbers[-1]}: {model.focus_}")
    if identity is not None:
        print(f"Weights: shared among rows that are at least {identity:.0%} identical")
    print("Hidden units:", ", ".join(map(str, model.hidden_sizes_)))
    for settings in model.settings_ if isinstance(model.settings_, list) else [model.settings_]:
        shown = (
            f"{key}={x:.3g}" if isinstance(x, float) else f"{key}={x}"
            for key, x in asdict(settings).items()
            if key != "activations"
        )
        print("Training:", ", ".join(shown))
