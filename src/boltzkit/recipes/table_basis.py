"""Choose the features through which a table's columns are coupled."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ..models.table_machine import Basis

_MOST_OF_NUMBERS, _MOST_CONTRASTS = 5, 16
_LATER_SCALE = 0.35  # of a number's features after the first
_LARGEST_VALUE = 4  # or an outlier's level would turn on the noise in the couplings
_MOST_FEATURES = 400  # in all, unless there are more columns than that
_MOST_EXTRA, _LEAST_EXTRA = 3, 0.1  # a number's contrasts, and the correlation that each must have
_PRIOR_ROWS = 0.5  # in each level


class Features(NamedTuple):
    """Those of one column. They have mean 0 and are about orthonormal under its own law."""

    values: np.ndarray  # [feature, level]
    scales: np.ndarray  # how strong each one's couplings are expected to be, from 0 to 1


def _scales(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A feature that rests on a few rows has a large fourth moment, and is trusted less."""
    return 1 / np.sqrt(1 + 0.15 * np.maximum(0, values**4 @ shares - 3))


def _of_numbers(shares: np.ndarray, means: np.ndarray, most: int) -> Features:
    """Make smooth functions of the normal score z: z, the value, z^2, tanh 2z, and any spike."""
    z = ndtri(shares.cumsum() - shares / 2)
    value = (means - means[0]) / (np.ptp(means) or 1)
    candidates = [z, value, z * z, np.tanh(2 * z)]
    if shares.max() > 0.1:
        candidates.insert(3, np.arange(len(z)) == shares.argmax())
    found = [np.ones(len(z))]
    kept: list[np.ndarray] = []
    for candidate in candidates:
        rest = candidate - (np.array(found) @ (shares * candidate)) @ np.array(found)
        size, whole = shares @ rest**2, shares @ (candidate - shares @ candidate) ** 2
        if size > 1e-4 * whole + 1e-12 and len(kept) < most:
            rest = (rest / np.sqrt(size)).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
            rest -= shares @ rest
            found.append(rest / np.sqrt(shares @ rest**2))
            kept.append(rest)
    values = np.array(kept).reshape(-1, len(z))
    return Features(values, _scales(values, shares) * np.where(range(len(values)), _LATER_SCALE, 1))


def _of_categories(
    shares: np.ndarray, most: int, partners: np.ndarray | None = None, least: float = 1e-7
) -> Features:
    """Make contrasts. `partners` holds each category's mean of the other columns' features.

    Of many categories, only the contrasts that those means vary along are kept (correspondence
    analysis), so categories that keep the same company share their couplings. Each must carry a
    deviation of at least `least`.
    """
    roots = np.sqrt(shares)
    if partners is None:
        contrasts = (np.eye(len(shares)) - np.outer(roots, roots)) * roots
    else:
        contrasts = (partners - shares @ partners) * roots[:, None]
    directions, sizes, _ = np.linalg.svd(contrasts, full_matrices=False)
    count = min(most, len(shares) - 1, int((sizes > least).sum()))
    values = directions[:, :count].T / roots
    return Features(values, _scales(values, shares))


def _company(states: np.ndarray, known: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Return each level's mean of the `partners`, beyond what its `known` features explain.

    Each partner is shrunk by the part of its variance between levels that chance would give, or
    the machine would learn the noise of small levels.
    """
    rows, n_levels = np.flatnonzero(states >= 0), known.shape[1]
    members = sparse.csr_array((np.ones(len(rows)), (states[rows], rows)), (n_levels, len(states)))
    sums, counts = members @ partners, members.sum(1)[:, None]
    design = np.vstack([np.ones(n_levels), known]).T
    sums -= counts * design @ np.linalg.lstsq(design.T @ (counts * design), design.T @ sums)[0]
    freedom = max(1, int(np.count_nonzero(counts)) - design.shape[1])
    by_chance = partners[rows].var(0) * (freedom + 2 * np.sqrt(2 * freedom)) if len(rows) else 0
    between = (sums**2 / counts.clip(1)).sum(0)
    return (1 - by_chance / between.clip(1e-12)).clip(0) * sums / (counts + 1)


def _joined(parts: list[Features], shares: list[np.ndarray], is_ordered: np.ndarray) -> Basis:
    n_features = np.array([len(x.scales) for x in parts])
    padded = [np.pad(x.values, ((0, n_features.max() - len(x.scales)), (0, 0))) for x in parts]
    n_levels, log_shares = np.array(list(map(len, shares))), np.log(np.concatenate(shares))
    return Basis(
        n_levels,
        n_features,
        is_ordered,
        np.hstack(padded).astype(np.float32),
        log_shares.astype(np.float32),
    )


def _with_company(
    parts: list[Features], shares: list[np.ndarray], basis: Basis, states: np.ndarray, most: int
) -> list[Features]:
    """Choose contrasts by the other columns, where a column has more levels than features.

    They replace those of a label. A number gains them beside its smooth features, for values
    that mean more than their size, such as a flat fare or one maker's engine.
    """
    n_spare = (_MOST_FEATURES - basis.firsts[-1]) // max(1, basis.is_ordered.sum())
    is_open = (basis.n_levels - 1 > basis.n_features) & (~basis.is_ordered | (n_spare > 0))
    if not is_open.any():
        return parts
    features, found = basis.of_states(states) * np.concatenate([x.scales for x in parts]), [*parts]
    for j in np.flatnonzero(is_open):
        (values, scales), others = parts[j], features[:, basis.column_of_feature != j]
        if basis.is_ordered[j]:
            company = _company(states[:, j], values, others)
            extra = _of_categories(shares[j], min(_MOST_EXTRA, n_spare), company, _LEAST_EXTRA)
            scales = np.append(scales, _LATER_SCALE * extra.scales)
            found[j] = Features(np.vstack([values, extra.values]), scales)
        else:
            found[j] = _of_categories(shares[j], most, _company(states[:, j], values[:0], others))
    return found


def choose_basis(
    states: np.ndarray, n_levels: np.ndarray, means: list[np.ndarray | None]
) -> tuple[Basis, np.ndarray]:
    """Return the basis, and each feature's scale.

    `states` are negative at gaps. `means` has the levels' values for each ordered column.
    """
    is_ordered, shares = np.array([x is not None for x in means]), []
    for column, count in zip(states.T, n_levels, strict=True):
        counts = np.bincount(column + 1, minlength=count + 1)[1:].clip(_PRIOR_ROWS)
        shares.append(counts / counts.sum())
    wanted = np.minimum(n_levels - 1, np.where(is_ordered, _MOST_OF_NUMBERS, _MOST_CONTRASTS))
    most = _MOST_CONTRASTS
    while most > 1 and np.minimum(wanted, most).sum() > _MOST_FEATURES:
        most -= 1
    parts = [
        _of_categories(own, most) if x is None else _of_numbers(own, x, most)
        for own, x in zip(shares, means, strict=True)
    ]
    parts = _with_company(parts, shares, _joined(parts, shares, is_ordered), states, most)
    return _joined(parts, shares, is_ordered), np.concatenate([x.scales for x in parts])
