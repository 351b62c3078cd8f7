"""Figures for alignments and couplings."""

import os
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
from scipy import sparse

from ..fitted.mutants import every_single
from ..io.data_files.structures import read_distances
from ..tables.alphabets import GAP
from ..tables.containers import as_table, dense
from .panels import DATA_COLOUR, MODEL_COLOUR, literal, panels

_SITES_A_ROW, _MOST_SITES = 60, 600
_LEAST_HEIGHT = 0.0025  # of a logo's axis
_CONTACT = 8.0  # ångströms
_MOST_PIXELS = 400  # along a side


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
    return _logo(alphabet, heights, (0, most), "bits", numbers)


def _logo(
    alphabet: list[str], heights: np.ndarray, limits: tuple[float, float], unit: str,
    numbers: list[int] | None,
) -> Figure:  # fmt: skip
    """Stack the letters of each column of `heights` away from zero, with the tallest outermost."""
    glyphs = [TextPath((0, 0), literal(x), prop=FontProperties(weight="bold")) for x in alphabet]
    boxes, n_sites = [glyph.get_extents() for glyph in glyphs], heights.shape[1]
    figure, axes = panels(-(-n_sites // _SITES_A_ROW), 1, (11, 1.9))
    for row, one in enumerate(axes):
        first = row * _SITES_A_ROW - 0.5
        one.set(xlim=(first, first + min(n_sites, _SITES_A_ROW)), ylim=limits, ylabel=unit)
    for site, column in enumerate(heights.T):
        top = bottom = 0.0
        for k in np.argsort(abs(column)):
            height, box = abs(column[k]), boxes[k]
            top, bottom = (top + height, bottom) if column[k] > 0 else (top, bottom - height)
            if height > _LEAST_HEIGHT * (limits[1] - limits[0]):
                place = Affine2D().translate(-box.x0 - box.width / 2, -box.y0)
                place.scale(0.9 / max(box.width, 0.6 * box.height), height / box.height)
                place.translate(site, top - height if column[k] > 0 else bottom)
                colour = colormaps["tab20"](k % 20)
                axes[site // _SITES_A_ROW].add_artist(
                    PathPatch(place.transform_path(glyphs[k]), color=colour, lw=0)
                )
    axes[-1].set_xlabel("site")
    _label_sites(numbers, *(one.xaxis for one in axes))
    return figure


def _letters(model: Any) -> list[str]:
    schema = model._model.schema
    if schema.container != "sequences":
        raise ValueError("This figure needs a model of sequences. Fit one on an alignment.")
    return list(map(str, schema.columns[0].values))


def strongest_units(model: Any) -> np.ndarray:
    """An RBM's hidden units, by falling norm of their weights on residues."""
    is_residue = np.tile(np.array(_letters(model)) != GAP, model.n_features_in_)
    return np.argsort(-np.linalg.norm(model.weights_[is_residue], axis=0), kind="stable")


def weight_logo(model: Any, unit: int | None = None) -> Figure:
    """The weights of one hidden unit of an RBM, by default the strongest, on the first 600 sites.

    Letters above the line raise the unit's field, and those below lower it. A gap shows as "=".
    """
    letters = ["=" if letter == GAP else letter for letter in _letters(model)]
    if not hasattr(model, "hidden_bias_"):
        raise ValueError("A weight logo needs an RBM. For a Potts model, use coupling_map.")
    unit = int(strongest_units(model)[0]) if unit is None else unit
    if not 0 <= unit < (n_units := len(model.hidden_bias_)):
        raise ValueError(f"unit must be from 0 to {n_units - 1}, but got {unit!r}.")
    heights = model.weights_[:, unit].reshape(-1, len(letters))[:_MOST_SITES].T
    reach = float(max(heights.clip(min=0).sum(0).max(), -heights.clip(max=0).sum(0).min())) or 1
    return _logo(letters, heights, (-reach, reach), f"unit {unit}", known_numbers(model))


def mutation_map(model: Any, wild_type: str | None = None) -> Figure:
    """The change of log-likelihood for every substitution in the focus, which dots mark."""
    residues = [letter for letter in _letters(model) if letter != GAP]
    names = every_single(model._model, wild_type)
    site_of = {number: site for site, number in enumerate(model.residue_numbers_)}
    sites = np.array([site_of[int(name[1:-1])] for name in names], int)
    old, new = (np.array([residues.index(name[i]) for name in names], int) for i in (0, -1))
    effects = np.full((len(residues), len(site_of)), np.nan)
    effects[old, sites], effects[new, sites] = 0, model.score_mutants(names, wild_type)
    n_rows = -(-len(site_of) // (2 * _SITES_A_ROW))
    reach, width = float(np.abs(np.nan_to_num(effects)).max()) or 1, -(-len(site_of) // n_rows)
    figure, axes = panels(n_rows, 1, (11, 1 + 0.11 * len(residues)))
    for row, one in enumerate(axes):
        image = one.imshow(effects, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
        one.plot(sites, old, "k.", markersize=2)
        one.set_xlim(row * width - 0.5, (row + 1) * width - 0.5)
        one.set_yticks(range(len(residues)), map(literal, residues), fontsize="x-small")
    figure.colorbar(image, ax=axes, label="nats")
    axes[-1].set_xlabel("site")
    _label_sites(known_numbers(model), *(one.xaxis for one in axes))
    return figure


def coupling_map(model: Any) -> Figure:
    """A fully connected machine's couplings or, for categorical columns, their scores."""
    by_column = {"categorical", "ordered"} & set(model.column_types_.values())
    values = model.coupling_scores() if by_column else model.couplings_
    figure, (axes,) = panels(1, 1, (5.6, 4.6))
    reach = abs(values).max() or 1
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    size = values.shape[0]
    if sparse.issparse(values) and size > _MOST_PIXELS:
        entries = values.tocoo()
        image: Any = axes.scatter(entries.col, entries.row, 1, c=entries.data, lw=0, **colours)
        axes.set(xlim=(0, size), ylim=(size, 0), aspect=1)
    else:
        image = axes.imshow(dense(values), **colours)
    figure.colorbar(image, label="coupling score" if by_column else "coupling")
    if size == len(model.column_types_) <= 20:
        names = [literal(name, 16) for name in model.column_types_]
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
    _label_sites(known_numbers(model), axes.xaxis, axes.yaxis)
    return figure


def _known_contacts(model: Any, contacts: Any) -> np.ndarray:
    """Return 1 for a contact, 0 for none, and NaN where a structure does not tell."""
    if not isinstance(contacts, str | os.PathLike):
        return np.asarray(contacts, bool).astype(float)
    if not model.focus_:
        raise ValueError("A structure needs a focus sequence. Fit on the result of read_alignment.")
    is_protein = model._model.schema.alphabet.name not in ("rna", "dna")
    distances = read_distances(contacts, model.focus_, is_protein)
    return np.where(np.isnan(distances), np.nan, distances < _CONTACT)


def contact_map(
    model: Any, contacts: Any = None, n_pairs: int | None = None, separation: int = 5
) -> Figure:
    """The best-scored pairs of residues at least `separation` apart, over any known `contacts`.

    Those are a square array of flags, or the path of a .pdb or .cif file of the focus.
    """
    n_sites = model.n_features_in_
    known = (
        np.full((n_sites,) * 2, np.nan) if contacts is None else _known_contacts(model, contacts)
    )
    best = model.contacts(max(1, separation))[: n_pairs or n_sites]
    site_of = {number: site for site, number in enumerate(model.residue_numbers_)}
    i, j = (best[name].map(site_of).to_numpy(int) for name in "ij")
    figure, (axes,) = panels(1, 1, (5, 5))
    if contacts is not None:
        axes.imshow(known, cmap="Greys", vmin=0, vmax=5)
    for label, chosen, colour, marker in (
        ("true", known[i, j] == 1, DATA_COLOUR, "o"),
        ("false", known[i, j] == 0, MODEL_COLOUR, "x"),
        ("predicted", np.isnan(known[i, j]), DATA_COLOUR if contacts is None else "grey", "o"),
    ):
        if count := chosen.sum():
            x, y = np.r_[i[chosen], j[chosen]], np.r_[j[chosen], i[chosen]]
            axes.scatter(x, y, 14, colour, marker=marker, label=f"{count} {label}")
    edge = n_sites - 0.5
    axes.set(xlim=(-0.5, edge), ylim=(edge, -0.5), xlabel="site", ylabel="site", aspect=1)
    _label_sites(known_numbers(model), axes.xaxis, axes.yaxis)
    if len(best):
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
