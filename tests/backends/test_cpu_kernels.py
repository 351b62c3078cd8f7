"""Each kernel against the plain PyTorch path, on awkward shapes and at any thread count."""

import numpy as np
import pytest
import torch
from examples import doubled, machine, mixture, normal, start
from oracle import FALSE_ALARM
from scipy.stats import chisquare

from boltzkit import RBM, sequence_weights
from boltzkit.backends import prepared, products, random
from boltzkit.backends.cpu import job
from boltzkit.learning import fused
from boltzkit.learning.rules.protocol import Direction
from boltzkit.learning.steps.ascent import Ascent
from boltzkit.learning.steps.optimizers import Optimizer
from boltzkit.recipes import defaults
from boltzkit.sampling import gibbs, mean_field
from boltzkit.units import Binary, Categorical, Gaussian, ReLU, Spin

pytestmark = pytest.mark.usefixtures("threads")

SHAPES = [
    [[Binary(1)], [Binary(1)]],
    [[Binary(63)], [Spin(65)]],
    [[Binary(785)], [Binary(62), Spin(1)]],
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
    [[Gaussian(21)], [Binary(2), ReLU(35)]],
    [[Spin(1)]],
    [[Binary(65)]],
    [[Spin(17), Categorical(5, 21), Binary(3)]],
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("n", "clamped", "rungs"), [(1, False, 0), (66, True, 0), (66, False, 1), (66, True, 3)]
)
def test_sweeps_match_the_reference(shape, n, clamped, rungs):
    compare_with_the_reference(shape, n, clamped, rungs, n_components=17)


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[3], SHAPES[7]])
@pytest.mark.parametrize("n_components", [64, 65, 300])
def test_annealing_from_many_components(shape, n_components):
    compare_with_the_reference(shape, 66, False, 1, n_components)


def compare_with_the_reference(shape, n, clamped, rungs, n_components):
    model = machine(shape, scale=0.1)
    fast, plain = start(model, n), start(model, n)
    if clamped:
        fast.free = plain.free = normal(4, *fast.states.shape) < 1
    path = (
        (mixture(model, n_components), torch.linspace(0, 1, 4 * rungs).double().view(4, rungs))
        if rungs
        else None
    )
    side = int(not clamped and not model.is_lateral)
    got = gibbs.step(model, fast, 3, first_side=side, path=path)
    plain.states, path = plain.states.double(), path and (doubled(path[0]), path[1])
    wanted = gibbs.plain_step(model.double, plain, 3, side, path, gibbs.OVERSHOOT)
    # Rounding can tip a draw that lies on its threshold, and that chain then goes its own way.
    same = (fast.states - plain.states).abs().amax(1) < 1e-3
    assert (~same).sum() <= n // 60
    assert torch.equal(fast.counters, plain.counters)
    np.testing.assert_allclose(got.field[same], wanted.field[same], atol=1e-3)
    np.testing.assert_allclose(got.log_weights[same], wanted.log_weights[same], atol=2e-3)


@pytest.mark.parametrize("shape", [SHAPES[1], SHAPES[7]])
def test_fields_stay_true_over_long_runs_and_many_chains(shape):
    model = machine(shape, scale=0.3)
    chains = start(model, 600)
    field = gibbs.step(model, chains, job.REFRESH + 3, first_side=0).field
    features = model.layers[0].features(chains.states[:, model.span(0)])
    np.testing.assert_allclose(
        field, model.double.field_of_features(0, features.double()), atol=1e-4
    )


def test_a_chain_does_not_depend_on_its_neighbours():
    model = machine(SHAPES[3], scale=0.1)
    many = start(model, 40)
    one = gibbs.Chains(many.states[33:34].clone(), many.counters[33:34].clone())
    gibbs.step(model, many, 20), gibbs.step(model, one, 20)
    assert torch.equal(many.states[33], one.states[0])


@pytest.mark.parametrize("shape", SHAPES[:5])
@pytest.mark.parametrize("n", [1, 65, 600])
@pytest.mark.parametrize("share", [0.03, 1])
def test_products_with_states(shape, n, share):
    model = machine(shape)
    states = start(model, n).states
    states *= random.uniform(random.streams(1, n), states.shape[1]) < share
    for side, layer in enumerate(model.layers):
        own, right = states[:, model.span(side)], normal(5, n, model.layers[1 - side].width)
        got = model.field(side, own)
        np.testing.assert_allclose(got, model.double.field(side, own.double()), atol=2e-4)
        assert torch.equal(got[-1:], model.field(side, own[-1:]))  # in any batch
        wanted = layer.features(own).T @ right
        np.testing.assert_allclose(products.correlate(layer.layout, own, right), wanted, atol=5e-4)


@pytest.mark.parametrize("shape", [(8, 1, 1), (13, 1100, 17), (101, 65, 150)])
@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_dense_products(shape, transposed, monkeypatch):
    monkeypatch.setattr(products, "_kernels_gain", lambda *_: True)
    left, right = (
        normal(i, *shape[i : i + 2][::-1]).T if flip else normal(i, *shape[i : i + 2])
        for i, flip in enumerate(transposed)
    )
    wanted = left @ right
    for begin in (torch.zeros(1), normal(2, shape[2]), normal(3, *wanted.shape)):
        got = products.product(left, right, begin.clone() if begin.any() else None)
        np.testing.assert_allclose(got, begin + wanted, atol=1e-3)
    out = torch.full_like(wanted, torch.nan)
    products.product(left, right, out=out)
    np.testing.assert_allclose(out, wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "share", "with_avx512", "with_avx2"),
    [
        ((64, 128, 64), 1, False, False),
        ((256, 500, 1), 1, False, False),
        ((256, 500, 10), 1, True, True),
        ((256, 784, 500), 1, True, False),
        ((256, 784, 500), 0.1, True, True),
    ],
)
def test_pytorch_takes_the_products_that_gain_nothing(
    shape, share, with_avx512, with_avx2, monkeypatch
):
    left = (random.uniform(random.streams(0, shape[0]), shape[1]) < share).float()
    right = normal(0, *shape[1:])
    for has_avx512, wanted in ((True, with_avx512), (False, with_avx2)):
        monkeypatch.setattr(products, "HAS_AVX512", has_avx512)
        for own in (left, left.T.contiguous().T):
            assert products._kernels_gain(own, right) == wanted
        assert not products._kernels_gain(left.double(), right.double())


@pytest.mark.parametrize("size", [1, 16, 77])
def test_adding_the_transpose(size):
    matrix = normal(0, size, size)
    assert torch.equal(products.add_transpose(matrix.clone()), matrix + matrix.T)


@pytest.mark.parametrize("shape", [*SHAPES, [[Binary(3)], [Spin(2500)]]])
@pytest.mark.parametrize("scale", [1, 40])
def test_the_formulas_of_units(shape, scale):
    fast = machine(shape, scale=0.1)
    plain, states = fast.double, start(fast, 50).states
    for side, layer in enumerate(fast.layers):
        own, field = states[:, fast.span(side)], scale * normal(1, 50, layer.width)
        u = random.uniform(random.streams(2, 50), layer.size)
        gappy = own.masked_fill(u < 0.3, torch.nan)
        for formula, *tensors in (
            ("mean", field),
            ("draw", field, u),
            ("total_log_normaliser", field),
        ):
            got = getattr(layer, formula)(*tensors)
            wanted = getattr(plain.layers[side], formula)(*(x.double() for x in tensors))
            np.testing.assert_allclose(got, wanted, atol=3e-5 * scale, rtol=2e-6)
        got = fast.log_probability(side, gappy, field)
        wanted = plain.log_probability(side, gappy.double(), field.double())
        np.testing.assert_allclose(got, wanted, atol=3e-5 * scale, rtol=2e-6)
        wanted = plain.log_marginal(own.double(), side)
        np.testing.assert_allclose(fast.log_marginal(own, side), wanted, atol=1e-4)


@pytest.mark.parametrize("shape", [SHAPES[1], SHAPES[3], SHAPES[7]])
@pytest.mark.parametrize("centered", [False, True])
def test_ascent_matches_the_plain_path(shape, centered, monkeypatch):
    def moved():
        model = machine(shape, scale=0.02)
        model.coupling.mask = normal(7, *model.weights.shape) > -1
        chosen = {"rule": "cd", "optimizer": "sgd", "l1": 0.1, "l2": 0.2, "centered": centered}
        ascent = Ascent(model, defaults.settings(model, 100, chosen), 0)
        vectors = (normal(seed, len(model.bias)) for seed in (1, 2))
        ascent.apply(0, Direction(normal(3, *model.weights.shape), *vectors, None), 0.01)
        return torch.cat([model.weights.flatten(), model.bias])

    fast = moved()
    monkeypatch.setattr("boltzkit.learning.steps.ascent.uses_cpu_kernels", lambda _: False)
    np.testing.assert_allclose(fast, moved(), atol=1e-6)


@pytest.mark.parametrize("gaps", [0, 0.3, 1])
@pytest.mark.parametrize("n", [1, 70])
def test_mean_field_matches_the_plain_path(n, gaps):
    first = [Spin(3), Categorical(5, 21), Gaussian(4), Binary(67)]
    model = machine([first, [Binary(33), Spin(2)]], scale=0.2, n_latent=67)
    rows = start(model, n).states[:, :12]
    rows = rows.masked_fill(random.uniform(random.streams(1, n), 12) < gaps, torch.nan)
    typical = model.units.mean(model.bias)
    got = mean_field.infer(model, rows, typical, 4)
    wanted = mean_field.infer(model.double, rows.double(), typical.double(), 4)
    for pair in zip(got.fields + got.means, wanted.fields + wanted.means, strict=True):
        np.testing.assert_allclose(*pair, atol=2e-5)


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
    monkeypatch.setattr(prepared, "FEW_WEIGHTS", np.inf)  # The driver does not round its weights.
    X = np.random.default_rng(0).random((50, n_visible)) ** 4
    model = RBM(
        n_hidden, optimizer="sgd", n_updates=4, batch_size=7, l2=0.1, random_state=0, **choice
    )
    with monkeypatch.context() as patch:
        patch.setattr(Ascent, "apply", None)
        fast = model.fit(X)._model.body.bottom
    monkeypatch.setattr(fused, "suits", lambda *_: False)
    plain = model.fit(X)._model.body.bottom
    assert torch.equal(fast.chains, plain.chains)
    np.testing.assert_allclose(fast.machine.weights, plain.machine.weights, atol=1e-6)
    np.testing.assert_allclose(fast.machine.bias, plain.machine.bias, atol=1e-5)
