"""Real-valued columns, to and from standardised Gaussian units.

A column may get two aids. Values that fill a large share of it (*atoms*, such as the zeros of
an income) are states of a discrete unit, whose state 0 means "any other value". Strongly skewed
or heavy-tailed values pass through asinh((x - centre) / width), Johnson's (1949) S_U map.
A Gaussian unit has no bounds, so results are held within the range of the training values.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backends.cpu.scaling import standardise
from ..models.machine import has_gaps
from ..units import Binary, Categorical, Units

_ATOM_SHARE, _INNER_ATOM_SHARE, _FEWEST_ATOM_ROWS = 0.15, 0.4, 10
MOST_ATOMS = int(1 / _ATOM_SHARE)
_SPIKE = 4  # how many times as common as the whole numbers beside it an inner atom must be
_LEAST_GAIN = 0.1  # nats a row; a milder skew is not worth bending linear relations for
_ROWS_FOR_SHAPE = 2048
_FAR, _FEWEST_MOVED_ROWS = 4, 10  # deviations; a few odd rows do not move a scale
_FARTHEST = 1e6  # deviations; keeps the squares of wild values finite in float32
# Gauss-Hermite quadrature, for the mean of a bent column.
_NODES, _NODE_WEIGHTS = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(12))


class Extent(NamedTuple):
    """Facts about all the values of each column. An end is NaN if the column has no value."""

    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[np.ndarray]) -> "Extent":
        low, high, whole = np.nan, np.nan, np.array(True)
        for part in parts:
            low, high = np.fmin(low, np.fmin.reduce(part)), np.fmax(high, np.fmax.reduce(part))
            whole = whole & ~(np.floor(part) < part).any(0)
        # Every float above 2^53 is whole.
        whole = whole & (np.maximum(np.abs(low), np.abs(high)) < 2.0**50)
        return cls(*map(np.asarray, (low, high, whole)))


def _atoms(values: np.ndarray, whole: bool) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return distinct
    heavy = counts >= max(_ATOM_SHARE * len(values), _FEWEST_ATOM_ROWS)
    if not heavy.all():  # A common value amid others is more often rounding than a spike.
        heavy[1:-1] &= counts[1:-1] >= _INNER_ATOM_SHARE * len(values)
        if whole:  # The Gaussian would fill the hole that the peak of a scale left.
            heavy[1:-1] &= counts[1:-1] >= _SPIKE * np.maximum(counts[:-2], counts[2:])
    return distinct[heavy]


def _spread_ties(values: np.ndarray, whole: bool) -> np.ndarray:
    """Equal values, laid evenly over the interval that they stand for.

    A map that was fitted to the ties themselves would gain without limit by narrowing on one.
    """
    distinct, counts = np.unique(values, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    intervals = np.ones(len(distinct)) if whole else np.minimum(gaps[:-1], gaps[1:])
    ranks = np.arange(len(values)) - np.repeat(counts.cumsum() - counts, counts)
    distinct, intervals, counts = (np.repeat(x, counts) for x in (distinct, intervals, counts))
    return distinct + intervals * ((ranks + 0.5) / counts - 0.5)


def _moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation, even of values whose squares would underflow."""
    mean = values.mean()
    reach = np.abs(values - mean).max()
    return mean, reach * ((values - mean) / reach).std()


def _bend(values: np.ndarray, whole: bool) -> tuple[float, float] | None:
    """The centre and width of the likeliest map, if it clearly beats a plain normal law."""
    ranks = np.linspace(0, len(values) - 1, min(len(values), _ROWS_FOR_SHAPE)).round().astype(int)
    values = _spread_ties(values, whole)[ranks]
    mean, deviation = _moments(values)
    x = (values - mean) / deviation
    if abs(np.mean(x * x * x)) < 0.5 and np.mean(np.square(x * x)) < 4:
        return None
    # A long tail inflates the deviation, so the steps go down to the scale of the bulk.
    low, high = x.min(), x.max()
    tenth, median, ninth = np.quantile(x, [0.1, 0.5, 0.9])
    bulk = max(min(tenth - low, high - ninth, (ninth - tenth) / 4), 1e-12)
    finer = np.geomspace(bulk, 0.01, 8, endpoint=False) if bulk < 0.005 else np.empty(0)
    steps = np.array([0.01, 0.03, 0.1, 0.3, 1.0, *finer])
    centres = np.concatenate([low - steps, high + steps, np.full(len(steps), median)])
    widths = np.concatenate([steps / 2, steps / 2, steps])
    offsets = x - centres[:, None]
    spreads = np.arcsinh(offsets / widths[:, None]).std(1)
    gains = -np.log(spreads) - np.log(np.hypot(offsets, widths[:, None])).mean(1)
    best = gains.argmax()
    if gains[best] < _LEAST_GAIN + 4 / len(x):
        return None
    return mean + deviation * centres[best], deviation * widths[best]


@dataclass(eq=False)
class Numbers:
    """A value for each column in every tensor. Columns are sorted by their number of atoms."""

    atoms: Tensor  # [column, MOST_ATOMS], padded with NaN
    only_atoms: Tensor  # no other value was seen
    whole: Tensor
    low: Tensor  # the range of the training values; NaN while there are none
    high: Tensor
    bent: Tensor
    centre: Tensor
    width: Tensor
    mean: Tensor  # of the bent values
    deviation: Tensor

    @cached_property
    def _n_atoms(self) -> Tensor:
        return (~self.atoms.isnan()).sum(1)

    @cached_property
    def _most_atoms(self) -> int:
        return int(self._n_atoms[-1])

    @cached_property
    def first_with_atoms(self) -> int:
        return int((self._n_atoms == 0).sum())

    @cached_property
    def is_dithered(self) -> bool:
        """Whether a value stands for a region of states."""
        return bool(self.whole.any() or self._n_atoms.any())

    @cached_property
    def _is_bent(self) -> bool:
        return bool(self.bent.any())

    @cached_property
    def _log_slope(self) -> Tensor:
        return -(self.width * self.deviation).log()

    @cached_property
    def atom_blocks(self) -> list[Units]:
        counts, sizes = self._n_atoms[self.first_with_atoms :].unique_consecutive(
            return_counts=True
        )
        pairs = zip(counts.tolist(), sizes.tolist(), strict=True)
        return [Binary(size) if n == 1 else Categorical(size, n + 1) for n, size in pairs]

    def _standardise(self, x: Tensor) -> Tensor:
        values, centre, width = x.numpy(), self.centre.numpy(), self.width.numpy()
        z = standardise(values, centre, width, _FARTHEST)
        if self._is_bent:
            self._bend(values, z)
        return torch.from_numpy(z)

    def _bend(self, values: np.ndarray, z: np.ndarray) -> None:
        bent = self.bent.numpy()
        centre, width, mean, deviation = (
            x.numpy()[bent] for x in (self.centre, self.width, self.mean, self.deviation)
        )
        y = np.arcsinh((values[:, bent] - centre) / width)
        z[:, bent] = standardise(y, mean, deviation, _FARTHEST)

    def _which_atom(self, x: Tensor) -> Tensor:
        x, atoms = x[..., self.first_with_atoms :], self.atoms[self.first_with_atoms :]
        which = (x * 0).float()  # keeps NaN
        for k in range(self._most_atoms):
            which += (k + 1) * (x == atoms[:, k])
        return which

    def is_unseen(self, x: Tensor) -> Tensor:
        """The cells with a new value, in columns that only ever had a few."""
        unseen = torch.zeros_like(x, dtype=torch.bool)
        if self.only_atoms.any():
            first = self.first_with_atoms
            unseen[:, first:] = self.only_atoms[first:] & (self._which_atom(x) == 0)
        return unseen

    def encode(self, x: Tensor, u: Tensor | None) -> Tensor:
        """The atom units, then the Gaussian units.

        With uniform numbers `u`, a whole number is spread over its interval, and the Gaussian
        unit of an atom is noise. Without, both are at their centres.
        """
        z = self._standardise(x if u is None else x + (u.double() - 0.5) * self.whole)
        if self.first_with_atoms == len(self.atoms):
            return z
        which, rest = self._which_atom(x), z[..., self.first_with_atoms :]
        noise = 0 if u is None else torch.erfinv(2 * u[..., self.first_with_atoms :] - 1) * 2**0.5
        rest.copy_(torch.where(which > 0, noise, rest))
        return torch.cat([which, z], -1)

    def _log_slopes(self, z: Tensor, is_atom: Tensor) -> Tensor:
        """For each cell, log |dz / dx|, or minus the log density of an atom's noise."""
        log_slopes = self._log_slope.to(z.device)
        if self._is_bent:
            deviation, mean, bent = (x.to(z.device) for x in (self.deviation, self.mean, self.bent))
            y = (z * deviation + mean) * bent
            log_slopes = log_slopes - (torch.logaddexp(y, -y) - math.log(2))
        if is_atom.shape[-1]:
            is_atom = torch.nn.functional.pad(is_atom.double(), (self.first_with_atoms, 0))
            log_slopes = is_atom * (z * z + math.log(2 * math.pi)) / 2 + (1 - is_atom) * log_slopes
        return log_slopes

    def log_scale(self, x: Tensor, encoded: Tensor) -> Tensor:
        """For each row, what turns the density of its encoding into that of its values."""
        z, which = encoded[..., -len(self.atoms) :], encoded[..., : -len(self.atoms)]
        log_slopes = self._log_slopes(z, which > 0)
        if has_gaps(x):
            log_slopes = torch.where(x.isnan(), 0, log_slopes)
        return log_slopes.sum(-1).expand(len(x))

    def log_scale_of_features(self, features: Tensor) -> Tensor:
        """The same from features that end with those of these columns. It is differentiable."""
        totals = [shares.sum(-1) for _, shares in self._atom_shares(features)]
        is_atom = torch.cat([features[..., :0], *totals], -1)
        return self._log_slopes(features[..., -len(self.atoms) :], is_atom).sum(-1).to(features)

    def _atom_shares(self, features: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Each block's columns, and the share of each atom in them as [row, column, atom]."""
        column = self.first_with_atoms
        at = features.shape[-1] - len(self.atoms) - sum(block.width for block in self.atom_blocks)
        for block in self.atom_blocks:
            shares = features[..., at : at + block.width].unflatten(-1, (block.size, -1))
            yield slice(column, column + block.size), shares[..., 1 - block.n_states :]
            column, at = column + block.size, at + block.width

    def _restore(self, z: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        """The values for these states of some columns' Gaussian units."""
        y = z * self.deviation[columns] + self.mean[columns]
        if self._is_bent:
            y = torch.where(self.bent[columns], y.sinh(), y)
        x = self.centre[columns] + self.width[columns] * y
        return x.fmax(self.low[columns]).fmin(self.high[columns])

    def _restore_means(self, z: Tensor, precision: Tensor | None) -> Tensor:
        """The mean values of Gaussian units with these means and precisions."""
        x = self._restore(z)
        if self._is_bent and precision is not None:
            nodes = z[:, self.bent] + _NODES[:, None, None] * precision[self.bent].rsqrt()
            shares = _NODE_WEIGHTS[:, None, None] / _NODE_WEIGHTS.sum()
            x[:, self.bent] = (shares * self._restore(nodes, self.bent)).sum(0)
        return x

    def settle(self, x: Tensor) -> Tensor:
        """The nearest values that the columns can hold."""
        return torch.where(self.whole, x.round(), x).fmax(self.low).fmin(self.high) + 0.0

    def widened(self, extent: Extent, sample: np.ndarray) -> "Numbers":
        """The same units, able to learn and to give further rows, of which this is a sample.

        If most of them lie far outside a column's scale, as in a sorted stream, the scale is
        stretched over all values so far.
        """
        low, high, whole = map(torch.from_numpy, extent)
        x = torch.from_numpy(sample)
        is_other = ~(x[..., None] == self.atoms).any(2) & ~x.isnan()
        is_far = is_other & (self._standardise(x).abs() > _FAR)
        has_moved = 2 * is_far.sum(0) > (~x.isnan()).sum(0).clamp(min=_FEWEST_MOVED_ROWS)
        whole = self.whole & (whole | low.isnan())
        low, high = self.low.fmin(low), self.high.fmax(high)
        has_moved &= (high - low).isfinite() & (low < high)
        return replace(
            self,
            only_atoms=self.only_atoms & ~is_other.any(0),
            whole=whole,
            low=low,
            high=high,
            bent=self.bent & ~has_moved,
            centre=torch.where(has_moved, (low + high) / 2, self.centre),
            width=torch.where(has_moved, (high - low) / 4, self.width),
            mean=self.mean * ~has_moved,
            deviation=torch.where(has_moved, 1, self.deviation),
        )

    def _folded(self, z: Tensor) -> Tensor:
        """Mirror draws from beyond the range back into it, or they would pile up on its ends.

        A whole number or a zero may well stand at an end in many rows, so those are left to do so.
        """
        ends = torch.stack([self.low, self.high])
        low, high = (
            self._standardise(ends).double().masked_fill(self.whole | (ends == 0), torch.nan)
        )
        return torch.where(z < low, 2 * low - z, torch.where(z > high, 2 * high - z, z))

    def decode(self, encoded: Tensor) -> Tensor:
        x = self.settle(self._restore(self._folded(encoded[:, -len(self.atoms) :].double())))
        which, rest = encoded[:, : -len(self.atoms)].long(), x[:, self.first_with_atoms :]
        atoms = self.atoms[self.first_with_atoms :]
        only_atoms = self.only_atoms[self.first_with_atoms :]
        if len(atoms):
            nearest = (rest[..., None] - atoms).abs().nan_to_num(math.inf).argmin(2)
            chosen = atoms.T.gather(0, torch.where(which > 0, which - 1, nearest))
            rest.copy_(torch.where((which > 0) | only_atoms, chosen, rest))
        return x

    def expected(self, means: Tensor, precision: Tensor | None) -> Tensor:
        """Mean values, from the mean features of the encoding and the Gaussians' precisions."""
        means, n = means.double(), len(self.atoms)
        x = self._restore_means(means[:, -n:], precision)
        for mine, shares in self._atom_shares(means):
            total = shares.sum(2)
            from_atoms = (shares * self.atoms[mine, : shares.shape[2]]).sum(2)
            mixed = from_atoms + (1 - total) * x[:, mine]
            x[:, mine] = torch.where(
                self.only_atoms[mine], from_atoms / total.clamp(min=1e-30), mixed
            )
        return x


def fit_numbers(sample: np.ndarray, extent: Extent, sure: bool) -> tuple[Numbers, np.ndarray]:
    """From typical rows, and facts about all rows. Also returns the order of the columns.

    Unless `sure`, the rows are too few to say more than a centre and a scale.
    """
    n, (low, high, whole) = sample.shape[1], extent
    atoms, only_atoms, bent = np.full((n, MOST_ATOMS), np.nan), np.zeros(n, bool), np.zeros(n, bool)
    shape = np.tile([0.0, 1.0, 0.0, 1.0], (n, 1))
    for i, values in enumerate(np.ascontiguousarray(sample.T)):
        values = values[~np.isnan(values)]
        found = _atoms(values, whole[i]) if sure else values[:0]
        rest = values[~np.isin(values, found)]
        atoms[i, : len(found)] = found
        only_atoms[i] = len(rest) == 0 and low[i] in found and high[i] in found
        if len(rest) and rest.min() < rest.max():
            bend = _bend(rest, whole[i]) if sure else None
            shape[i, :2], bent[i] = bend or _moments(rest), bend is not None
            if bend:
                y = np.arcsinh((_spread_ties(rest, whole[i]) - bend[0]) / bend[1])
                shape[i, 2:] = y.mean(), y.std()
        elif len(values):
            centre = (rest if len(rest) else values).mean()
            guess = 1.0 if sure else abs(centre) / 2 or 1.0  # Later rows will differ from this one.
            shape[i, :2] = centre, (high[i] - low[i]) / 2 or guess
    order = np.argsort((~np.isnan(atoms)).sum(1), kind="stable")
    facts = atoms, only_atoms, whole & sure, low, high, bent, *shape.T
    return Numbers(*(torch.from_numpy(fact[order]) for fact in facts)), order
