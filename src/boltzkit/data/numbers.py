"""Real-valued columns, to and from standardised Gaussian units.

A column may get two aids. Values that fill a large share of it (*atoms*, such as the zeros of
an income) are states of a discrete unit, whose state 0 means "any other value". Strongly skewed
or heavy-tailed values pass through asinh((x - centre) / width), Johnson's (1949) S_U map.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..kernels.cpu.scaling import standardise
from ..models.machine import has_gaps
from ..units import Binary, Categorical, Units

_ATOM_SHARE, _INNER_ATOM_SHARE, _FEWEST_ATOM_ROWS = 0.15, 0.4, 10
MOST_ATOMS = int(1 / _ATOM_SHARE)
_LEAST_GAIN = 0.1  # nats a row; a milder skew is not worth bending linear relations for
_ROWS_FOR_SHAPE = 2048
_FARTHEST = 1e6  # deviations; keeps the squares of wild values finite in float32


def _atoms(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values, return_counts=True)
    heavy = counts >= max(_ATOM_SHARE * len(values), _FEWEST_ATOM_ROWS)
    if not heavy.all():  # A common value amid others is more often rounding than a spike.
        heavy[1:-1] &= counts[1:-1] >= _INNER_ATOM_SHARE * len(values)
    return distinct if len(distinct) == 1 else distinct[heavy]


def _bend(values: np.ndarray) -> tuple[float, float] | None:
    """The centre and width of the likeliest map, if it clearly beats a plain normal law."""
    values = values[:_ROWS_FOR_SHAPE]
    mean, deviation = values.mean(), values.std()
    x = (values - mean) / deviation
    if abs(np.mean(x * x * x)) < 0.5 and np.mean(np.square(x * x)) < 4:
        return None
    # One wild value inflates the deviation, so the spread of the middle half sets scales too.
    middle = float(np.subtract(*np.quantile(x, [0.75, 0.25])))
    steps = np.array(
        [0.01, 0.03, 0.1, 0.3, 1.0, *([middle / 4, middle] if 1e-12 < middle < 0.01 else [])]
    )
    centres = np.concatenate([x.min() - steps, x.max() + steps, np.full(len(steps), np.median(x))])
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
    nonnegative: Tensor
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
    def _has_bounds(self) -> bool:
        return bool(self.nonnegative.any() or self.whole.any())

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

    def log_scale(self, x: Tensor, encoded: Tensor) -> Tensor:
        """For each row, what turns the density of its encoding into that of its values."""
        z, which = encoded[..., -len(self.atoms) :], encoded[..., : -len(self.atoms)]
        log_slope = self._log_slope
        if self._is_bent:
            y = (z * self.deviation + self.mean) * self.bent
            log_slope = log_slope - (torch.logaddexp(y, -y) - math.log(2))
        if which.shape[1]:
            is_atom = torch.nn.functional.pad(which > 0, (self.first_with_atoms, 0))
            log_slope = torch.where(is_atom, (z * z + math.log(2 * math.pi)) / 2, log_slope)
        if log_slope.ndim == 1 and has_gaps(x):
            log_slope = log_slope * ~x.isnan()
        total = log_slope.nansum(-1).expand(len(x))
        if not self._has_bounds:
            return total
        impossible = (self.nonnegative & (x < 0)) | (self.whole & (x.frac().abs() > 0))
        return total.masked_fill(impossible.any(1), -math.inf)

    def _restore(self, z: Tensor, variance: Tensor | float = 0.0) -> Tensor:
        """The mean value of a Gaussian unit with this mean and variance."""
        y = z * self.deviation + self.mean
        if self._is_bent:
            y = torch.where(self.bent, y.sinh() * (variance * self.deviation**2 / 2).exp(), y)
        return self.centre + self.width * y

    def settle(self, x: Tensor) -> Tensor:
        """The nearest values that the columns can hold."""
        x = torch.where(self.whole, x.round(), x)
        return torch.where(self.nonnegative, x.clamp(min=0), x) + 0.0

    def decode(self, encoded: Tensor) -> Tensor:
        x = self.settle(self._restore(encoded[:, -len(self.atoms) :].double()))
        which, rest = encoded[:, : -len(self.atoms)].long(), x[:, self.first_with_atoms :]
        atoms = self.atoms[self.first_with_atoms :]
        only_atoms = self.only_atoms[self.first_with_atoms :]
        if len(atoms):
            nearest = (rest[..., None] - atoms).abs().nan_to_num(math.inf).argmin(2)
            chosen = atoms.T.gather(0, torch.where(which > 0, which - 1, nearest))
            rest.copy_(torch.where((which > 0) | only_atoms, chosen, rest))
        return x

    def expected(self, means: Tensor, precision: Tensor) -> Tensor:
        """Mean values, from the mean features of the encoding and the Gaussians' precisions."""
        means, n = means.double(), len(self.atoms)
        x = self._restore(means[:, -n:], 1 / precision[-n:])
        column, at = self.first_with_atoms, 0
        for block in self.atom_blocks:
            mine = slice(column, column + block.size)
            shares = means[:, at : at + block.width].unflatten(1, (block.size, -1))
            shares = shares[..., 1 - block.n_states :]
            total = shares.sum(2)
            from_atoms = (shares * self.atoms[mine, : block.n_states - 1]).sum(2)
            mixed = from_atoms + (1 - total) * x[:, mine]
            x[:, mine] = torch.where(
                self.only_atoms[mine], from_atoms / total.clamp(min=1e-30), mixed
            )
            column, at = mine.stop, at + block.width
        return x


def fit_numbers(
    sample: np.ndarray, low: np.ndarray, high: np.ndarray, whole: np.ndarray, sure: bool
) -> tuple[Numbers, np.ndarray]:
    """From typical rows, and facts about all rows. Also returns the order of the columns.

    Unless `sure`, the rows are too few to say more than a centre and a scale.
    """
    n = sample.shape[1]
    atoms, only_atoms, bent = np.full((n, MOST_ATOMS), np.nan), np.zeros(n, bool), np.zeros(n, bool)
    shape = np.tile([0.0, 1.0, 0.0, 1.0], (n, 1))
    for i, values in enumerate(np.ascontiguousarray(sample.T)):
        values = values[~np.isnan(values)]
        found = _atoms(values) if sure else values[:0]
        rest = values[~np.isin(values, found)]
        atoms[i, : len(found)] = found
        only_atoms[i] = len(rest) == 0 and low[i] in found and high[i] in found
        if len(rest) and rest.min() < rest.max():
            bend = _bend(rest) if sure else None
            shape[i, :2], bent[i] = bend or (rest.mean(), rest.std()), bend is not None
            if bend:
                y = np.arcsinh((rest - bend[0]) / bend[1])
                shape[i, 2:] = y.mean(), y.std()
        elif len(values):
            centre = (rest if len(rest) else values).mean()
            guess = 1.0 if sure else abs(centre) / 2 or 1.0  # Later rows will differ from this one.
            shape[i, :2] = centre, (high[i] - low[i]) / 2 or guess
    order = np.argsort((~np.isnan(atoms)).sum(1), kind="stable")
    facts = atoms, only_atoms, whole & sure, (low >= 0) & sure, bent, *shape.T
    return Numbers(*(torch.from_numpy(fact[order]) for fact in facts)), order
