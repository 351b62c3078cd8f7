"""One contract for every unit type: its formulas against sums or quadrature over its states."""

import numpy as np
import pytest
import torch
from oracle import FALSE_ALARM
from scipy.special import logsumexp
from scipy.stats import chisquare

from boltzkit.backends import random
from boltzkit.units import FAMILIES, Categorical

FIELDS = (-45.0, -3.0, 0.0, 0.7, 6.0)
PRECISION = 1.3


def naive_law(name, field):
    """The unit, its field, its states, and their log weights."""
    if name == "categorical":
        fields = np.array([field, 0.0, -1.0])
        return Categorical(1, 3), fields, np.arange(3.0), fields
    if name in ("binary", "spin"):
        states = np.array([0.0 if name == "binary" else -1.0, 1.0])
        return FAMILIES[name](1), np.array([field]), states, field * states
    edges = np.linspace(0, 14, 400_001) if name == "relu" else np.linspace(-50, 20, 400_001)
    states = (edges[1:] + edges[:-1]) / 2
    log_weights = field * states - PRECISION * states**2 / 2 + np.log(edges[1] - edges[0])
    own = {"precision": PRECISION}
    if name == "drelu":
        own |= {"tilt": -0.1, "kink": -1.5}
        log_weights += 0.05 * states * abs(states) + 1.5 * abs(states)
    unit = FAMILIES[name](1).with_parameters({key: torch.tensor(x) for key, x in own.items()})
    np.testing.assert_allclose(
        np.ptp(unit.log_base(torch.tensor(states)).numpy() + field * states - log_weights), 0,
        atol=1e-3,
    )  # fmt: skip
    return unit, np.array([field]), states, log_weights


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("name", FAMILIES)
def test_normaliser_mean_and_draws(name, field):
    unit, fields, states, log_weights = naive_law(name, field)
    fields = torch.tensor(fields)[None]
    p = np.exp(log_weights - logsumexp(log_weights))
    assert unit.log_normaliser(fields).item() == pytest.approx(logsumexp(log_weights), abs=1e-4)
    mean = unit.mean(fields)
    np.testing.assert_allclose(mean[0], p if name == "categorical" else p @ states, atol=1e-5)
    np.testing.assert_allclose(unit.mean(unit.field_for(mean)), mean, atol=1e-5)

    error, step = torch.linspace(1, 2, fields.shape[1]).double()[None], 1e-4
    ends = [unit.mean(fields + sign * step * error) for sign in (-1, 1)]
    got = unit.pull_back(fields, mean, error.clone())
    np.testing.assert_allclose(got, (ends[1] - ends[0]) / (2 * step), atol=1e-5)

    n = 20_000
    u = random.uniform(random.streams(1, n), 1)
    drawn = unit.draw(fields.float().expand(n, -1), u)[:, 0].numpy()
    if unit.n_states:
        seen = (drawn[:, None] == states).sum(0)
        assert seen.sum() == n
        assert (np.abs(seen - n * p) <= 4.5 * np.sqrt(n * p * (1 - p)) + 1).all()
    else:
        deciles = np.interp(drawn, states, p.cumsum()) * 10
        assert chisquare(np.bincount(deciles.astype(int), minlength=10)).pvalue > FALSE_ALARM


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("field", [*FIELDS, -14.0, 14.0, 20.0, 60.0, 500.0])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_gradient_of_the_normaliser_is_the_mean(name, field, dtype):
    unit, fields, _, _ = naive_law(name, field)
    fields = torch.tensor(fields, dtype=dtype, requires_grad=True)
    (got,) = torch.autograd.grad(unit.log_normaliser(fields).sum(), fields)
    np.testing.assert_allclose(got, unit.mean(fields.detach()), rtol=1e-5, atol=2e-5)
