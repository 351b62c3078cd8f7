"""Checks of a model by fresh chains. Training chains track the data, and would flatter it."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from ..kernels import random
from ..learning.trained import Trained
from ..sampling import gibbs

MOST_ROWS = 5_000
LONGEST_MIXING_TIME = 2_048
_MOST_COLUMNS = 500  # whose pairs are compared
_STILL = 0.01  # the deviation of a unit's activity below which it tells rows nothing apart
_MIXING_CHAINS, _SLOW_DIRECTIONS = 256, 3


@dataclass(frozen=True)
class Diagnostics:
    """Distances and moments are of the rows as `encode` gives them.

    Attributes:
        mixing_time: Gibbs sweeps until a chain forgets where it started, along the slowest of
            the samples' leading principal components. Infinite if over 2,048.
        mean_error: The root mean square difference of column means, samples against data.
        covariance_correlation: The correlation of the two sets of pairwise covariances.
        dead_units: Hidden units whose mean is the same for every row, and not near 1.
        saturated_units: Those whose mean is near 1 for every row.
        gap: The training rows' mean log-likelihood less the validation rows', if given.
        sample_distance: The mean distance from a sample to the nearest training row.
        data_distance: The same from a validation row, or else from another training row.
    """

    mixing_time: float
    mean_error: float
    covariance_correlation: float
    dead_units: int
    saturated_units: int
    gap: float | None
    sample_distance: float
    data_distance: float

    @property
    def memorises(self) -> bool:
        """Whether samples lie clearly closer to the training rows than real rows do."""
        return self.sample_distance < 0.8 * self.data_distance


def mixing_time(trained: Trained, seed: int) -> float:
    machine = trained.machine
    counters = random.streams(random.derive(seed, "mixing"), _MIXING_CHAINS, device=machine.device)
    chains = gibbs.init(machine, trained.sampler(torch.empty(1, 0), 1.0, 500)(counters), counters)

    def features() -> np.ndarray:
        x = machine.layers[0].features(chains.states[:, machine.span(0)]).double().cpu().numpy()
        return x - x.mean(0)

    # Directions are found on half the chains and judged on the rest, which keeps noise out.
    start, half = features(), _MIXING_CHAINS // 2
    directions = np.linalg.svd(start[:half], full_matrices=False)[2][:_SLOW_DIRECTIONS].T
    start, done = start[half:] @ directions, 0
    while done < LONGEST_MIXING_TIME:
        more = max(1, done // 2)
        gibbs.run(machine, chains, more)
        done += more
        kept = (start * (features()[half:] @ directions)).sum(0)
        if (kept <= np.square(start).sum(0) / math.e).all():
            return float(done)
    return math.inf


def paired_covariances(samples: np.ndarray, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of each pair of columns, among those that vary most in the data."""
    columns = np.argsort(-data.var(0))[:_MOST_COLUMNS]
    pairs = np.triu_indices(len(columns), 1)
    of_samples, of_data = (
        np.atleast_2d(np.cov(x[:, columns].T, ddof=0))[pairs] for x in (samples, data)
    )
    return of_samples, of_data


def _distance_to_nearest(rows: np.ndarray, others: np.ndarray) -> float:
    """The mean over the rows. If they are the others themselves, each skips itself."""
    # Loaded late, since that takes a tenth of a second.
    from sklearn.neighbors import NearestNeighbors

    if rows is others and len(rows) == 1:
        return 0.0
    search = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(others)
    return float(search.kneighbors(None if rows is others else rows)[0].mean())


def compare(
    samples: np.ndarray, seen: np.ndarray, new: np.ndarray | None, *,
    hidden: np.ndarray | None, mixing_time: float, gap: float | None,
) -> Diagnostics:  # fmt: skip
    x, y = paired_covariances(samples, seen)
    varies = len(x) > 1 and x.std() > 0 and y.std() > 0
    still = np.zeros(0) if hidden is None else hidden.mean(0)[hidden.std(0) < _STILL]
    return Diagnostics(
        mixing_time=mixing_time,
        mean_error=float(np.sqrt(np.square(samples.mean(0) - seen.mean(0)).mean())),
        covariance_correlation=float(np.corrcoef(x, y)[0, 1]) if varies else math.nan,
        dead_units=int((still < 1 - 10 * _STILL).sum()),
        saturated_units=int((still >= 1 - 10 * _STILL).sum()),
        gap=gap,
        sample_distance=_distance_to_nearest(samples, seen),
        data_distance=_distance_to_nearest(seen if new is None else new, seen),
    )
