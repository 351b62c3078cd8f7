"""The look that all figures share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

DATA_COLOUR, MODEL_COLOUR = "#0072b2", "#d55e00"


def panels(
    count: int, columns: int, size: tuple[float, float] = (3.6, 2.9)
) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not track, so it needs no screen and no closing."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: Any, longest: int = 28) -> str:
    """Users' text, short enough to fit, and safe from Matplotlib's maths parser."""
    text = str(text)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")
