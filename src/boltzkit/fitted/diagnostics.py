"""Checks of a model by fresh chains. Training chains track the data, and would flatter it."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..backends import random
from ..learning.trained import Trained
from ..recipes.tables import WIDE
from ..sampling import gibbs
from ..tables.containers import Table, take, without_weightless
from ..tables.order import RowOrder, check_weights
from . import scores
from .body import Law
from .chunks import collect
from .features import encode, map_states
from .model import Fitted
from .table_checks import TableChecks, check_table

_MOST_ROWS, _MOST_CELLS = 5_000, 2**25
LONGEST_MIXING_TIME = 2_048
_MOST_COLUMNS = 500  # whose pairs are compared
_STILL = 0.01  # the deviation of a unit's activity below which it tells rows nothing apart
_MANY_COPIES = 5  # A row that stands this often is common, and no one's own.
_MIXING_CHAINS, _SLOW_DIRECTIONS = 256, 3


@dataclass(frozen=True)
class Diagnostics:
    """Distances and covariances are of the rows as `encode` gives them.

    Attributes:
        mixing_time: Gibbs sweeps until a chain forgets where it started, along the slowest of
            the samples' leading principal components. Infinite if over 2,048.
        mean_error: The root mean square difference of column means, samples against known
            cells. A number counts in the data's deviations, and a category by its share.
        covariance_correlation: The correlation of the two sets of covariances between different
            columns.
        resample_correlation: The same for as many rows drawn from the data itself, which is
            about what a perfect model would reach.
        dead_units: Hidden units whose mean is the same for every row, and not near 1.
        saturated_units: Those whose mean is near 1 for every row.
        gap: The training rows' mean log-likelihood less the validation rows', if given.
        sample_distance: The mean distance from a sample to the nearest training row.
        data_distance: The same from a validation row, or else from another training row.
            A row's few copies do not count as its neighbours, unless chance explains them.
        copied_share: The share of the samples that equal a training row which is not common.
        table: Further checks, for up to 300 columns that are named or hold numbers.
    """

    mixing_time: float
    mean_error: float
    covariance_correlation: float
    dead_units: int
    saturated_units: int
    gap: float | None
    sample_distance: float
    data_distance: float
    resample_correlation: float
    copied_share: float
    table: TableChecks | None = None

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


class Compared(NamedTuple):
    """Some rows, in the two forms that are compared."""

    features: np.ndarray  # as `encode` gives them
    values: np.ndarray  # as `Schema.values` gives them
    is_amount: np.ndarray  # for each column of the values

    @classmethod
    def of(cls, model: Fitted[Law], X: Any) -> "Compared":
        rows = model.rows(X, "clip")
        values = collect(len(rows), map(model.schema.values, rows.chunks(1)))
        return cls(encode(model, X), values, model.schema.is_amount)


def paired_covariances(
    samples: np.ndarray, data: np.ndarray, owners: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The covariances among the features that vary most, for pairs with different `owners`.

    The categories of one column exclude each other, which every model gets right.
    """
    chosen = np.argsort(-data.var(0))[:_MOST_COLUMNS]
    pairs = np.triu(owners[chosen, None] != owners[chosen])
    of_samples, of_data = (
        np.atleast_2d(np.cov(x[:, chosen].T, ddof=0, aweights=own))[pairs]
        for x, own in ((samples, None), (data, weights))
    )
    return of_samples, of_data


def _correlation(x: np.ndarray, y: np.ndarray) -> float:
    varies = len(x) > 1 and x.std() > 0 and y.std() > 0
    return float(np.corrcoef(x, y)[0, 1]) if varies else math.nan


def paired_means(
    samples: Compared, data: Compared, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The means of both, with each number in the data's deviations from the data's mean."""
    shares = ~np.isnan(data.values) * (1.0 if weights is None else weights[:, None])
    kept = shares.any(0)
    shares, known = shares[:, kept], np.nan_to_num(data.values[:, kept])
    means, is_amount = np.average(known, 0, shares), data.is_amount[kept]
    deviations = np.sqrt(np.average((known - means) ** 2, 0, shares))
    origins = np.where(is_amount, means, 0)
    scales = np.where(is_amount & (deviations > 1e-12 * np.abs(means)), deviations, 1)
    of_samples, of_data = ((x - origins) / scales for x in (samples.values.mean(0)[kept], means))
    return of_samples, of_data


def _nearest(rows: np.ndarray | None, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distance to the nearest of the others, and which that is.

    With no rows, it is for the others themselves, each of which skips itself.
    """
    # Loaded late, since that takes a tenth of a second.
    from sklearn.neighbors import NearestNeighbors

    distances, which = (
        NearestNeighbors(n_neighbors=1, algorithm="brute").fit(others).kneighbors(rows)
    )
    return distances[:, 0], which[:, 0]


def _distance_between(distinct: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> float:
    """The mean distance from a row to the nearest other one, for rows that stand `counts` times.

    Chance explains the copies of a common row, or of one with a neighbour that differs in a
    single cell. Other copies are one record given again, and would hide that samples copy it.
    """
    if len(distinct) == 1:
        return 0.0
    distances, which = _nearest(None, distinct)
    is_crowded = (distinct != distinct[which]).sum(1) <= 2  # A new category changes two features.
    by_chance = (counts >= _MANY_COPIES) | (is_crowded & (counts > 1))
    return float(np.average(np.where(by_chance, 0, distances), weights=weights))


def _copied_share(samples: np.ndarray, data: np.ndarray) -> float:
    counts = Counter(row.tobytes() for row in data + 0.0)  # Adding zero turns -0.0 into 0.0.
    return float(np.mean([0 < counts[row.tobytes()] < _MANY_COPIES for row in samples + 0.0]))


def most_rows(table: Table) -> int:
    """How many rows are compared. They are made dense, so a wide table gives fewer."""
    return max(100, min(_MOST_ROWS, _MOST_CELLS // int(table.shape[1])))


def _some_rows(
    model: Fitted[Law], X: Any, sample_weight: Any, seed: int
) -> tuple[Table, np.ndarray | None]:
    table = model.rows(X).table
    table, weights = without_weightless(table, check_weights(sample_weight, table.shape[0]))
    rows = np.sort(RowOrder(table.shape[0], None, seed).typical(most_rows(table)))
    return take(table, rows), None if weights is None else weights[rows]


def diagnose(
    model: Fitted[Law], sampled: Any, X: Any, X_validation: Any, sample_weight: Any, seed: int
) -> Diagnostics:
    table, weights = _some_rows(model, X, model.weights(X, sample_weight), seed)
    samples, seen = Compared.of(model, sampled), Compared.of(model, table)
    new, gap, hidden, owners = None, None, None, model.schema.place_of_feature
    if X_validation is not None:
        held_out = _some_rows(model, X_validation, None, seed)[0]
        new = Compared.of(model, held_out)
        means = (scores.unnormalised(model, x).values.mean() for x in (table, held_out))
        gap = float(np.subtract(*means))
    if model.body.hidden_sizes[-1]:
        hidden = map_states(model, table, model.body.hidden_means)
    checks, schema = None, model.schema
    is_table = schema.container == "frame" or schema.has_real
    if is_table and len(schema.places) <= WIDE:
        rows = (table, weights) if X_validation is None else (held_out, None)
        checks = check_table(model, sampled, *rows, seed)
    drawn, data = samples.features, seen.features
    shares = np.full(len(data), 1 / len(data)) if weights is None else weights / weights.sum()
    resample = data[np.random.default_rng(0).choice(len(data), len(drawn), p=shares)]
    distinct, copy_of, counts = np.unique(data, axis=0, return_inverse=True, return_counts=True)
    if new is None:
        data_distance = _distance_between(distinct, counts, np.bincount(copy_of.ravel(), shares))
    else:
        data_distance = float(_nearest(new.features, distinct)[0].mean())
    still = np.zeros(0) if hidden is None else hidden.mean(0)[hidden.std(0) < _STILL]
    return Diagnostics(
        mixing_time=mixing_time(model.body.top, seed),
        mean_error=math.sqrt(np.square(np.subtract(*paired_means(samples, seen, weights))).mean()),
        covariance_correlation=_correlation(*paired_covariances(drawn, data, owners, weights)),
        resample_correlation=_correlation(*paired_covariances(resample, data, owners, weights)),
        dead_units=int((still < 1 - 10 * _STILL).sum()),
        saturated_units=int((still >= 1 - 10 * _STILL).sum()),
        gap=gap,
        sample_distance=float(_nearest(drawn, distinct)[0].mean()),
        data_distance=data_distance,
        copied_share=_copied_share(samples.values, seen.values),
        table=checks,
    )
