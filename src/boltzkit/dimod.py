"""boltzkit in the dimod ecosystem: a sampler that anneals, and conversions of models."""

import secrets
from typing import TYPE_CHECKING, Any

import numpy as np

from .backends.adjacency import Adjacency
from .sampling import minima
from .sampling.external import Chained, import_dimod

if TYPE_CHECKING:
    import dimod

    from .estimators.boltzmann_machine import BoltzmannMachine
    from .estimators.undirected import Undirected
else:
    dimod = import_dimod()

__all__ = ["Chained", "Sampler", "from_bqm", "to_bqm"]

_MOST_CELLS, _MOST_SWEEPS = 2**31, 2**27
_SCHEDULES: dict[str, Any] = {"geometric": np.geomspace, "linear": np.linspace}
_KEYWORDS = (
    "num_reads", "num_sweeps", "seed", "beta_range", "beta_schedule_type", "beta_schedule",
    "initial_states", "initial_states_generator",
)  # fmt: skip


def from_bqm(bqm: dimod.BinaryQuadraticModel, **params: Any) -> "BoltzmannMachine":
    """The same as `BoltzmannMachine.from_bqm`."""
    from .estimators.boltzmann_machine import BoltzmannMachine  # A sampler needs no scikit-learn.

    return BoltzmannMachine.from_bqm(bqm, **params)


def to_bqm(model: "Undirected") -> dimod.BinaryQuadraticModel:
    """The same as `model.to_bqm()`."""
    return model.to_bqm()


def _whole(name: str, value: Any, least: int, most: int) -> int:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):
        raise ValueError(
            f"{name} must be a whole number from {least} to {most:,}, but got {value!r}."
        )
    return int(value)


def _schedule(ends: Any, kind: str, listed: Any, num_sweeps: int | None) -> np.ndarray:
    """Return an inverse temperature for each sweep."""
    if listed is not None:
        betas = np.asarray(listed, float)
        if betas.ndim != 1 or not (betas >= 0).all() or num_sweeps not in (None, len(betas)):
            raise ValueError("beta_schedule must list a number of at least 0 for each sweep.")
        return betas
    if kind not in _SCHEDULES:
        raise ValueError(
            f"beta_schedule_type must be 'geometric' or 'linear', but got {kind!r}. For any other "
            "course, give beta_schedule."
        )
    pair = np.asarray(ends, float)
    is_positive = pair > 0 if kind == "geometric" else pair >= 0
    if pair.shape != (2,) or not (np.isfinite(pair) & is_positive).all():
        raise ValueError(f"beta_range must be two finite numbers above 0, but got {ends!r}.")
    count = _whole("num_sweeps", 1000 if num_sweeps is None else num_sweeps, 0, _MOST_SWEEPS)
    return _SCHEDULES[kind](pair[1], pair[0], count)[::-1]  # A single sweep is at the cold end.


class Sampler(dimod.Sampler, dimod.Initialized):
    """Simulated annealing, with the keywords of dwave-samplers' `SimulatedAnnealingSampler`."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _KEYWORDS}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(
        self, bqm: dimod.BinaryQuadraticModel, *, num_reads: int | None = None,
        num_sweeps: int | None = None, seed: int | None = None, beta_range: Any = None,
        beta_schedule_type: str = "geometric", beta_schedule: Any = None,
        initial_states: Any = None, initial_states_generator: Any = "random", **unknown: Any,
    ) -> dimod.SampleSet:  # fmt: skip
        """Return the last state of each of `num_reads` runs of `num_sweeps` (1,000) sweeps.

        The inverse temperature rises over `beta_range`, which by default follows from the
        biases. `beta_schedule` lists one for each sweep instead.
        """
        self.remove_unknown_kwargs(**unknown)
        seed = secrets.randbits(63) if seed is None else _whole("seed", seed, 0, 2**64 - 1)
        labels = list(bqm.variables)
        if num_reads is not None:
            num_reads = _whole("num_reads", num_reads, 1, _MOST_CELLS // max(1, len(labels)))
        spin_form: Any = bqm
        if bqm.vartype is not dimod.SPIN:
            spin_form = bqm.change_vartype(dimod.SPIN, inplace=False)
        linear, (i, j, quadratic), _ = spin_form.to_numpy_vectors(labels)
        couplings, fields = (-np.asarray(x, float) for x in (quadratic, linear))
        if not (np.isfinite(couplings).all() and np.isfinite(fields).all()):
            raise ValueError("The model's biases must be finite numbers.")
        graph = Adjacency(np.array([i, j], np.int32), len(labels))
        ends = minima.beta_range(graph, couplings, fields) if beta_range is None else beta_range
        betas = _schedule(ends, beta_schedule_type, beta_schedule, num_sweeps)

        if initial_states is None:
            shape = num_reads or 1, len(labels)
            bits = np.random.default_rng(seed).integers(2, size=shape, dtype=np.int8)
        else:
            given = self.parse_initial_states(
                bqm, initial_states, initial_states_generator, num_reads, seed % 2**32
            ).initial_states
            bits = given.record.sample[:, [given.variables.index(x) for x in labels]] > 0
        starts = np.ascontiguousarray(2 * bits.view(np.int8) - 1)
        spins = minima.anneal(graph, couplings, fields, betas, starts, seed)
        states = spins if bqm.vartype is dimod.SPIN else (spins + 1) // 2
        info = {"beta_range": [float(x) for x in (betas[[0, -1]] if len(betas) else ends)]}
        return dimod.SampleSet.from_samples_bqm((states, labels), bqm, info=info)
