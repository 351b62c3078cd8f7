"""Rows and weights as pictures."""

import math
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .panels import panels

_MOST_TILES, _TILES_A_ROW = 100, 10


def _mosaic(rows: np.ndarray, shape: tuple[int, int] | None, **colours: Any) -> Figure:
    side = math.isqrt(rows.shape[1])
    height, width = shape or (side, side)
    if height * width != rows.shape[1]:
        raise ValueError(
            f"Rows of {rows.shape[1]} values are not {height} x {width} images. Give their shape."
        )
    across = min(_TILES_A_ROW, len(rows))
    down = -(-len(rows) // across)
    tiles = np.full((down * across, height + 1, width + 1), np.nan)
    tiles[: len(rows), :-1, :-1] = rows.reshape(-1, height, width)
    mosaic = tiles.reshape(down, across, height + 1, width + 1).swapaxes(1, 2)
    figure, (axes,) = panels(1, 1, (0.7 * across, 0.7 * down * height / width))
    axes.imshow(
        mosaic.reshape(down * (height + 1), -1)[:-1, :-1], interpolation="nearest", **colours
    )
    axes.set_axis_off()
    return figure


def image_grid(rows: Any, shape: tuple[int, int] | None = None) -> Figure:
    """The first hundred rows as images, square unless `shape` says otherwise."""
    return _mosaic(np.asarray(rows[:_MOST_TILES], float), shape, cmap="gray")


def filters(model: Any, shape: tuple[int, int] | None = None) -> Figure:
    """The weights of the first layer's hundred strongest units, each on its own scale."""
    weights = model.weights_[0] if isinstance(model.weights_, list) else model.weights_
    strongest = weights.T[np.argsort(-np.linalg.norm(weights, axis=0))[:_MOST_TILES]]
    scaled = strongest / np.abs(strongest).max(1, keepdims=True).clip(min=1e-12)
    return _mosaic(scaled, shape, cmap="RdBu_r", vmin=-1, vmax=1)
