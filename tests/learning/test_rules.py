"""Each rule's direction against finite differences of its objective, and what the rules learn."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from examples import SHAPES, digits, machine, normal
from oracle import Law, lattice, numerical_gradient
from scipy.special import expit, logsumexp

from boltzkit import DBM, DBN, RBM, BoltzmannMachine
from boltzkit.backends import random
from boltzkit.learning.backprop import Backprop, BackpropLearner
from boltzkit.learning.loop import Batch
from boltzkit.learning.mixture import fit_to_rows
from boltzkit.learning.rules.contrastive import Contrastive, Exact, Persistent
from boltzkit.learning.rules.errors import compare
from boltzkit.learning.rules.protocol import Direction
from boltzkit.learning.rules.pseudo_likelihood import PseudoLikelihood
from boltzkit.learning.rules.reconstruction import Reconstruction
from boltzkit.learning.steps.ascent import Ascent
from boltzkit.learning.steps.optimizers import Optimizer
from boltzkit.learning.steps.real_units import RealUnits
from boltzkit.models.network import Network
from boltzkit.models.shapes import fix_gauge
from boltzkit.recipes import defaults
from boltzkit.recipes.mode_weights import rebalance
from boltzkit.units import Binary, Categorical, Gaussian, Layer, Spin
from boltzkit.units.family import FLAT


def settings(model, **chosen):
    return defaults.settings(model, 1000, {"rule": "pcd"} | chosen)


def assert_is_gradient(direction, model, objective, tolerance):
    def at(weights=model.weights, bias=model.bias):
        coupling = model.coupling.with_weights(torch.as_tensor(weights))
        return objective(Law.of(replace(model, coupling=coupling, bias=torch.as_tensor(bias))))

    weights = numerical_gradient(lambda w: at(weights=w), model.weights.numpy())
    if model.is_lateral:  # One coupling is two entries, and no unit is coupled to itself.
        allowed = (model.weights != 0).numpy()
        weights = 2 * weights * allowed
        direction = direction._replace(weights=direction.weights * torch.tensor(allowed))
    np.testing.assert_allclose(direction.weights, weights, atol=tolerance)
    np.testing.assert_allclose(
        direction.bias, numerical_gradient(lambda b: at(bias=b), model.bias.numpy()), atol=tolerance
    )


@pytest.mark.parametrize("rule", ["exact", "cd", "jumps", "gibbs", "tempering"])
@pytest.mark.parametrize("shape", SHAPES)
def test_likelihood_gradient(shape, rule):
    model, n = machine(shape, scale=0.5), 30_000
    rows = Law.of(machine(shape, seed=5)).draw(6)[:, : model.layers[0].size]
    data = torch.tensor(rows).float()
    if rule == "exact":
        direction = Exact(model).direction(data, None)
    elif rule == "cd":
        contrastive = Contrastive(model, settings(model, n_sweeps=30))
        direction = contrastive.direction(data.repeat(n // 6, 1), random.streams(0, n))
    else:
        persistent = Persistent(
            model, settings(model, n_chains=n, n_sweeps=15, sampler=rule), data, 0
        )
        for number in range(2):
            persistent.prepare(number, data)
            direction = persistent.direction(data, None)
    tolerance = 1e-5 if rule == "exact" else 4.5 / n**0.5
    assert_is_gradient(direction, model, lambda law: law.log_probability(rows).mean(), tolerance)


def test_pseudo_likelihood_gradient():
    model = machine("lateral")
    rows = Law.of(model).draw(3)

    def objective(law):
        others = [law.log_probability(np.where(np.arange(6) == i, np.nan, rows)) for i in range(6)]
        return (law.log_probability(rows) - others).sum(0).mean()

    direction = PseudoLikelihood(model).direction(torch.tensor(rows).float(), None)
    assert_is_gradient(direction, model, objective, 1e-5)


def test_variance_gradient():
    model, X = machine([[Gaussian(2)], [Binary(2)]]), np.random.default_rng(0).normal(size=(5, 2))
    hidden = np.array(list(itertools.product((0, 1), repeat=2)))
    offsets = torch.tensor([0.3, -0.6, 0.5, 0.5])
    weights, bias, centre = model.weights.numpy(), model.bias.numpy(), offsets.numpy()[:2]

    def narrowed(log_factor):
        x, fields = centre + (X - centre) * np.exp(log_factor), bias[:2] + hidden @ weights.T
        joint = x @ fields.T + hidden @ bias[2:] - 0.75 * (x**2).sum(1, keepdims=True)
        return logsumexp(joint, 1).mean() + log_factor.sum()

    direction = Exact(model).direction(torch.tensor(X).float(), None)
    got = RealUnits(model, model.layers[0].quadratic, offsets).stretch_direction(
        direction.weights, direction.bias, *direction.units
    )
    np.testing.assert_allclose(got, numerical_gradient(narrowed, np.zeros(2)), atol=1e-4)


def test_a_deep_machine_learns_the_variances_of_its_real_columns():
    rng = np.random.default_rng(0)
    X = np.sign(rng.normal(size=(500, 1))) + 0.2 * rng.normal(size=(500, 4))
    samples = DBM((8, 4), n_updates=1500, random_state=0).fit(X).sample(500, n_sweeps=100)
    assert np.median(abs(abs(samples) - 1)) < 0.2


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
@pytest.mark.parametrize("masked", [False, True])
def test_no_steps_take_real_weights_past_the_edge(shape, masked):
    model = machine([[Binary(2), Gaussian(shape[0])], [Binary(1), Gaussian(shape[1])]], scale=0.05)
    if masked:
        model.coupling.mask = normal(5, *model.weights.shape) > -0.5
        model.weights.mul_(model.coupling.mask)
    ascent, reached = Ascent(model, settings(model, optimizer="sgd"), 0), []
    for number in range(150):
        push = normal(0, *model.weights.shape) + normal(number, *model.weights.shape)
        zeros = torch.zeros(2, len(model.bias))
        ascent.apply(number, Direction(push, *zeros, None), 3.0)
        reached.append(torch.linalg.matrix_norm(model.weights[2:, 1:] / 1.5**0.5, 2))
    assert 0.99 < max(reached) < 0.9991


@pytest.mark.parametrize("slope", [FLAT, Binary.slope, Spin.slope])
@pytest.mark.parametrize("shape", [(1, 1), (13, 37), (100, 620)])
def test_errors_by_the_kernel_and_by_pytorch(shape, slope):
    target, output = normal(0, *shape), normal(1, *shape).tanh()
    pairs = (compare(target.to(x), output.to(x), slope) for x in (torch.float32, torch.float64))
    for got, wanted in zip(*pairs, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


ACTIVATIONS = {
    None: expit,
    "sigmoid": expit,
    "tanh": np.tanh,
    "relu": lambda x: x.clip(0),
    "linear": lambda x: x,
}
ERRORS = {
    "mse": lambda t, o: (o - t) ** 2 / 2,
    "cross_entropy": lambda t, o: -t * np.log(o) - (1 - t) * np.log(1 - o),
}
PAIRS = list(itertools.product(("sigmoid", "tanh", "relu", "linear"), repeat=2))


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize(
    ("rule", "names"), [("cross_entropy", (None, None)), *(("mse", pair) for pair in PAIRS)]
)
def test_reconstruction_rules(rule, names, k):
    model = machine([[Binary(5)], [Binary(4)]], scale=0.3)
    (f, g) = (ACTIVATIONS[name] for name in names)
    W, bias = model.weights.double().numpy(), model.bias.double().numpy()
    x = [np.random.default_rng(0).random((3, 5))]
    y = [g(x[0] @ W + bias[5:])]
    for _ in range(k):
        x.append(f(y[-1] @ W.T + bias[:5]))
        y.append(g(x[-1] @ W + bias[5:]))

    def losses(W, bias):
        visible = sum(ERRORS[rule](x[p], f(y[p] @ W.T + bias[:5])).sum() for p in range(k))
        hidden = sum(ERRORS[rule](y[p], g(x[p + 1] @ W + bias[5:])).sum() for p in range(k))
        return np.array([visible, hidden]) / 3

    learner = Reconstruction(model, settings(model, rule=rule, n_sweeps=k, activations=names))
    direction = learner.direction(torch.tensor(x[0]).float(), None)
    np.testing.assert_allclose(
        -direction.weights, numerical_gradient(lambda w: losses(w, bias).sum(), W), atol=1e-4
    )
    np.testing.assert_allclose(
        -direction.bias, numerical_gradient(lambda b: losses(W, b).sum(), bias), atol=1e-4
    )
    wanted = [*losses(W, bias), losses(W, bias).sum()]
    np.testing.assert_allclose(
        list(learner.measure(torch.tensor(x[0]).float()).values()), wanted, rtol=1e-4, atol=1e-7
    )
    if rule == "cross_entropy":
        np.testing.assert_allclose(
            -direction.weights, (x[k].T @ y[k] - x[0].T @ y[0]) / 3, atol=1e-5
        )


@pytest.mark.parametrize("name", ["sigmoid", "tanh", "relu", "linear", "truncated_normal"])
@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_backpropagation_agrees_with_autograd(name, dropout):
    output = Layer((Binary(1), Categorical(1, 3), Gaussian(2)))
    shapes = list(itertools.pairwise((5, 7, 4, output.width)))
    weights, biases = [normal(1, *x) / 2 for x in shapes], [normal(2, x[1]) for x in shapes]
    network, inputs = Network(weights, biases, [name] * 2, output), normal(3, 9, 5)
    targets, modules = output.mean(normal(4, 9, output.width)), network.modules()
    field, counters = inputs, random.streams(0, 9)
    for module in modules:
        field = module(field)
        if dropout and not isinstance(module, torch.nn.Linear):
            field = field * (random.uniform(counters, field.shape[1]) > dropout) / (1 - dropout)
    log_p = (targets * field).sum() - output.log_normaliser(field).sum()
    (log_p / 9).backward()

    before = [x.clone() for x in weights + biases]
    learner = BackpropLearner(
        network, Backprop("sgd", 0.0, dropout), lambda _: (inputs, targets), None
    )
    learner.update(0, Batch(inputs, random.streams(0, 9), None), 1.0)
    learner.keep_best()
    wanted = [x.weight.grad.T for x in modules[::2]] + [x.bias.grad for x in modules[::2]]
    for old, new, gradient in zip(before, weights + biases, wanted, strict=True):
        np.testing.assert_allclose(new - old, gradient, atol=2e-5)


@pytest.mark.parametrize("centered", [False, True])
def test_centring_and_penalties(centered):
    model, (gW, g) = machine("binary"), (lambda x: (x.weights, x.bias))(machine("binary", seed=9))
    W, bias = model.weights.clone(), model.bias.clone()
    ascent = Ascent(model, settings(model, optimizer="sgd", l1=0.2, l2=0.3, centered=centered), 0)
    mu, lam = (ascent.offsets * centered).split([4, 3])
    ascent.apply(0, Direction(gW.clone(), g.clone(), ascent.offsets.clone(), None), 0.1)
    dW = 0.1 * (gW - mu.outer(g[4:]) - g[:4].outer(lam) - 0.2 * W.sign() - 0.3 * W)
    np.testing.assert_allclose(model.weights, W + dW, atol=1e-6)
    np.testing.assert_allclose(
        model.bias, bias + 0.1 * g - torch.cat([dW @ lam, mu @ dW]), atol=1e-6
    )


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_optimizers_agree_with_pytorch(name):
    theirs, ours = torch.zeros(5), torch.zeros(5)
    reference = (
        torch.optim.SGD([theirs], 0.1, 0.9)
        if name == "sgd"
        else torch.optim.Adam([theirs], 0.1, (0.9, 0.99))
    )
    optimizer = Optimizer(ours, name, 0.9, 1e-8)
    for direction in torch.tensor(np.random.default_rng(0).normal(size=(6, 5))).float():
        theirs.grad = -direction
        reference.step()
        ours += 0.1 * optimizer.step(direction)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("shape", ["mixed", "lateral"])
def test_the_gauge_keeps_the_law(shape):
    model = machine(shape)
    before = Law.of(model).p
    fix_gauge(model)
    np.testing.assert_allclose(Law.of(model).p, before, rtol=1e-4)
    np.testing.assert_allclose(model.weights[-3:].sum(0), 0, atol=1e-5)
    assert model.bias[model.columns(0)][-3:].sum().abs() < 1e-5


@pytest.mark.parametrize(
    "choice",
    [
        {"rule": "cd"},
        {"rule": "exact"},
        {"optimizer": "sgd", "momentum": 0.9, "learning_rate": 0.05},
        {"optimizer": "adam"},
        {"optimizer": "rmsprop"},
        {"centered": False},
        {"sampler": "tempering", "n_sweeps": 1},
        {"hidden": "spin"},
    ],
    ids=str,
)
def test_every_choice_learns_digits(choice):
    X, _ = digits()
    assert RBM(8, n_updates=400, random_state=0, **choice).fit(X[:1400]).score(X[1400:]) > -22.5


@pytest.mark.parametrize("rule", ["pcd", "exact", "pseudo_likelihood"])
def test_couplings_are_recovered(rule):
    upper = np.triu(np.random.default_rng(0).normal(0, 0.6, (10, 10)), 1)
    couplings = upper + upper.T
    X = Law(["binary"] * 10, couplings, -couplings.sum(1) / 2).draw(100_000)
    fitted = BoltzmannMachine(rule=rule, random_state=0).fit(X).couplings_
    np.testing.assert_array_equal(fitted, fitted.T)
    assert np.sqrt(np.mean((fitted - couplings)[np.triu_indices(10, 1)] ** 2)) < 0.05


@pytest.mark.parametrize(("rule", "copies"), [("pcd", 1), ("exact", 1), ("pcd", 50)])
def test_parity_needs_hidden_units(rule, copies):
    X = np.tile([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]], (copies, 1))
    assert BoltzmannMachine(rule=rule, random_state=0).fit(X).score(X) < -np.log(8) + 0.01
    assert BoltzmannMachine(4, rule=rule, random_state=0).fit(X).score(X) > -np.log(4) - 0.15


def test_masks_hold_weights_at_zero():
    X = BoltzmannMachine.from_parameters(0.3 * lattice(4), np.zeros(16), visible="spin").sample(
        5000, random_state=0
    )
    couplings = BoltzmannMachine(mask=lattice(4), n_updates=500, random_state=0).fit(X).couplings_
    np.testing.assert_allclose(couplings, 0.3 * lattice(4), atol=0.08)
    assert not couplings[lattice(4) == 0].any()
    mask = np.random.default_rng(0).random((16, 5)) < 0.5
    np.testing.assert_array_equal(RBM(5, mask=mask, n_updates=20).fit(X).weights_ != 0, mask)


def test_sample_weights_count_as_rows():
    X, counts = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([600, 100, 0, 300])
    model = BoltzmannMachine(random_state=0).fit(X, sample_weight=counts)
    np.testing.assert_allclose(np.exp(model.score_samples(X)), counts / 1000, atol=0.02)


def test_a_hybrid_stack_reports_its_losses():
    X = digits()[0][:100]
    model = DBN((16, 8), rule=["cd", "mse"], n_updates=200, batch_size=100, random_state=0).fit(X)
    assert [x.rule for x in model.settings_] == ["cd", "mse"]
    history = pd.DataFrame(model.history_).set_index("stage")
    losses = ["visible_loss", "hidden_loss", "total_loss"]
    assert history.loc["Layer 1", losses].isna().all().all()
    # The last batch was all the rows, and its step was taken at a rate of nearly zero.
    (first, second), top = model.weights_, model._model.body.top.machine
    a, b = (x.numpy() for x in top.biases)
    x = expit(X @ first + model._model.body.bottom.machine.biases[1].numpy())
    y = expit(x @ second + b)
    x_again = expit(y @ second.T + a)
    y_again = expit(x_again @ second + b)
    visible, hidden = (np.square(d).sum(1).mean() / 2 for d in (x_again - x, y_again - y))
    reported = history.loc["Layer 2", losses].to_numpy()
    np.testing.assert_allclose(reported[-1], [visible, hidden, visible + hidden], rtol=1e-3)


def test_contacts_and_mutations_of_a_planted_family():
    rng = np.random.default_rng(0)
    letters = rng.choice(4, (1500, 12))
    letters[:, 9] = np.where(rng.random(1500) < 0.7, (letters[:, 2] + 1) % 4, letters[:, 9])
    sequences = ["".join(row) for row in np.array(list("ACD-"))[letters]]
    for model in (RBM(6, n_updates=200), BoltzmannMachine(rule="pseudo_likelihood", n_updates=200)):
        scores = model.set_params(random_state=0).fit(sequences).mutation_scores(sequences[0])
        mutant = sequences[0][:9] + "D" + sequences[0][10:]
        assert scores.shape == (12, 4)
        assert scores.loc[9, "D"] == pytest.approx(
            -np.diff(model.free_energy([sequences[0], mutant]))[0]
        )
    assert np.unravel_index(model.coupling_scores().argmax(), (12, 12)) == (2, 9)
    assert {len(row) for row in model.sample(5, given={2: "A"}) if row[2] == "A"} == {12}


def test_rebalancing_restores_the_weights_of_modes():
    n_visible, n_hidden = 30, 6
    weights = np.full((n_visible, n_hidden), 0.25)
    truth = RBM.from_parameters(
        weights, np.zeros(n_visible), np.zeros(n_hidden), visible="spin", hidden="spin"
    )
    rows = truth.sample(2000, random_state=0)
    drifted = truth._model.body.bottom.machine.copy()
    drifted.bias[n_visible:] += 0.5
    base = fit_to_rows(drifted, torch.tensor(rows).float(), 0)
    rebalance(drifted, base, torch.tensor(rows).float(), 0)
    assert abs(drifted.bias[n_visible:].sum()) < 0.15  # half the log odds of the two modes
