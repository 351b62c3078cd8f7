"""Each kernel against the plain PyTorch path, on awkward shapes and at any thread count."""

import numpy as np
import pytest
import torch
from examples import machine, mixture, normal
from oracle import FALSE_ALARM
from scipy.stats import chisquare

from boltzkit import RBM, sequence_weights
from boltzkit.kernels import coupling, dense, random
from boltzkit.kernels.cpu import job, launch
from boltzkit.learning import fused
from boltzkit.learning.ascent import Ascent
from boltzkit.learning.optimizers import Optimizer
from boltzkit.sampling import gibbs
from boltzkit.units import Binary, Categorical, Gaussian, Spin

SHAPES = [
    [[Binary(1)], [Binary(1)]],
    [[Binary(63)], [Spin(65)]],
    [[Binary(785)], [Binary(63)]],
    [
        [
            Binary(17),
            Spin(3),
            Categorical(2, 1),
            Categorical(5, 21),
            Categorical(1, 70),
            Gaussian(19),
        ],
        [Binary(33), Gaussian(3)],
    ],
    [[Spin(1)]],
    [[Binary(65)]],
    [[Spin(17), Categorical(5, 21), Binary(3)]],
]


@pytest.fixture(params=[1, 2], autouse=True)
def threads(request, monkeypatch):
    monkeypatch.setattr(launch, "_WORK_A_THREAD", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    assert torch.get_num_threads() == request.param
    torch.set_num_threads(before)


def start(model, n):
    return gibbs.init(model, torch.empty(n, 0), random.streams(7, n))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n", "clamped", "rungs"), [(1, False, 0), (66, True, 0), (66, False, 1), (66, True, 3)]
)
def test_sweeps_match_the_reference(shape, n, clamped, rungs):
    model = machine(shape, scale=0.1)
    fast, plain = start(model, n), start(model, n)
    if clamped:
        fast.free = plain.free = normal(4, *fast.states.shape) < 1
    path = (
        (mixture(model, 17), torch.linspace(0, 1, 4 * rungs).double().view(4, rungs))
        if rungs
        else None
    )
    side = int(not clamped and not model.is_lateral)
    got = gibbs.step(model, fast, 3, first_side=side, path=path)
    wanted = gibbs.plain_step(model, plain, 3, side, path, gibbs.OVERSHOOT)
    # Rounding can tip a draw that lies on its threshold, and that chain then goes its own way.
    same = (fast.states - plain.states).abs().amax(1) < 1e-3
    assert (~same).sum() <= n // 60
    assert torch.equal(fast.counters, plain.counters)
    np.testing.assert_allclose(got.field[same], wanted.field[same], atol=1e-3)
    np.testing.assert_allclose(got.log_weights[same], wanted.log_weights[same], atol=2e-3)


@pytest.mark.parametrize("shape", [SHAPES[1], SHAPES[6]])
def test_fields_stay_true_over_long_runs_and_many_chains(shape):
    model = machine(shape, scale=0.3)
    chains = start(model, 600)
    field = gibbs.step(model, chains, job.REFRESH + 3, first_side=0).field
    features = model.layers[0].features(chains.states[:, model.span(0)])
    np.testing.assert_allclose(field, model.field_of_features(0, features), atol=1e-4)


def test_a_chain_does_not_depend_on_its_neighbours():
    model = machine(SHAPES[3], scale=0.1)
    many = start(model, 40)
    one = gibbs.Chains(many.states[33:34].clone(), many.counters[33:34].clone())
    gibbs.step(model, many, 20), gibbs.step(model, one, 20)
    assert torch.equal(many.states[33], one.states[0])


@pytest.mark.parametrize("shape", SHAPES[:4])
@pytest.mark.parametrize("n", [1, 65, 600])
def test_sparse_products(shape, n):
    model = machine(shape)
    states = start(model, n).states
    for side, layer in enumerate(model.layers):
        own, bias = states[:, model.span(side)], model.bias[model.columns(1 - side)]
        features, right = layer.features(own), normal(5, n, len(bias))
        got = model.coupling.fields(layer.layout, own, bias, side)
        np.testing.assert_allclose(got, model.field_of_features(side, features), atol=2e-4)
        np.testing.assert_allclose(
            coupling.correlate(layer.layout, own, right), features.T @ right, atol=5e-4
        )


def test_dense_product_and_its_gradients():
    tensors = [
        x.requires_grad_()
        for x in (normal(0, 785, 65).T, normal(1, 785, 300)[:, 1::2], normal(2, 150))
    ]
    got, wanted = dense.product(*tensors), torch.addmm(tensors[2], *tensors[:2])
    np.testing.assert_allclose(got.detach(), wanted.detach(), atol=1e-3)
    for pair in zip(
        *(torch.autograd.grad(x, tensors, normal(3, 65, 150)) for x in (got, wanted)), strict=True
    ):
        np.testing.assert_allclose(*pair, atol=1e-3)


@pytest.mark.parametrize(("name", "momentum"), [("rmsprop", 0.0), ("rmsprop", 0.5), ("adam", 0.9)])
def test_scaled_steps(name, momentum):
    fast, plain = (Optimizer(torch.zeros(63, 5), name, momentum) for _ in range(2))
    for seed in range(4):
        direction = normal(seed, 63, 5) * 1e-3
        np.testing.assert_allclose(
            fast.step(direction), plain.plain_step(direction), rtol=1e-4, atol=1e-6
        )


def test_uniform_numbers():
    counters = random.streams(0, 3000)
    wanted = random.plain_uniform(counters, 65)
    first, second = random.uniform(counters, 65), random.uniform(counters, 65)
    assert torch.equal(first, wanted)
    assert 0 < first.min() < first.max() < 1
    neighbours = (first[:, :-1:2], first[:, 1::2]), (first[::2], first[1::2]), (first, second)
    for a, b in neighbours:
        cells = (a * 16).long() * 16 + (b * 16).long()
        assert chisquare(cells.flatten().bincount(minlength=256)).pvalue > FALSE_ALARM


def test_sequence_weights():
    letters = np.random.default_rng(0).choice(list("AC-"), (2100, 10), p=[0.8, 0.1, 0.1])
    wanted = 1 / ((letters[:, None] == letters).sum(2) >= 8).sum(1)
    np.testing.assert_array_equal(sequence_weights(["".join(row) for row in letters]), wanted)


@pytest.mark.parametrize(("n_visible", "n_hidden"), [(1, 1), (63, 65), (785, 63)])
@pytest.mark.parametrize(
    "choice", [{"n_sweeps": 1}, {"n_sweeps": 2, "centered": False, "l1": 0.01, "n_chains": 3}]
)
def test_the_fused_driver_matches_the_composed_path(n_visible, n_hidden, choice, monkeypatch):
    X = np.random.default_rng(0).random((50, n_visible)) ** 4
    model = RBM(
        n_hidden, optimizer="sgd", n_updates=4, batch_size=7, l2=0.1, random_state=0, **choice
    )
    with monkeypatch.context() as patch:
        patch.setattr(Ascent, "apply", None)
        fast = model.fit(X)._trained
    monkeypatch.setattr(fused, "suits", lambda *_: False)
    plain = model.fit(X)._trained
    assert torch.equal(fast.chains, plain.chains)
    np.testing.assert_allclose(fast.machine.weights, plain.machine.weights, atol=1e-6)
    np.testing.assert_allclose(fast.machine.bias, plain.machine.bias, atol=1e-5)
