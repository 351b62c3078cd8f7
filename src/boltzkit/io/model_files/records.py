"""The file format: the name of each record, and of each of its fields.

An attribute can be renamed without touching users' files, by giving it its old name here. To
change what a record holds, raise `FORMAT_VERSION` and add to `migrations`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from scipy.sparse import csr_array

from ...couplings import Dense, Sparse, Symmetric
from ...fitted.machines import Connected, Deep, Restricted
from ...fitted.model import Fitted, Targets
from ...fitted.stacks import Belief, FeedForward, LabelledBelief
from ...fitted.table import Tabular
from ...fitted.unfinished import Unfinished
from ...learning.journal import Journal
from ...learning.settings import Settings
from ...learning.trained import Trained
from ...likelihood.estimate import Estimate
from ...models.belief_net import BeliefNet
from ...models.machine import Machine
from ...models.mixture import Mixture
from ...models.network import Network
from ...models.table_machine import Basis, Doubt, TableMachine
from ...tables.alphabets import Alphabet
from ...tables.columns import Column
from ...tables.families import Sites
from ...tables.numbers import Numbers
from ...tables.ordered import Levels
from ...tables.ordered_schema import OrderedSchema
from ...tables.schema import Schema
from ...units import Categorical, Layer, Units, family_named
from ...units.family import Parameters

FORMAT_VERSION = 3


class Record(NamedTuple):
    """`fields` maps names in the file to attributes, which are also the keywords of `build`."""

    name: str
    fields: dict[str, str]
    build: Callable[..., Any]


def _record(name: str, build: Callable[..., Any], fields: str, **renamed: str) -> Record:
    return Record(name, {field: field for field in fields.split()} | renamed, build)


def _units(name: str, size: int, n_states: int, parameters: Parameters) -> Units:
    family = family_named(name)
    units = family(size, n_states) if issubclass(family, Categorical) else family(size)
    return units.with_parameters(parameters)


def _sparse_matrix(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> csr_array:
    matrix = csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)
    return matrix


_OF_CLASSES: dict[type, tuple[str, str]] = {
    Fitted: ("model", "schema body seed settings history n_draws fingerprint targets identity"),
    Unfinished: ("checkpoint", "journal schema"),
    Journal: ("journal", "seed fingerprint n_ranks done states figures history"),
    Targets: ("targets", "names classes dtype mean scale"),
    Schema: ("schema", "container columns places numbers alphabet sites"),
    OrderedSchema: ("ordered_schema", "container columns places numbers levels"),
    Levels: ("levels", "low high mean step decimals"),
    Tabular: ("tabular", "table layer seed"),
    TableMachine: (
        "table_machine",
        "basis bias couplings weights hidden_bias pairs draws_gaps doubt proposal",
    ),
    Doubt: ("doubt", "spread n_rows"),
    Basis: ("basis", "n_levels n_features is_ordered values log_shares"),
    Alphabet: ("alphabet", "name letters unknown"),
    Sites: ("sites", "numbers focus is_kept"),
    Column: ("column", "name type dtype labels fractions reason categories ordered"),
    Numbers: ("numbers", "atoms only_atoms whole low high bent centre width mean deviation"),
    Restricted: ("restricted", "bottom activations"),
    Connected: ("connected", "bottom"),
    Deep: ("deep", "bottom"),
    Belief: ("belief", "bottom net top activations"),
    FeedForward: ("feed_forward", "bottom network depth"),
    LabelledBelief: ("labelled_belief", "bottom network depth net top"),
    Settings: (
        "settings",
        "rule n_updates batch_size n_chains n_sweeps sampler optimizer learning_rate momentum "
        "centered l1 l2 smoothing bias_l2 label_weight activations fit_bias decay_power hold "
        "l2_by_pair long_run",
    ),
    Estimate: ("estimate", "value stderr kind reliable forward reverse"),
    Machine: ("machine", "layers n_visible coupling bias"),
    Dense: ("dense", "weights mask"),
    Symmetric: ("symmetric", "weights mask"),
    Sparse: ("sparse", "weights pairs size"),
    Layer: ("layer", "blocks"),
    Mixture: ("mixture", "units log_shares fields"),
    BeliefNet: ("belief_net", "up down"),
    Network: ("network", "weights biases activations output"),
}
_RECORDS = {cls: _record(name, cls, fields) for cls, (name, fields) in _OF_CLASSES.items()} | {
    Trained: _record("trained", Trained, "machine seed chains log_z", mixture="base"),
    csr_array: _record("sparse_matrix", _sparse_matrix, "data indices indptr shape"),
}
_UNITS = _record("units", _units, "size n_states parameters", type="name")
_UNIT_TYPE = _record("unit_type", family_named, "name")

BY_NAME = {record.name: record for record in (*_RECORDS.values(), _UNITS, _UNIT_TYPE)}


def record_of(value: object) -> Record | None:
    if isinstance(value, Units):
        return _UNITS
    is_unit_type = isinstance(value, type) and issubclass(value, Units)
    return _UNIT_TYPE if is_unit_type else _RECORDS.get(type(value))
