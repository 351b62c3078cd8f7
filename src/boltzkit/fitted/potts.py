"""A Potts model as other programs hold it, by site and letter."""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..tables import alphabets
from ..tables.columns import Hints
from ..tables.families import Alignment, Sites
from ..tables.schema import Schema
from .machines import Connected
from .model import Fitted


class Potts(NamedTuple):
    """log p(x) = sum_i h_i(x_i) + sum_{i<j} J_ij(x_i, x_j) - log Z."""

    letters: str
    fields: np.ndarray  # [site, letter]
    couplings: np.ndarray  # [site, letter, site, letter]; symmetric
    numbers: list[int]
    focus: str | None = None
    identity: float | None = None


class Frequencies(NamedTuple):
    """Of weighted sequences, shaped as the fields and the couplings."""

    weights: np.ndarray
    sites: np.ndarray
    pairs: np.ndarray


def of_model(model: Fitted[Connected]) -> Potts:
    schema, machine = model.schema, model.body.machine
    if schema.container != "sequences" or machine.n_latent:
        raise ValueError(
            "Only a Potts model of sequences can be exported. Fit one on an alignment, with no "
            "hidden units."
        )
    letters = "".join(map(str, schema.columns[0].values))
    if not all("!" <= letter <= "~" for letter in letters):
        raise ValueError(
            f"Only visible ASCII letters can be exported, not {letters!r}. Recode them."
        )
    fields = machine.bias.cpu().numpy().reshape(-1, len(letters))
    couplings = machine.weights.cpu().numpy().reshape(fields.shape * 2)
    focus = schema.sites.focus if schema.sites else None
    return Potts(letters, fields, couplings, schema.residue_numbers, focus, model.identity)


def frequencies(model: Fitted[Connected], X: Any) -> Frequencies:
    """Each is among the sequences whose residues there are known."""
    layer, rows = model.schema.layer, model.rows(X)
    weights = model.weights(X, None)
    weights = np.ones(len(rows)) if weights is None else weights
    counts, done = torch.zeros(layer.width, layer.width), 0
    for codes in rows.chunks(1):
        own = torch.from_numpy(weights[done : done + len(codes), None]).float()
        features, done = layer.known_features(codes), done + len(codes)
        counts.addmm_(features.T, features * own)
    pairs = counts.view(layer.size, layer.width // layer.size, layer.size, -1)
    pairs /= pairs.sum((1, 3), keepdim=True).clamp(min=1e-30)
    return Frequencies(weights, counts.diagonal().reshape(layer.size, -1).numpy(), pairs.numpy())


def parts(potts: Potts, family: Alignment | None) -> tuple[Schema, np.ndarray, np.ndarray]:
    """The schema, weights and biases of a machine. A family gives its numbers and its focus."""
    order = np.argsort(list(potts.letters))
    alphabet = alphabets.of_states("".join(sorted(potts.letters)))
    sites = Sites(potts.numbers, potts.focus, [True] * len(potts.numbers))
    if family is not None:
        if len(family.numbers) != len(potts.numbers):
            raise ValueError(
                f"The alignment has {len(family.numbers)} sites, and the parameters are for "
                f"{len(potts.numbers)}. Give the alignment and the focus that they were fitted on."
            )
        sites = family.sites
    weights = potts.couplings.take(order, 1).take(order, 3).reshape(potts.fields.size, -1)
    return Schema.of_sequences(alphabet, sites, Hints()), weights, potts.fields[:, order].ravel()
