"""Data against samples. `samples` are rows from `model.sample`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from ..fitted.diagnostics import Compared, most_rows, paired_covariances, paired_means
from ..tables.alphabets import GAP
from ..tables.columns import NUMBER_TYPES
from ..tables.containers import as_table, dense, take
from ..tables.frames import plain_column
from ..tables.order import RowOrder, check_weights
from .panels import DATA_COLOUR, MODEL_COLOUR, literal, panels

_MOST_PANELS, _MOST_BARS, _MOST_POINTS = 16, 10, 20_000


def _some(X: Any, sample_weight: Any = None) -> Any:
    """A few thousand rows, drawn in proportion to their weights."""
    table = as_table(X)
    order = RowOrder(table.shape[0], check_weights(sample_weight, table.shape[0]), 0)
    return take(table, order.typical(most_rows(table)))


def moments(model: Any, X: Any, samples: Any, sample_weight: Any = None) -> Figure:
    """Column means and pairwise covariances. A good model lies along the diagonal."""
    drawn, data = (Compared.of(model._model, x) for x in (_some(samples), _some(X, sample_weight)))
    figure, axes = panels(2, 2, (4.2, 3.8))
    covariances = paired_covariances(
        drawn.features, data.features, model._model.schema.place_of_feature
    )
    pairs = {"Means": paired_means(drawn, data), "Covariances": covariances}
    for one, (title, (y, x)) in zip(axes, pairs.items(), strict=True):
        every = len(x) // _MOST_POINTS + 1
        one.plot(x[::every], y[::every], ".", color=MODEL_COLOUR, markersize=4, alpha=0.5)
        one.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        one.set(title=title, xlabel="data", ylabel="samples")
        one.locator_params(nbins=5)
    return figure


def principal_components(model: Any, X: Any, samples: Any, sample_weight: Any = None) -> Figure:
    """Both sets of rows on the data's first two principal components."""
    drawn, data = model.encode(_some(samples)), model.encode(_some(X, sample_weight))
    if min(data.shape) < 2:
        raise ValueError("Principal components need at least two rows and two columns.")
    with np.errstate(invalid="ignore"):  # Constant data has no variance to share out.
        pca = PCA(2, random_state=0).fit(data)
    figure, axes = panels(2, 2, (4.2, 3.8))
    axes[1].sharex(axes[0])
    axes[1].sharey(axes[0])
    sets = (
        ("Data", data[:: max(1, len(data) // len(drawn))], DATA_COLOUR),
        ("Samples", drawn, MODEL_COLOUR),
    )
    for one, (title, rows, colour) in zip(axes, sets, strict=True):
        one.plot(*pca.transform(rows).T, ".", color=colour, markersize=3, alpha=0.5)
        one.set(title=title, xlabel="component 1", ylabel="component 2")
    return figure


def _histograms(axes: Axes, data: pd.Series, drawn: pd.Series) -> None:
    values = [pd.to_numeric(x).dropna().to_numpy(float) for x in (data, drawn)]
    edges = np.histogram_bin_edges(
        values[1], 30, tuple(np.quantile(np.concatenate(values), [0.001, 0.999]))
    )
    for x, colour, filled in zip(values, (DATA_COLOUR, MODEL_COLOUR), (True, False), strict=True):
        axes.stairs(
            np.histogram(x, edges)[0] / max(1, len(x)),
            edges,
            color=colour,
            fill=filled,
            linewidth=1.5,
        )
    axes.locator_params(nbins=4)


def _bars(axes: Axes, data: pd.Series, drawn: pd.Series) -> None:
    shares = pd.concat(
        [x.astype(object).value_counts(normalize=True) for x in (data, drawn)], axis=1
    )
    shares = shares.fillna(0)[:_MOST_BARS]
    places = np.arange(len(shares))
    axes.barh(places - 0.2, shares.iloc[:, 0], 0.4, color=DATA_COLOUR)
    axes.barh(places + 0.2, shares.iloc[:, 1], 0.4, color=MODEL_COLOUR)
    axes.set_yticks(places, [literal(label, 16) for label in shares.index], fontsize="small")
    axes.invert_yaxis()


def as_frame(model: Any, X: Any, sample_weight: Any = None) -> pd.DataFrame:
    """Some of the rows, with the modelled columns under their names."""
    types, rows = model.column_types_, _some(X, sample_weight)
    kept = [name for name, kind in types.items() if kind != "ignored"]
    if not isinstance(rows, pd.DataFrame) or not set(kept) <= set(rows.columns):
        rows = pd.DataFrame(
            dense(rows), columns=list(types) if rows.shape[1] == len(types) else kept
        )
    return pd.DataFrame({name: plain_column(rows[name].reset_index(drop=True)) for name in kept})


def as_residues(model: Any, X: Any, sample_weight: Any = None) -> np.ndarray:
    """Some of the sequences on the model's sites, with a gap for each letter that is no state."""
    schema = model._model.schema
    codes = schema.codes(_some(X, sample_weight))
    return np.array([*schema.columns[0].values, GAP])[np.where(codes >= 0, codes, -1).astype(int)]


def marginals(model: Any, X: Any, samples: Any, sample_weight: Any = None) -> Figure:
    """The share of rows at each value, for the first sixteen columns: data blue, samples orange."""
    data, drawn = as_frame(model, X, sample_weight), as_frame(model, samples)
    types, kept = model.column_types_, list(data)
    figure, axes = panels(min(len(kept), _MOST_PANELS), 4, (2.9, 2.3))
    for name, one in zip(kept, axes, strict=False):
        many = types[name] in NUMBER_TYPES or (types[name] == "binary" and data[name].nunique() > 2)
        (_histograms if many else _bars)(one, data[name], drawn[name])
        one.set_title(literal(name), fontsize="medium")
    return figure
