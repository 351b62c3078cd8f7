"""The fully connected Boltzmann machine."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch

from ..backends import random
from ..fitted import contacts, potts
from ..fitted.machines import Connected
from ..io import potts_files
from ..io.model_files.container import FilePath
from ..learning.settings import Settings
from ..learning.trained import Trained
from ..models import shapes
from ..models.machine import Machine
from ..recipes import hidden_layers
from ..recipes.hidden_layers import UnitType
from ..tables.families import Alignment
from ..tables.schema import Schema
from . import parameters
from .isolation import isolated
from .undirected import Undirected


@dataclass(eq=False, repr=False)
class BoltzmannMachine(Undirected):
    """A machine in which any two units may be coupled: the Ising or Potts model.

    Args:
        n_hidden: The number of hidden units, which are coupled to all others.
        hidden: "binary" or "spin". "auto" is spin beside visible spins, else binary.
        rule: "pcd", "exact" or, with no hidden units, "pseudo_likelihood".
        mask: A symmetric array over the columns, then the hidden units: 0 for no coupling.

    The training parameters, which all models share, are in docs/api.md.
    """

    n_hidden: int = 0
    _: KW_ONLY
    hidden: UnitType = "auto"
    rule: str = "pcd"
    mask: Any = None

    _TAKES_AMOUNTS: ClassVar[bool] = False

    @classmethod
    @isolated
    def from_parameters(cls, couplings: Any, bias: Any, **params: Any) -> Self:
        """A fitted model with energy -b.s - s'Js / 2. The last `n_hidden` units are hidden."""
        couplings, bias = parameters.array(couplings), parameters.array(bias)
        if bias.ndim != 1 or couplings.shape != bias.shape * 2:
            raise ValueError(
                "couplings must be square, with a bias for each unit, but the shapes are "
                f"{couplings.shape} and {bias.shape}."
            )
        if (
            not np.allclose(couplings, couplings.T, atol=1e-6, equal_nan=True)
            or couplings.diagonal().any()
        ):
            raise ValueError(
                "couplings must be symmetric, with a zero diagonal. Use (J + J.T) / 2, less its "
                "diagonal."
            )
        model = cls(**params)
        n_hidden = parameters.whole("n_hidden", model.n_hidden, 0, len(bias) - 1)
        return model._adopt_parameters(len(bias) - n_hidden, (couplings + couplings.T) / 2, bias)

    @classmethod
    @isolated
    def from_file(cls, path: FilePath, alignment: Alignment | None = None) -> Self:
        """The Potts model in plmc's `.model` file, or in adabmDCA's `.dat`.

        An alignment gives it a focus, residue numbers and a rule for weights, which a `.dat` lacks.
        """
        found = potts_files.read(path)
        model = cls()._adopt_given(*potts.parts(found, alignment))
        model._model.identity = found.identity if alignment is None else alignment.identity
        return model

    @isolated
    def export(self, path: FilePath, X: Any = None) -> None:
        """Write plmc's `.model`, with the frequencies of the family `X`, or adabmDCA's `.dat`."""
        found, frequencies = potts.of_model(self._model), None
        if potts_files.is_plmc(path) and X is not None:
            frequencies = potts.frequencies(self._model, X)
        elif potts_files.is_plmc(path):
            warnings.warn(
                "Without the alignment, the file's frequencies are 0. EVcouplings needs them only "
                "for mutual information and its independent model.", stacklevel=2,
            )  # fmt: skip
        potts_files.write(found, frequencies, path)

    @property
    @isolated
    def couplings_(self) -> np.ndarray:
        """Symmetric, visible units first. A categorical column has a row for each category."""
        ordered = self._model.in_users_order
        return ordered(torch.from_numpy(ordered(self._machine.weights)).T)

    @property
    @isolated
    def bias_(self) -> np.ndarray:
        return self._model.in_users_order(self._machine.bias)

    @isolated
    def coupling_scores(self) -> np.ndarray:
        """How strongly each pair of columns is coupled, to predict contacts.

        The Frobenius norm of the pair's couplings in the zero-sum gauge, with alignment gaps
        left out, less the average product (Dunn, Wahl and Gloor 2008; Ekeberg et al. 2013).
        """
        return contacts.coupling_scores(self._model.schema, self._machine.weights)

    def _choices(self) -> dict[str, Any]:
        parameters.unit_type(self.hidden, ("auto", "binary", "spin"))
        parameters.whole("n_hidden", self.n_hidden, 0, shapes.MOST_WEIGHTS)
        rule = parameters.one_of("rule", self.rule, ("pcd", "cd", "exact", "pseudo_likelihood"))
        if rule == "pseudo_likelihood" and self.n_hidden:
            raise ValueError("rule='pseudo_likelihood' needs n_hidden=0. Use rule='pcd'.")
        return self._chosen(rule)

    def _untrained(self, schema: Schema, start: shapes.Start, seed: int) -> Machine:
        n_hidden = int(self.n_hidden)
        if real := [column.name for column in schema.modelled if column.type == "gaussian"]:
            raise ValueError(
                f"BoltzmannMachine takes only discrete columns, but these are real-valued: "
                f"{real[:5]}. Use visible='categorical' if they are codes, or use an RBM."
            )
        spins = all(column.type == "spin" for column in schema.modelled)
        hidden = hidden_layers.layer(
            n_hidden, "spin" if spins and self.hidden == "auto" else self.hidden
        )
        if not (schema.layer + hidden).is_discrete:
            raise ValueError(
                "BoltzmannMachine takes only units that have `n_states`. Set it, or use an RBM."
            )
        mask = None
        if self.mask is not None:
            size = len(schema.columns) + n_hidden
            mask = parameters.mask(self.mask, (size, size))
            if not torch.equal(mask, mask.T):
                raise ValueError("mask must be symmetric. Use mask | mask.T.")
            places = np.concatenate([schema.place_of_unit, np.arange(size - n_hidden, size)])
            mask = mask[places][:, places]
        seed = random.derive(seed, "weights")
        return shapes.fully_connected(schema.layer, hidden, start, mask, seed)

    def _body(self, trained: Trained, settings: Settings) -> Connected:
        return Connected(trained)
