"""Figures for alignments and couplings."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from ..tables.containers import as_table
from .panels import DATA_COLOUR, MODEL_COLOUR, literal, panels

_SITES_A_ROW, _MOST_SITES = 60, 600
_LEAST_BITS = 0.01


def _label_sites(numbers: list[int] | None, *axes: Axis) -> None:
    """Show residue numbers where they are known, and else positions from 0."""
    labels: dict[float, str] = {site: str(number) for site, number in enumerate(numbers or ())}
    for axis in axes if labels else ():
        axis.set_major_locator(MaxNLocator(integer=True))
        axis.set_major_formatter(lambda site, _: labels.get(site, ""))


def known_numbers(model: Any) -> list[int] | None:
    return model.residue_numbers_ if getattr(model, "focus_", None) else None


def sequence_logo(sequences: Any, numbers: list[int] | None = None) -> Figure:
    """Letters as tall as their share of each site's information, for the first 600 sites.

    `numbers` label the sites, such as a model's `residue_numbers_`.
    """
    letters = np.asarray(as_table(sequences))[:, :_MOST_SITES].astype(str)
    alphabet = [letter for letter in np.unique(letters) if letter.strip(" -")]
    shares = np.array([(letters == letter).mean(0) for letter in alphabet]).reshape(
        len(alphabet), -1
    )
    present = shares / shares.sum(0).clip(min=1e-12)
    most = np.log2(max(2, len(alphabet)))
    heights = shares * (most + (present * np.log2(present.clip(min=1e-12))).sum(0))
    glyphs = [TextPath((0, 0), literal(x), prop=FontProperties(weight="bold")) for x in alphabet]

    n_sites = letters.shape[1]
    figure, axes = panels(-(-n_sites // _SITES_A_ROW), 1, (11, 1.9))
    for row, one in enumerate(axes):
        first = row * _SITES_A_ROW
        one.set(
            xlim=(first - 0.5, first + min(n_sites, _SITES_A_ROW) - 0.5),
            ylim=(0, most),
            ylabel="bits",
        )
    for site in range(n_sites):
        base = 0.0
        for k in np.argsort(heights[:, site]):
            height, box = heights[k, site], glyphs[k].get_extents()
            if height >= _LEAST_BITS:
                place = Affine2D().translate(-box.x0 - box.width / 2, -box.y0)
                place.scale(0.9 / max(box.width, 0.6 * box.height), height / box.height).translate(
                    site, base
                )
                colour = colormaps["tab20"](k % 20)
                axes[site // _SITES_A_ROW].add_artist(
                    PathPatch(place.transform_path(glyphs[k]), color=colour, lw=0)
                )
            base += height
    axes[-1].set_xlabel("site")
    _label_sites(numbers, *(one.xaxis for one in axes))
    return figure


def coupling_map(model: Any) -> Figure:
    """A fully connected machine's couplings or, for categorical columns, their scores."""
    by_column = "categorical" in model.column_types_.values()
    values = model.coupling_scores() if by_column else model.couplings_
    figure, (axes,) = panels(1, 1, (5.6, 4.6))
    reach = np.abs(values).max() or 1
    image = axes.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach)
    figure.colorbar(image, label="coupling score" if by_column else "coupling")
    if len(values) == len(model.column_types_) <= 20:
        names = [literal(name, 16) for name in model.column_types_]
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
    _label_sites(known_numbers(model), axes.xaxis, axes.yaxis)
    return figure


def contact_map(
    model: Any, contacts: Any = None, n_pairs: int | None = None, separation: int = 5
) -> Figure:
    """The best-scored pairs of sites at least `separation` apart, over any known `contacts`."""
    scores = model.coupling_scores()
    i, j = np.triu_indices(len(scores), separation)
    best = np.argsort(-scores[i, j])[: n_pairs or len(scores)]
    i, j = np.concatenate([i[best], j[best]]), np.concatenate([j[best], i[best]])
    figure, (axes,) = panels(1, 1, (5, 5))
    true = np.ones(len(i), bool) if contacts is None else np.asarray(contacts, bool)[i, j]
    axes.scatter(
        i[true], j[true], 14, DATA_COLOUR, label="predicted" if contacts is None else "true"
    )
    if contacts is not None:
        axes.imshow(np.asarray(contacts, bool), cmap="Greys", vmin=0, vmax=5)
        axes.scatter(i[~true], j[~true], 14, MODEL_COLOUR, marker="x", label="false")
    edge = len(scores) - 0.5
    axes.set(xlim=(-0.5, edge), ylim=(edge, -0.5), xlabel="site", ylabel="site", aspect=1)
    _label_sites(known_numbers(model), axes.xaxis, axes.yaxis)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
