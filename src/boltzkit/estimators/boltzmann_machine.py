"""The fully connected Boltzmann machine."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..data.rows import Rows
from ..kernels import random
from ..models import shapes
from ..models.machine import Machine, pad_missing
from . import hidden as hidden_layers
from . import parameters
from .isolation import isolated
from .undirected import Undirected

_GAP = "-"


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
    hidden: str = "auto"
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

    @property
    @isolated
    def couplings_(self) -> np.ndarray:
        """Symmetric, visible units first. A categorical column has a row for each category."""
        return self._public(torch.from_numpy(self._public(self._machine.weights)).T)

    @property
    @isolated
    def bias_(self) -> np.ndarray:
        return self._public(self._machine.bias)

    @isolated
    def coupling_scores(self) -> np.ndarray:
        """How strongly each pair of columns is coupled, to predict contacts.

        The Frobenius norm of the pair's couplings in the zero-sum gauge, with alignment gaps
        left out, less the average product (Dunn, Wahl and Gloor 2008; Ekeberg et al. 2013).
        """
        schema = self._schema
        owner = torch.from_numpy(schema.place_of_unit)[schema.layer.unit_of_column]
        labels = [c.values if c.type == "categorical" else [None] for c in schema.modelled]
        counted = torch.tensor(
            [label != _GAP for own in labels for label in own], dtype=torch.float32
        )

        def by_column(x: Tensor) -> Tensor:
            return x.new_zeros(len(schema.columns), x.shape[1]).index_add_(0, owner, x)

        # The gauge takes out each categorical column's mean, and so these shares of the squares.
        is_categorical = torch.tensor([c.type == "categorical" for c in schema.columns])[:, None]
        share = is_categorical / by_column(counted[:, None]).clamp(min=1)
        couplings = self._machine.weights[: len(owner), : len(owner)].cpu() * counted
        sums = by_column(couplings.mul_(counted[:, None])).T.double()
        one_mean = by_column(sums.square()) * share.T
        both_means = by_column(sums).square() * share * share.T
        squares = by_column(by_column(couplings.square_()).T) - one_mean - one_mean.T + both_means
        norms = squares.clamp(min=0).sqrt().numpy()
        n_columns = len(norms)
        totals = norms.sum(0)
        scores = norms - np.outer(totals, totals) / max(totals.sum(), 1e-30) * n_columns / max(
            n_columns - 1, 1
        )
        np.fill_diagonal(scores, 0)
        return (scores + scores.T) / 2

    def _choices(self) -> dict[str, Any]:
        parameters.one_of("hidden", self.hidden, ("auto", "binary", "spin"))
        parameters.whole("n_hidden", self.n_hidden, 0, shapes.MOST_WEIGHTS)
        rule = parameters.one_of("rule", self.rule, ("pcd", "cd", "exact", "pseudo_likelihood"))
        if rule == "pseudo_likelihood" and self.n_hidden:
            raise ValueError("rule='pseudo_likelihood' needs n_hidden=0. Use rule='pcd'.")
        return self._chosen(rule)

    def _untrained(self, start: shapes.Start) -> Machine:
        schema, n_hidden = self._schema, int(self.n_hidden)
        if real := [column.name for column in schema.modelled if column.type == "gaussian"]:
            raise ValueError(
                f"BoltzmannMachine takes only discrete columns, but these are real-valued: "
                f"{real[:5]}. Use visible='categorical' if they are codes, or use an RBM."
            )
        spins = all(column.type == "spin" for column in schema.modelled)
        hidden = hidden_layers.layer(
            n_hidden, "spin" if spins and self.hidden == "auto" else self.hidden
        )
        mask = None
        if self.mask is not None:
            size = len(schema.columns) + n_hidden
            mask = hidden_layers.checked_mask(self.mask, (size, size))
            if not torch.equal(mask, mask.T):
                raise ValueError("mask must be symmetric. Use mask | mask.T.")
            places = np.concatenate([schema.place_of_unit, np.arange(size - n_hidden, size)])
            mask = mask[places][:, places]
        return shapes.fully_connected(
            schema.layer, hidden, start, mask, random.derive(self._seed, "weights")
        )

    @property
    def _n_features_out(self) -> int:
        return self._machine.n_latent

    def _hidden_means(self, states: Tensor) -> Tensor:
        machine = self._machine
        if not machine.n_latent:
            raise ValueError("A machine with no hidden units has no features. Set n_hidden.")
        means = self._trained.conditional.expect(
            machine.with_latent(states), 0, lambda x: x[:, -machine.n_latent :]
        )
        return means.float()

    def _sparse_states(self, rows: Rows) -> None:
        """Inference here needs dense rows."""

    def _visible_means(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        machine = self._machine
        rows = torch.cat([pad_missing(hidden[:, :0], machine.n_visible), hidden], 1)
        return self._trained.conditional.expect(rows, 0, torch.clone), machine.precision
