"""Sweeps by 16-bit weights: exact for the rounded machine, and near to the true one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from examples import doubled, machine, mixture, normal, start

from boltzkit.backends import random
from boltzkit.backends.cpu import rounding
from boltzkit.couplings import Dense
from boltzkit.sampling import gibbs
from boltzkit.units import Binary, Spin

pytestmark = pytest.mark.usefixtures("threads")

SHAPES = [
    [[Binary(785)], [Binary(63)]],
    [[Spin(65)], [Binary(130)]],
    [[Binary(9), Binary(8)], [Spin(513)]],
]


def as_rounded(model):
    lows = tuple(-layer.is_spins for layer in model.layers)
    weights = rounding.rounded(model.weights.numpy(), lows).matrix()
    return replace(model, coupling=Dense(torch.from_numpy(weights)))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n_sweeps", "side", "clamped", "rungs"),
    [(1, 1, False, 0), (3, 0, False, 0), (3, 1, True, 0), (16, 1, False, 1), (16, 0, True, 3)],
)
def test_sweeps_match_the_reference_on_the_rounded_machine(shape, n_sweeps, side, clamped, rungs):
    model = machine(shape, scale=0.1)
    rounded, fast, plain = as_rounded(model), start(model, 66), start(model, 66)
    if clamped:
        fast.free = plain.free = normal(4, *fast.states.shape) < 1
    betas = torch.linspace(0.9, 1, 17 * rungs).double().view(17, rungs)
    path = (mixture(model, 17), betas) if rungs else None

    def lost(states):
        return model.double.log_joint(states.double()) - rounded.double.log_joint(states.double())

    lost_before = lost(fast.states)
    got = gibbs.step(model, fast, n_sweeps, first_side=side, path=path)
    plain.states, path = plain.states.double(), path and (doubled(path[0]), betas)
    wanted = gibbs.plain_step(rounded.double, plain, n_sweeps, side, path, 0)
    # The odds are off by up to 1e-4, which tips about one draw in 100,000.
    same = (fast.states == plain.states).all(1)
    assert (~same).sum() <= 2 + 3e-5 * n_sweeps * fast.states.numel()
    assert torch.equal(fast.counters, plain.counters)
    np.testing.assert_allclose(got.field[same], wanted.field[same], atol=2e-5)
    if rungs:
        first, last = betas[[0, -1]].repeat(1, 66 // rungs)
        true = wanted.log_weights + last * lost(fast.states) - first * lost_before
        assert (got.log_weights - true)[same].abs().median() < 1e-4
        assert (wanted.log_weights - true).abs().median() > 2e-3


@pytest.mark.parametrize("kind", [Binary, Spin])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_fields_do_not_overflow(kind, sign):
    model = machine([[kind(300)], [kind(40)]])
    model = replace(model, coupling=Dense(sign * (0.1 + model.weights.abs() / 100)))
    chains = gibbs.start_at(model, torch.ones(2, 300), random.streams(0, 2))
    chains.free = torch.zeros_like(chains.states, dtype=torch.bool)
    chains.states[:] = 1
    field = gibbs.step(model, chains, 1, first_side=0).field
    assert not torch.equal(as_rounded(model).weights, model.weights)
    np.testing.assert_allclose(field, model.field(0, torch.ones(2, 300)), atol=2e-3)


def test_like_weights_do_not_add_up_their_errors_and_zeros_stay():
    weights = np.full((200, 200), 0.1, np.float32)
    weights[::7] = 0
    result = rounding.rounded(weights, (0, 0))
    errors = (result.matrix() - weights) / result.step
    assert not errors[::7].any() and np.abs(errors).max() < 1
    assert abs(errors.sum()) < 30 and abs(errors[::2].sum()) < 300  # of up to 17,000 and 8,500


def test_steep_weights_and_probabilities_are_not_rounded():
    for scale, level in ((5, 1.0), (0.1, 0.3)):
        model = machine(SHAPES[0], scale=scale)
        chains = gibbs.start_at(model, torch.full((3, 785), level), random.streams(0, 3))
        chains.free = torch.zeros_like(chains.states, dtype=torch.bool)
        field = gibbs.step(model, chains, 1, first_side=0).field
        assert (chains.states[:, :785] == level).all()
        np.testing.assert_allclose(field, model.field(0, chains.states[:, :785]), atol=1e-5 * scale)


def test_a_chain_does_not_depend_on_its_neighbours():
    model = machine(SHAPES[1], scale=0.3)
    many = start(model, 600)
    one = gibbs.Chains(many.states[533:534].clone(), many.counters[533:534].clone())
    gibbs.step(model, many, 20), gibbs.step(model, one, 20)
    assert torch.equal(many.states[533], one.states[0])
