"""Learning curves."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from .panels import panels

_NOT_CURVES = ("stage", "update", "rows_seen", "held_out_score")


def learning_curves(model: Any) -> Figure:
    """Each figure in `history_` against the updates. Trial runs are left out."""
    history = pd.DataFrame(model.history_)
    if history.empty:
        raise ValueError("The model has no history: it was not trained here.")
    history = history[~history["stage"].str.contains("trying")].dropna(axis=1, how="all")
    along = "rows_seen" if "rows_seen" in history else "update"
    names = [name for name in history if name not in _NOT_CURVES]
    figure, axes = panels(len(names), 3)
    for name, one in zip(names, axes, strict=True):
        for number, (stage, part) in enumerate(history.groupby("stage", sort=False)):
            if part[name].notna().any():
                x, y = part[[along, name]].dropna().to_numpy().T
                one.plot(x, y, ".-", markersize=3, color=f"C{number}", label=stage)
        one.set(title=name.replace("_", " ").capitalize(), xlabel=along.replace("_", " "))
        if history["stage"].nunique() > 1:
            one.legend(frameon=False, fontsize="small")
    return figure
