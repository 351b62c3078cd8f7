"""Figures of spins and spikes."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy import sparse
from scipy.sparse.csgraph import depth_first_order, minimum_spanning_tree

from ..models import graphs
from ..tables.order import check_weights
from .panels import DATA_COLOUR, MODEL_COLOUR, literal, panels

_EDGES_A_UNIT, _MOST_EDGES, _MOST_NAMES = 3, 50_000, 60


def _on_a_circle(i: np.ndarray, j: np.ndarray, sizes: np.ndarray, n_units: int) -> np.ndarray:
    """Walk the tree of the strongest edges, so that units which are coupled stand close."""
    # One more node, weakly tied to every unit, joins the graph's parts.
    ends = np.append(i, np.arange(n_units)), np.append(j, np.full(n_units, n_units))
    lengths = np.append(1 / (1 + sizes), np.full(n_units, 2))
    indices = np.array(ends, np.int32)  # SciPy 1.16 takes no wider ones here.
    tree = minimum_spanning_tree(sparse.csr_array((lengths, tuple(indices)), (n_units + 1,) * 2))
    order = depth_first_order(tree, n_units, directed=False)[0][1:]
    angles = 2 * np.pi * np.argsort(order) / n_units
    return np.column_stack([np.cos(angles), np.sin(angles)])


def network(model: Any, positions: Any = None, n_edges: int | None = None) -> Figure:
    """A fully connected machine's strongest couplings, by default three for each unit.

    `positions` has an x and a y for each unit. Without them, the units stand on a circle.
    """
    by_column = "categorical" in model.column_types_.values()
    matrix = sparse.csr_array(model.coupling_scores() if by_column else model.couplings_)
    (i, j), values = graphs.edges_of(matrix)
    n_units = matrix.shape[0]
    wanted = min(_EDGES_A_UNIT * n_units, _MOST_EDGES) if n_edges is None else n_edges
    shown = np.argsort(-np.abs(values), kind="stable")[:wanted][::-1]
    i, j, values = i[shown], j[shown], values[shown]
    sizes = np.abs(values) / (np.abs(values).max(initial=0) or 1)
    places = _on_a_circle(i, j, sizes, n_units) if positions is None else np.asarray(positions)
    if places.shape != (n_units, 2):
        raise ValueError(f"positions must be {n_units} x 2, but has shape {places.shape}.")
    figure, (axes,) = panels(1, 1, (6.4, 5.4))
    thickness = min(2.5, 20 / n_units**0.5)
    lines = LineCollection(
        list(np.stack([places[i], places[j]], 1)), array=values, cmap="RdBu_r",
        norm=CenteredNorm(0), linewidths=thickness * sizes,
    )  # fmt: skip
    figure.colorbar(axes.add_collection(lines), label="coupling score" if by_column else "coupling")
    axes.plot(*places.T, "o", color="#333", markersize=2 * thickness)
    names = [x for x, kind in model.column_types_.items() if by_column or kind != "ignored"]
    for name, place in zip(names if n_units <= _MOST_NAMES else (), places, strict=False):
        away = place if positions is None else np.full(2, 0.7)
        side = "left" if away[0] > 0.2 else "right" if away[0] < -0.2 else "center"
        axes.annotate(
            literal(name, 16), place, 8 * away, textcoords="offset points", ha=side, va="center",
            fontsize="small",
        )  # fmt: skip
    axes.set(aspect=1)
    axes.set_axis_off()
    return figure


def _count_active(model: Any, X: Any, sample_weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of complete rows with each number of active units, and each unit's rate."""
    rows, size = model._model.rows(X), model._model.schema.layer.size
    weights = check_weights(sample_weight, len(rows))
    weights = np.ones(len(rows)) if weights is None else weights
    shares, rates, done, rng = np.zeros(size + 1), np.zeros(size), 0, np.random.default_rng(0)
    for chunk in rows.chunks(1):
        codes = chunk.numpy()
        own, done = weights[done : done + len(codes)] * ~np.isnan(codes).any(1), done + len(codes)
        is_on = codes > rng.random(codes.shape)  # This also draws bits from probabilities.
        shares, rates = shares + np.bincount(is_on.sum(1), own, size + 1), rates + own @ is_on
    return shares / (shares.sum() or 1), rates / (shares.sum() or 1)


def activity(model: Any, X: Any, samples: Any, sample_weight: Any = None) -> Figure:
    """The law of the number of active units: in the data, the samples, and independent units.

    Rows with gaps are left out.
    """
    if not graphs.is_two_valued(model._model.schema.layer):
        raise ValueError("Only bits and spins can be active. Use marginals for other columns.")
    (data, rates), (drawn, _) = (
        _count_active(model, X, sample_weight),
        _count_active(model, samples, None),
    )
    independent = np.ones(1)
    for rate in rates:
        independent = np.convolve(independent, [1 - rate, rate])
    seen = np.flatnonzero(data + drawn)
    counts = np.arange(seen[0], seen[-1] + 1)
    figure, (axes,) = panels(1, 1, (5.6, 4))
    axes.plot(counts, independent[counts], "--", color="grey", label="independent")
    for shares, colour, name in ((data, DATA_COLOUR, "data"), (drawn, MODEL_COLOUR, "samples")):
        axes.plot(np.flatnonzero(shares), shares[shares > 0], ".", color=colour, label=name)
    least = min(x[x > 0].min(initial=1) for x in (data, drawn))
    axes.set(xlabel="active units", ylabel="share of rows", yscale="log", ylim=(least / 3, 1.5))
    axes.legend(frameon=False)
    return figure


def specific_heat(thermodynamics: pd.DataFrame) -> Figure:
    """A frame from `model.thermodynamics`, with bars of two errors. Crosses are unreliable."""
    if not isinstance(thermodynamics, pd.DataFrame):
        raise ValueError("Give the frame that model.thermodynamics(temperatures) returns.")
    frame = thermodynamics.sort_index()
    heat, doubted = frame["specific_heat"], ~frame["reliable"]
    figure, (axes,) = panels(1, 1, (5.6, 4))
    axes.errorbar(frame.index, heat, 2 * frame["specific_heat_error"], fmt=".-", color=DATA_COLOUR)
    axes.plot(frame.index[doubted], heat[doubted], "x", color=MODEL_COLOUR, markersize=9)
    axes.set(xlabel="temperature", ylabel="specific heat", ylim=(0, None))
    return figure
