"""The fully connected Boltzmann machine."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from ..backends import devices, random
from ..couplings.sparse import is_faster_sparse
from ..fitted import contacts, potts, spins
from ..fitted.body import Law
from ..fitted.machines import Connected
from ..fitted.model import Fitted
from ..io import potts_files
from ..io.model_files.container import FilePath
from ..learning.settings import Settings
from ..learning.trained import Trained
from ..models import graphs, shapes
from ..models.machine import Machine
from ..recipes import families, hidden_layers, tables
from ..recipes.hidden_layers import UnitType
from ..tables.containers import dense
from ..tables.families import Alignment
from ..tables.schema import Schema
from ..tables.source import Source
from ..units import Layer
from . import parameters
from .fitting import Inputs, weighted_rows
from .isolation import isolated
from .parameters import RandomState
from .run import Run
from .undirected import Undirected


def _is_best_sparse(graph: sparse.csr_array | None) -> bool:
    if graph is None:
        return False
    size = graph.shape[0]
    return is_faster_sparse(size, graph.nnz // 2) or size**2 > shapes.MOST_WEIGHTS


@dataclass(eq=False, repr=False)
class BoltzmannMachine(Undirected):
    """A machine in which any two units may be coupled: the Ising or Potts model.

    Args:
        n_hidden: The number of hidden units, which are coupled to all others.
        hidden: "binary" or "spin". "auto" is spin beside visible spins, else binary.
        rule: "pcd", "exact" or "pseudo_likelihood". "auto" is the last for a table with ordered
            numbers, and else the first.
        mask: A symmetric array over the columns, then the hidden units: 0 for no coupling.
            If it is a SciPy sparse matrix, so is `couplings_`.
        select_edges: Hold at zero each coupling that the data does not support.
        fit_bias: If False, the biases are zero.

    The training parameters, which all models share, are in docs/api.md.
    """

    n_hidden: int = 0
    _: KW_ONLY
    hidden: UnitType = "auto"
    rule: str = "auto"
    mask: Any = None
    select_edges: bool = False
    fit_bias: bool = True

    _TAKES_AMOUNTS: ClassVar[bool] = False

    @classmethod
    @isolated
    def from_parameters(cls, couplings: Any, bias: Any = None, **params: Any) -> Self:
        """A fitted model with energy -b.s - s'Js / 2. The last `n_hidden` units are hidden.

        A SciPy sparse matrix stays sparse, and further training keeps to its edges.
        """
        couplings, bias = parameters.couplings(couplings, bias)
        model = cls(**params)
        if sparse.issparse(couplings) and model.mask is not None:
            model.mask = parameters.graph(model.mask, len(bias))
        n_hidden = parameters.whole("n_hidden", model.n_hidden, 0, len(bias) - 1)
        schema = model._two_valued_columns(len(bias) - n_hidden)
        seed = parameters.seed(0 if model.random_state is None else model.random_state)
        machine = model._given(schema, couplings, bias)
        model._adopt(model._before_training(schema, machine, seed))
        return model

    @classmethod
    @isolated
    def from_bqm(cls, bqm: Any, **params: Any) -> Self:
        """The sparse model with law exp(-E) of a `dimod.BinaryQuadraticModel`, less its offset.

        Variables that are not numbered from 0 become the columns of a frame.
        """
        labels, couplings, bias, kind = spins.parameters_of_bqm(bqm)
        if params.setdefault("visible", kind) != kind:
            raise ValueError(f"The model's variables are {kind}. Use its change_vartype first.")
        model = cls.from_parameters(couplings, bias, **params)
        model._model.schema = spins.with_names(model._model.schema, labels)
        return model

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
    def couplings_(self) -> np.ndarray | sparse.csr_array:
        """Symmetric, visible units first. A categorical column has a row for each category."""
        return self._like_couplings(self._machine.weights)

    def _like_couplings(self, values: torch.Tensor) -> np.ndarray | sparse.csr_array:
        """Lay out a value for each weight as the user gave the graph: sparse or dense."""
        matrix = spins.in_users_order(self._model, values)
        if sparse.issparse(self.mask):
            return sparse.csr_array(matrix)
        return matrix if self.mask is None and not self.select_edges else dense(matrix)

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
        return contacts.coupling_scores(self._model.schema, graphs.dense_weights(self._machine))

    @isolated
    def coupling_errors(self, X: Any, sample_weight: Any = None) -> np.ndarray | sparse.csr_array:
        """Standard errors, shaped as `couplings_`, for a fit on these independent rows.

        A coupling that is held at zero has an error of 0.
        """
        spins.require_no_hidden("coupling_errors", self._machine.n_latent)
        table, order = weighted_rows(Inputs(X, sample_weight), 0)
        source = Source(self._model.rows(table, "whole"), order, devices.CPU)
        source.rows.check_for_training()
        return self._like_couplings(spins.coupling_errors(self._model, source))

    @isolated
    def thermodynamics(self, temperatures: Any, random_state: RandomState = 0) -> pd.DataFrame:
        """log Z, mean energy, entropy and specific heat at each temperature, with their errors.

        All are for the whole machine, hidden units included: divide by its size for one unit's.
        """
        listed = np.atleast_1d(temperatures).tolist()
        checked = [parameters.number("Each temperature", x, zero=False) for x in listed]
        return spins.thermodynamics(self._machine, checked, parameters.seed(random_state))

    def _choices(self) -> dict[str, Any]:
        parameters.unit_type(self.hidden, ("auto", "binary", "spin"))
        parameters.whole("n_hidden", self.n_hidden, 0, shapes.MOST_WEIGHTS)
        rules = "auto", "pcd", "cd", "exact", "pseudo_likelihood"
        rule = parameters.one_of("rule", self.rule, rules)
        fit_bias = bool(parameters.one_of("fit_bias", self.fit_bias, (True, False)))
        if parameters.one_of("select_edges", self.select_edges, (True, False)):
            spins.require_no_hidden("select_edges", self.n_hidden)
        return self._chosen("pcd" if rule == "auto" else rule) | {"fit_bias": fit_bias}

    def _table_shape(self, schema: Schema) -> tables.Shape | None:
        if tables.is_called_for(schema, vars(self), is_only_way=self.n_hidden > 0):
            return tables.Shape(int(self.n_hidden), is_restricted=False)
        return None

    def _hidden_layer(self, schema: Schema) -> Layer:
        n_hidden = int(self.n_hidden)
        if real := [column.name for column in schema.modelled if column.type == "gaussian"]:
            raise ValueError(
                f"BoltzmannMachine takes only discrete columns, but these are real-valued: "
                f"{real[:5]}. Leave their type at 'auto' or 'ordered', or use an RBM."
            )
        are_spins = all(column.type == "spin" for column in schema.modelled)
        hidden = hidden_layers.layer(
            n_hidden, "spin" if are_spins and self.hidden == "auto" else self.hidden
        )
        if not (schema.layer + hidden).is_discrete:
            raise ValueError(
                "BoltzmannMachine takes only units that have `n_states`. Set it, or use an RBM."
            )
        return hidden

    def _graph(self, schema: Schema) -> sparse.csr_array | None:
        """The mask, over the machine's units."""
        if self.mask is None:
            return None
        size = len(schema.columns) + self.n_hidden
        places = np.concatenate([schema.place_of_unit, np.arange(len(schema.columns), size)])
        return parameters.graph(self.mask, size)[places][:, places]

    def _given(self, schema: Schema, couplings: Any, bias: np.ndarray) -> Machine:
        graph, device = self._graph(schema), devices.resolve(self.device)
        layer, fields = schema.layer + self._hidden_layer(schema), torch.from_numpy(bias).to(device)
        stays_sparse = graph is None and sparse.issparse(couplings)
        if graphs.is_two_valued(layer) and (stays_sparse or _is_best_sparse(graph)):
            coupling = graphs.on_edges(sparse.csr_array(couplings), device, graph)
            return Machine((layer,), schema.layer.size, coupling, fields)
        shapes.check_size(layer.width, layer.width)
        weights = torch.from_numpy(dense(couplings)).to(device)
        return self._untrained(schema, shapes.Given(weights, fields), 0)

    def _untrained(self, schema: Schema, start: shapes.Start, seed: int) -> Machine:
        if self.select_edges and callable(start):
            raise ValueError("select_edges needs all the rows at once. Call fit first.")
        return self._untrained_on(self._graph(schema), schema, start, seed)

    def _starter(self, source: Source, seed: int) -> Callable[[], Machine]:
        schema = source.rows.schema
        graph = self._graph(schema)
        if self.select_edges:
            graph = spins.supported_edges(source, graph)
        return partial(self._untrained_on, graph, schema, source.means, seed)

    def _untrained_on(
        self, graph: sparse.csr_array | None, schema: Schema, start: shapes.Start, seed: int
    ) -> Machine:
        hidden, seed = self._hidden_layer(schema), random.derive(seed, "weights")
        is_ising = graphs.is_two_valued(schema.layer + hidden)
        if not (self.fit_bias or is_ising):
            raise ValueError(
                "fit_bias=False needs bits and spins: the couplings of categories can stand for "
                "any bias. Leave it at True."
            )
        if callable(start) and is_ising and _is_best_sparse(graph):
            machine = graphs.untrained(schema.layer, hidden, start, graph, seed)
        else:
            if graph is not None:
                shapes.check_size(*graph.shape)
            mask = None if graph is None else torch.from_numpy(graph.toarray())
            if schema.container == "sequences" and not hidden.size:
                return shapes.potts(schema.layer, start, mask)
            machine = shapes.fully_connected(schema.layer, hidden, start, mask, seed)
        if callable(start) and not self.fit_bias:
            machine.bias.zero_()
        return machine

    def _train(self, source: Source, run: Run, inputs: Inputs) -> Fitted[Law]:
        schema, chosen = source.rows.schema, self._choices()
        # A checkpoint that the general optimiser wrote is finished by it.
        saved = (states[0] for states in run.journal.states.values())
        began_so = any("ascent.weights" in x and "ascent.factors" not in x for x in saved)
        if began_so or self.n_hidden or not families.suits(schema, chosen):
            return super()._train(source, run, inputs)
        make = self._starter(source, run.seed)
        found = families.fit_potts("Training", make, chosen, source, run, run.seed)
        return run.result(source, self._body(*found), [found[1]])

    def _body(self, trained: Trained, settings: Settings) -> Connected:
        return Connected(trained)
