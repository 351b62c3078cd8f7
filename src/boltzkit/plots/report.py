"""One self-contained HTML page about a model."""

import base64
import io
import math
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..atomic import check_output, replacing
from ..fitted.diagnostics import LONGEST_MIXING_TIME, Diagnostics
from ..fitted.table_checks import TableChecks
from ..io.model_files.container import FilePath
from ..learning.trained import RunawayError
from ..likelihood.estimate import Estimate
from ..models import graphs
from ..sampling.independent import EquilibriumWarning
from ..tables.columns import NUMBER_TYPES
from ..tables.containers import holds_sequences
from . import comparisons, images, sequences, spins, training

_N_SAMPLES, _MOST_LISTED, _N_LOGOS = 1000, 60, 3
_MOST_UNITS_TO_DRAW, _TEMPERATURES = 256, np.geomspace(0.5, 4, 13)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ddd }
img { max-width: 100% }
.table { overflow-x: auto }
table { border-collapse: collapse }
th, td { text-align: left; padding: 0.15rem 1.5rem 0.15rem 0; border-bottom: 1px solid #eee }
"""


def _text(text: str, tag: str = "p") -> str:
    return f"<{tag}>{escape(text)}</{tag}>"


def _table(header: list[Any], rows: Any) -> str:
    lines = [
        [_text(str(x), "th") for x in header],
        *([_text(str(x), "td") for x in row] for row in rows),
    ]
    body = "".join(f"<tr>{''.join(line)}</tr>" for line in lines)
    return f"<div class='table'><table>{body}</table></div>"


def _picture(title: str, caption: str, figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    source = base64.b64encode(buffer.getvalue()).decode()
    image = f'<img alt="{escape(title)}" src="data:image/png;base64,{source}">'
    return _text(title, "h2") + _text(caption) + image


def _likelihood_in_words(estimate: Estimate) -> Iterator[str]:
    yield (
        f"The rows have a mean log-likelihood of {estimate.value:.2f} nats. Higher is better, and "
        "rows that the model was trained on score higher than new ones would."
    )
    if estimate.kind == "bound":
        yield "This is a lower bound: the true figure is at least as high."
    if estimate.forward == estimate.reverse:
        yield "The normalising constant is exact."
        if estimate.stderr >= 0.005:
            yield f"Sampling gives the figure a standard error of {estimate.stderr:.2f}."
        return
    yield (
        f"It rests on two independent estimates, {estimate.forward:.2f} and "
        f"{estimate.reverse:.2f}, "
        f"and is the lower of them. Its standard error is {estimate.stderr:.2f}."
    )
    if estimate.reliable:
        yield "The figure is reliable."
    else:
        yield "Do not rely on it: the two disagree, or a few chains carry one of them."


def _diagnostics_in_words(found: Diagnostics) -> Iterator[str]:
    if math.isfinite(found.covariance_correlation):
        yield (
            f"Fresh samples match the covariances between the data's columns with a correlation "
            f"of {found.covariance_correlation:.3f}. As many rows drawn from the data itself reach "
            f"{found.resample_correlation:.3f}."
        )
    yield (
        f"Column means differ by {found.mean_error:.3f} in root mean square, with numbers in the "
        "data's deviations and categories as shares."
    )
    yield (
        f"A plain Gibbs chain forgets where it started in about {found.mixing_time:.0f} sweeps."
        if math.isfinite(found.mixing_time)
        else f"A plain Gibbs chain still remembers its start after {LONGEST_MIXING_TIME:,} sweeps: "
        "the model has separate modes. Each sample here comes from a chain of its own."
    )
    yield (
        f"{found.dead_units} hidden units are dead and {found.saturated_units} are saturated: "
        "such units are the same for every row."
    )
    yield (
        f"A sample lies {found.sample_distance:.2f} from its nearest data row, and a data row "
        f"{found.data_distance:.2f} from its nearest other one. "
        f"{found.copied_share:.1%} of the samples equal a row that is rare in the data. "
        + (
            "The model seems to copy these rows."
            if found.memorises
            else "There is no sign that the model copies rows."
        )
    )
    if found.table is not None:
        yield from _table_checks_in_words(found.table)


def _table_checks_in_words(found: TableChecks) -> Iterator[str]:
    if math.isfinite(found.imputation_error):
        yield (
            f"With a fifth of the cells hidden, numbers are filled with an error of "
            f"{found.imputation_error:.2f} deviations. The columns' means give "
            f"{found.mean_imputation_error:.2f}."
        )
    if math.isfinite(found.wrong_share):
        yield (
            f"{found.wrong_share:.1%} of hidden labels are filled wrongly, and "
            f"{found.mode_wrong_share:.1%} by each column's commonest."
        )
    if math.isfinite(found.detection_auc):
        yield (
            f"Boosted trees tell samples from rows with an AUC of {found.detection_auc:.2f}, where "
            "0.5 is chance."
        )
    name, error = max(found.column_errors.items(), key=lambda x: np.nan_to_num(x[1]))
    yield f"The column whose law is furthest from the data's is {name}, by {error:.1%}."


def _is_images(model: Any) -> bool:
    n, kinds = model.n_features_in_, set(model.column_types_.values())
    unnamed = not hasattr(model, "feature_names_in_")
    return (
        unnamed and n >= 64 and math.isqrt(n) ** 2 == n and not kinds & {"categorical", "ignored"}
    )


def _numbers_table(model: Any, X: Any, samples: Any, weights: Any) -> str:
    """Each column of numbers in its own units, as data / samples."""
    names = [name for name, kind in model.column_types_.items() if kind in NUMBER_TYPES]
    if not names:
        return ""
    frames = comparisons.as_frame(model, X, weights), comparisons.as_frame(model, samples)
    figures = {
        "Mean": "mean",
        "Deviation": "std",
        "Least": "min",
        "Median": "median",
        "Most": "max",
    }
    rows = []
    for name in names[:_MOST_LISTED]:
        data, drawn = (x[name].dropna().astype(float).agg([*figures.values()]) for x in frames)
        rows.append([name, *(f"{x:.4g} / {y:.4g}" for x, y in zip(data, drawn, strict=True))])
    caption = _text("Each entry is for the data / for the samples, in the column's own units.")
    return _text("Numbers", "h2") + caption + _table(["Column", *figures], rows)


def _about_samples(model: Any, X: Any, weights: Any) -> Iterator[str]:
    samples = model.sample(_N_SAMPLES, random_state=0)
    if holds_sequences(samples):
        data = None if X is None else comparisons.as_residues(model, X, weights)
        for name, rows in (("samples", samples), ("data", data)):
            if rows is not None:
                yield _picture(
                    f"Logo of the {name}",
                    "Taller letters are more conserved.",
                    sequences.sequence_logo(rows, sequences.known_numbers(model)),
                )
    elif _is_images(model):
        yield _picture(
            "Samples",
            "Independent rows from the model, as square images.",
            images.image_grid(samples),
        )
    elif hasattr(samples, "columns"):
        shown = samples.iloc[:10, :_MOST_LISTED].round(3)
        yield _text("Samples", "h2") + _table(list(shown.columns), shown.itertuples(index=False))
    if X is None:
        return
    yield _picture(
        "Moments",
        "Points near the diagonal mean that samples and data agree.",
        comparisons.moments(model, X, samples, weights),
    )
    if graphs.is_two_valued(model._model.schema.layer):
        yield _picture(
            "Active units",
            "How many units are on together. A gap to the dashed line shows that they interact.",
            spins.activity(model, X, samples, weights),
        )
    if not (holds_sequences(samples) or _is_images(model)):
        yield _numbers_table(model, X, samples, weights)
        yield _picture(
            "Columns",
            "The data is blue and the samples are orange.",
            comparisons.marginals(model, X, samples, weights),
        )
    if min(np.shape(X)[0], model.n_features_in_) > 2:
        yield _picture(
            "Principal components",
            "The samples should cover the same clusters in the same shares.",
            comparisons.principal_components(model, X, samples, weights),
        )


def _about_spins(model: Any, is_density: bool) -> Iterator[str]:
    machine = model._model.body.machine
    if not graphs.is_ising(machine) or machine.units.size > _MOST_UNITS_TO_DRAW:
        return
    yield _picture(
        "Network", "The strongest couplings. Red ones are positive.", spins.network(model)
    )
    if is_density:
        with warnings.catch_warnings(action="ignore", category=EquilibriumWarning):
            found = model.thermodynamics(_TEMPERATURES)
        yield _picture(
            "Specific heat",
            "The model itself is at temperature 1. A cross marks chains that did not settle.",
            spins.specific_heat(found),
        )


def _about_sites(model: Any, structure: FilePath | None) -> Iterator[str]:
    is_family = model._model.schema.container == "sequences"
    is_potts, is_rbm = hasattr(model, "couplings_"), hasattr(model, "hidden_bias_")
    if structure is not None and not (is_family and (is_potts or is_rbm)):
        raise ValueError("Only a Potts model or an RBM of sequences has contacts for a structure.")
    is_wide = set(model.column_types_.values()) == {"categorical"} and model.n_features_in_ > 20
    # A model that has run away has no samples, from which an RBM's contacts would come.
    with suppress(RunawayError):
        if (is_potts and is_wide) or (is_family and (is_potts or is_rbm)):
            yield _picture(
                "Predicted contacts",
                "The best-scored pairs of sites at least 5 apart."
                + (" The structure's contacts, within 8 Å, are grey." if structure else ""),
                sequences.contact_map(model, structure),
            )
    if model.focus_ and (is_potts or is_rbm):
        yield _picture(
            "Mutations",
            "Each substitution's change of log-likelihood from the focus. Red ones are unlikely.",
            sequences.mutation_map(model),
        )
    for unit in sequences.strongest_units(model)[:_N_LOGOS] if is_family and is_rbm else ():
        yield _picture(
            f"Weights of hidden unit {unit}",
            "Letters above the line excite the unit, and those below inhibit it. = is a gap.",
            sequences.weight_logo(model, int(unit)),
        )


def _sections(
    model: Any, X: Any, y: Any, weights: Any, structure: FilePath | None
) -> Iterator[str]:
    about_sites = list(_about_sites(model, structure))  # A bad structure is refused at once.
    types = model.column_types_
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(types.values()).items())
    yield _text(f"{type(model).__name__} report", "h1") + _text(f"Columns: {counts}.")
    if hasattr(model, "feature_names_in_"):
        yield _table(["Column", "Type"], list(types.items())[:_MOST_LISTED])
    is_density = hasattr(model, "log_likelihood")
    if X is not None and weights is None and model._model.identity is not None:
        weights = model._model.weights(X, None)
        yield _text(
            f"As in training, rows that are at least {model._model.identity:.0%} identical share "
            f"one weight, so these {len(weights):,} rows count as {weights.sum():,.1f}."
        )
    if is_density:
        try:
            model._model.body.top.check_is_density()
        except RunawayError as error:
            is_density, X = False, None
            yield _text("Likelihood", "h2") + _text(str(error))
    if X is not None and is_density:
        yield _text("Likelihood", "h2") + _text(
            " ".join(_likelihood_in_words(model.log_likelihood(X, weights)))
        )
        items = "".join(
            _text(line, "li")
            for line in _diagnostics_in_words(model.diagnose(X, sample_weight=weights))
        )
        yield _text("Diagnostics", "h2") + f"<ul>{items}</ul>"
    elif X is not None and (y is not None or not hasattr(model, "predict")):
        score = model.score(X, y, weights)
        yield _text("Score", "h2") + _text(
            f"The {model.score_name.replace('_', ' ')} on these rows is {score:.4f}."
        )
    if is_density:
        yield from _about_samples(model, X, weights)
    if hasattr(model, "couplings_"):
        yield _picture(
            "Couplings",
            "Red pairs pull together or, for categories, are strongly coupled.",
            sequences.coupling_map(model),
        )
        yield from _about_spins(model, is_density)
    elif _is_images(model) and not set(NUMBER_TYPES) & set(types.values()):
        yield _picture(
            "Filters", "Red pixels turn a hidden unit on, and blue ones off.", images.filters(model)
        )
    yield from about_sites
    if model.history_:
        yield _picture(
            "Training",
            "Losses should fall and level off. A free energy gap should stay near zero.",
            training.learning_curves(model),
        )


def write_report(
    model: Any, path: FilePath, X: Any = None, y: Any = None, sample_weight: Any = None,
    structure: FilePath | None = None,
) -> None:  # fmt: skip
    """With rows `X`, the page also has their likelihood or score, and the diagnostics.

    A family's contacts are shown over those of a `structure`, in a .pdb or .cif file.
    """
    check_output(path)
    head = "<!doctype html><html lang='en'><meta charset='utf-8'>"
    head += "<meta name='viewport' content='width=device-width'>"
    page = f"{head}<title>boltzkit report</title><style>{_STYLE}</style>\n" + "\n".join(
        _sections(model, X, y, sample_weight, structure)
    )
    with replacing(path) as temporary:
        temporary.write_text(page + "\n</html>\n", encoding="utf-8")
