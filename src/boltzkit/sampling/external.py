"""Machines as dimod's binary quadratic models, and dimod's samplers as the chains of training."""

import math
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from ..models import graphs
from ..models.machine import Machine
from .gibbs import Chains

_MOST_LISTED_UNITS = 30  # No sampler returns every state of more.


def import_dimod() -> ModuleType:
    try:
        import dimod
    except ImportError as error:
        raise ImportError("This needs dimod. Run: pip install 'boltzkit[dimod]'") from error
    return dimod


def is_dimod_sampler(value: object) -> bool:
    is_instance = not isinstance(value, type)
    return is_instance and all(hasattr(value, x) for x in ("sample", "sample_ising", "parameters"))


def as_bqm(machine: Machine, labels: Sequence[Hashable] | None = None) -> Any:
    """Return a model with the same energy. Beside spins, a bit's 0 becomes -1."""
    dimod = import_dimod()
    if not graphs.is_two_valued(machine.units):
        raise ValueError(
            "dimod has only bits and spins, and this model has other units. Fit it on two-valued "
            "columns, with binary or spin hidden units."
        )
    if graphs.lower_states(machine.units).any():
        (pairs, couplings, fields, offset), vartype = graphs.as_spins(machine), "SPIN"
    else:
        edges, fields, offset = graphs.edges_in(machine), machine.bias.cpu().numpy(), 0.0
        pairs, couplings, vartype = edges.pairs, edges.weights.cpu().numpy(), "BINARY"
    linear, quadratic = -fields.astype(float), (*pairs, -couplings.astype(float))
    return dimod.BQM.from_numpy_vectors(linear, quadratic, -offset, vartype, variable_order=labels)


class Chained:
    """Let a dimod sampler give the model's side of each update: `sampler=Chained(sampler)`.

    It must draw from exp(-beta E). One that takes a `beta_range` is held at `beta`, and one that
    takes `initial_states` goes on from the last update's. `keywords` go to each call of `sample`.
    """

    def __init__(self, sampler: Any, beta: float = 1.0, **keywords: Any) -> None:
        if not is_dimod_sampler(sampler):
            raise ValueError(f"sampler must be an instance of a dimod sampler, not {sampler!r}.")
        if not 0 < beta < math.inf:
            raise ValueError(f"beta must be a number above 0, but got {beta!r}.")
        self.sampler, self.beta, self.keywords = sampler, beta, keywords

    def step(self, machine: Machine, chains: Chains, n_sweeps: int) -> None:
        bqm, (n_chains, size) = as_bqm(machine), chains.states.shape
        bqm.scale(1 / self.beta)
        u = chains.uniform(3).double().cpu().numpy()
        are_up, low = (chains.states > 0).cpu().numpy(), min(bqm.vartype.value)
        offered = {
            "num_reads": n_chains,
            "num_sweeps": n_sweeps,
            "seed": int((u[0, 1] * 2**31 + u[0, 2] * 2**12) % 2**31),
            "initial_states": (np.where(are_up, 1, low).astype(np.int8), range(size)),
            "beta_range": (self.beta, self.beta),
            "proposal_acceptance_criteria": "Gibbs",
        }
        taken = {name: x for name, x in offered.items() if name in self.sampler.parameters}
        if "initial_states" not in taken:  # It starts afresh, so it needs its own, longer run.
            taken.pop("num_sweeps", None)
        found = self.sampler.sample(bqm, **taken | self.keywords)
        record = found.record
        if not len(record):
            raise ValueError(f"{type(self.sampler).__name__} returned no samples.")
        shares = record.num_occurrences / record.num_occurrences.sum()
        lists_all = size <= _MOST_LISTED_UNITS and len(record) == 2**size
        if lists_all and "num_reads" not in taken:  # An exact solver lists each state once.
            shares = softmax(-self.beta * record.energy)
        # Systematic resampling keeps each of as many reads as there are chains.
        points = (np.arange(n_chains) + u[0, 0]) / n_chains
        picks = np.searchsorted(shares.cumsum()[:-1], points)
        bits = record.sample[picks][:, np.argsort(list(found.variables))] > 0
        chains.states.copy_(machine.units.nth_state(torch.from_numpy(bits).float()))
