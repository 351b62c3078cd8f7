"""What every estimator has: the training parameters, fitting, files, features and gaps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from ..backends import devices, random
from ..fitted import cells, features, filling
from ..fitted.body import Body
from ..fitted.model import Fitted
from ..io.model_files.container import FilePath
from ..learning.loop import Learner
from ..sampling import Sampler
from ..tables.columns import Label, Visible
from ..tables.source import Source
from . import files, fitting, parameters
from .callbacks import Callback
from .isolation import isolated
from .parameters import RandomState
from .run import Run, as_columns


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Parameters left at None are chosen from the data, and shown in `settings_`."""

    visible: Visible = "auto"
    n_updates: int | None = None
    batch_size: int | None = None
    n_chains: int | None = None
    n_sweeps: int | None = None
    sampler: str | Sampler = "auto"
    optimizer: str = "auto"
    learning_rate: float | None = None
    momentum: float | None = None
    centered: bool = True
    l1: float | None = None
    l2: float | None = None
    callbacks: Sequence[Callback] | None = None
    checkpoint: FilePath | None = None
    device: str = "auto"
    distributed: bool = False
    random_state: RandomState = None
    verbose: bool = False

    _TAKES_AMOUNTS: ClassVar[bool] = True  # Its visible layer may have real-valued units.

    @isolated
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train from scratch. NaN cells are missing, and `y` is ignored.

        Without `sample_weight`, an alignment from `read_alignment` is weighted by its own rule.
        """
        fitting.fit(self, fitting.Inputs.of_density(X, sample_weight))
        return self

    @isolated
    def resume(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Finish the run in a loaded checkpoint. Give the data that `fit` was given."""
        fitting.resume(self, fitting.Inputs.of_density(X, sample_weight))
        return self

    @isolated
    def transform(self, X: Any) -> Any:
        """The means of the top hidden layer: float32 for float32 input, else float64."""
        return features.map_states(self._model, X, self._model.body.hidden_means)

    @isolated
    def encode(self, X: Any) -> np.ndarray:
        """The rows as the first layer sees them: scaled, one-hot, and with gaps filled."""
        return features.encode(self._model, X)

    @isolated
    def impute(self, X: Any, n_draws: int | None = None, random_state: RandomState = None) -> Any:
        """`X` with its missing cells filled. Other cells never change.

        A number gets its conditional mean and a category the likeliest one. With `n_draws`,
        the result is a list of that many copies, each filled by a draw from the model. Draws
        differ from call to call unless `random_state` is given.
        """
        if n_draws is None:
            return filling.best_guess(self._model, X)
        n_draws = parameters.whole("n_draws", n_draws, 1)
        return filling.draws(self._model, X, n_draws, self._fresh_seed(random_state))

    @isolated
    def impute_proba(self, X: Any, column: Label) -> pd.DataFrame:
        """For each row, the probability of each value of a column. A known cell is certain.

        The values of an ordered column are intervals, unless each has a level to itself.
        """
        return cells.probabilities(self._model, X, column)

    @isolated
    def save(self, path: FilePath) -> None:
        """Write the model to one file, which `boltzkit.load` opens."""
        files.save(self, path)

    @isolated
    def to(self, device: str | torch.device) -> Self:
        """Move the model, and any further training, to "cpu" or "cuda"."""
        target = devices.resolve(device)
        if self.__sklearn_is_fitted__():
            self._adopt(self._model.to(target))
        return self.set_params(device=device)

    @property
    def history_(self) -> dict[str, list[Any]]:
        """Figures from training, a list each. `pandas.DataFrame(history_)` lays them out."""
        return as_columns(self._model.history)

    @property
    def hidden_sizes_(self) -> list[int]:
        return self._model.body.hidden_sizes

    @property
    def column_types_(self) -> dict[Label, str]:
        return {column.name: column.type for column in self._model.schema.columns}

    @property
    def residue_numbers_(self) -> list[int]:
        """Of the sites of a family, as `score_mutants` and `contacts` use them."""
        return self._model.schema.residue_numbers

    @property
    def focus_(self) -> str | None:
        """The wild type of a family that came from `read_alignment`."""
        sites = self._model.schema.sites
        return sites.focus if sites else None

    @property
    def n_features_in_(self) -> int:
        return len(self._model.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = list(self.column_types_)
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The training columns had no names.")
        return np.array(names, object)

    # What a subclass provides.

    @abstractmethod
    def _train(self, source: Source, run: Run, inputs: fitting.Inputs) -> Fitted[Body]:
        """Fit a model to the source. The estimator itself stays as it is."""

    def _check_parameters(self) -> None:
        """Refuse bad parameters before any data is read."""
        parameters.check_shared(vars(self))

    def _view(self, learner: Learner, source: Source, seed: int) -> object:
        """What a callback sees of the model that is being trained."""
        return learner.snapshot()

    # The fitted model, and scikit-learn's hooks.

    @property
    def _model(self) -> Fitted[Any]:
        if self.__sklearn_is_fitted__():
            return self._fitted
        if hasattr(self, "_stopped"):
            raise NotFittedError(
                "This is a checkpoint of an unfinished run. Finish it with resume(X), or with "
                "`boltzkit fit --resume`."
            )
        raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _adopt(self, model: Fitted[Any]) -> None:
        self._fitted = model
        for name in ("_stopped", "_learner"):
            self.__dict__.pop(name, None)

    def _chosen(self, rule: str) -> dict[str, Any]:
        return parameters.chosen_settings(vars(self)) | {"rule": rule}

    def _fresh_seed(self, random_state: RandomState) -> int:
        """Each call gets new numbers. A seeded model repeats the whole series of calls."""
        if random_state is not None or self.random_state is None:
            return parameters.seed(random_state)
        self._model.n_draws += 1
        return random.derive(self._model.seed, "draw", self._model.n_draws)

    @property
    def _n_features_out(self) -> int:
        return self.hidden_sizes_[-1]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_clone__(self) -> Self:
        """A checkpoint belongs to one run. Those of a search or of folds would overwrite it."""
        twin: Self = super().__sklearn_clone__()
        twin.checkpoint = None
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Nor may a copy of a finished model, if it is fitted again, replace that model's file."""
        state: dict[str, Any] = super().__getstate__()
        return state | {"checkpoint": None} if self.__sklearn_is_fitted__() else state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
