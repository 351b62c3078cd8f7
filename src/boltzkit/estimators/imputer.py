"""A scikit-learn imputer."""

from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from ..fitted import filling
from ..recipes.tables import N_HIDDEN, WIDE
from ..tables.columns import NUMBERS, Label, plain
from ..tables.containers import as_table, dense
from ..tables.frames import plain_column
from .base import Estimator
from .boltzmann_machine import BoltzmannMachine
from .isolation import isolated
from .parameters import RandomState
from .rbm import RBM
from .undirected import Undirected

_N_CHAINS = 32  # Gaps need fewer than samples do.


def _table(X: Any) -> Any:
    table = as_table(X)
    return table if isinstance(table, pd.DataFrame) else dense(table)


def model_for(table: Any) -> Undirected:
    """The model that serves a table of this shape best, with its numbers as ordered units."""
    if table.shape[1] > WIDE:
        # Whole numbers that all differ keep their own type, since they may be keys.
        frame = pd.DataFrame(table)
        keys = [name for name, x in frame.items() if x.dtype.kind in "iu" and x.is_unique]
        return RBM(visible=_numbers_as_ordered(frame.drop(columns=keys)))
    return BoltzmannMachine(N_HIDDEN, rule="pseudo_likelihood")


def _numbers_as_ordered(table: Any) -> dict[Label, str]:
    frame = pd.DataFrame(table).infer_objects()
    columns = ((name, plain_column(cells).dropna()) for name, cells in frame.items())
    return {plain(name): "ordered" for name, x in columns if len(x) and infer_dtype(x) in NUMBERS}


class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill the gaps of a table: numbers by their conditional means, and labels by the likeliest.

    Args:
        model: Any boltzkit estimator, of which a copy is fitted. By default it is a fully
            connected machine with ordered numbers and hidden units, or an RBM for a wide table.
        random_state: It takes the place of the model's own, if it is given.

    Attributes:
        model_: The fitted model, which also draws the gaps and gives their probabilities.
    """

    def __init__(self, model: Estimator | None = None, random_state: RandomState = None) -> None:
        self.model, self.random_state = model, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the table. NaN cells are missing, and `y` is ignored."""
        table = _table(X)
        if self.model is None:
            # Even bits, shares and keys are numbers here, since the next step wants them filled.
            model: Estimator = model_for(table).set_params(visible=_numbers_as_ordered(table))
            model.set_params(n_chains=_N_CHAINS, n_sweeps=1)
        elif isinstance(self.model, Estimator) and not hasattr(self.model, "predict"):
            model = clone(self.model)
        else:
            raise ValueError(
                "model must be a boltzkit estimator that needs no target, such as RBM(), but got "
                f"{self.model!r}."
            )
        if self.random_state is not None:
            model.set_params(random_state=self.random_state)
        self.model_ = model.fit(table)
        validate_data(self, table, skip_check_array=True)
        return self

    @isolated
    def transform(self, X: Any) -> Any:
        """Return a copy of `X` with its gaps filled. Numbers are not rounded."""
        check_is_fitted(self)
        table = _table(X)
        validate_data(self, table, skip_check_array=True, reset=False)
        if isinstance(table, pd.DataFrame):  # A column of integers could not hold a mean.
            gappy = (name for name, x in table.items() if x.dtype.kind in "iu" and x.hasnans)
            table = table.astype(dict.fromkeys(gappy, np.float64))
        return filling.best_guess(self.model_._model, table, soft=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
