"""What users can plug in: unit types, samplers and callbacks, and the energy as a module."""

import itertools
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from examples import MODELS, digits, machine, outputs, people, task, with_gaps
from oracle import FALSE_ALARM
from scipy.special import logsumexp
from scipy.stats import chisquare

import boltzkit
from boltzkit import DBM, DBN, RBM, BoltzmannMachine, DBNClassifier
from boltzkit.backends.choice import Backend, for_sweeps
from boltzkit.learning.rules.contrastive import Exact
from boltzkit.likelihood import partition
from boltzkit.sampling import gibbs, independent
from boltzkit.units import Binary, Units, family
from boltzkit.units.categorical import choose

X = digits()[0][:300, 18:30]
LEVELS = np.array([-1.0, 0.0, 1.0])


class Ternary(Units):
    """The Blume-Capel spin: -1, 0 or +1, with a learned cost for not being 0."""

    n_states = 3
    initial_parameters: ClassVar = {"cost": 0.0}

    def nth_state(self, n):
        return n - 1

    def log_base(self, states):
        return -self.parameters["cost"] * states**2

    def logits(self, field):
        cost = self.parameters["cost"]
        return torch.stack([-field - cost, 0 * field, field - cost], -1)

    def log_normaliser(self, field):
        return self.logits(field).logsumexp(-1)

    def mean(self, field):
        return self.logits(field).softmax(-1) @ torch.tensor(LEVELS).to(field)

    def draw(self, field, u):
        return choose(self.logits(field), u).to(field.dtype) - 1

    def field_for(self, mean):
        return mean.clamp(-0.9, 0.9).atanh()


def naive_log_p(model):
    """Over all states of a machine whose every unit is ternary, summed down to the visible ones."""
    states = np.array(list(itertools.product(LEVELS, repeat=model.units.size)))
    weights, costs = model.weights.numpy(), np.concatenate(model.units.parameters)
    left, right = states[:, : len(weights)], states[:, -weights.shape[1] :]
    coupled = (left @ weights * right).sum(1) / (2 if model.is_lateral else 1)
    log_p = states @ model.bias.numpy() - states**2 @ costs + coupled
    log_p = logsumexp(log_p.reshape(3**model.n_visible, -1), 1)
    return log_p - logsumexp(log_p)


def ternary_rows(n=2000):
    rng = np.random.default_rng(0)
    return rng.choice(LEVELS, (n, 1)) * (rng.random((n, 3)) < [0.9, 0.5, 0.2])


@pytest.mark.parametrize(
    "model", [RBM(3), RBM(3, rule="exact"), BoltzmannMachine(1), DBM((2, 2))], ids=repr
)
def test_a_new_type_trains_scores_and_samples(model, monkeypatch, tmp_path):
    rows, states = ternary_rows(), np.array(list(itertools.product(LEVELS, repeat=3)))
    model.set_params(visible=Ternary, hidden=Ternary, n_updates=150, n_sweeps=2, random_state=0)
    wanted = naive_log_p(model.fit(rows)._machine)
    np.testing.assert_allclose(model.score_samples(states), wanted, atol=1e-5)
    # Only the units' own parameters can give each column its share of zeros.
    np.testing.assert_allclose(np.exp(wanted) @ (states == 0), (rows == 0).mean(0), atol=0.08)

    monkeypatch.setattr(independent, "_MOST_EXACT_STATES", 1)
    drawn = model.sample(20_000, random_state=0, n_sweeps=20)
    seen = np.bincount(((drawn + 1) @ [9, 3, 1]).astype(int), minlength=27)
    assert chisquare(seen, np.exp(wanted) * 20_000).pvalue > FALSE_ALARM
    trained = model._model.body.bottom
    annealed = partition.annealed(trained.machine, trained.find_base(), None, 0, 100, 1024)
    assert annealed.value == pytest.approx(model.log_partition().value, abs=0.05)

    model.save(tmp_path / "model")
    loaded, gappy = boltzkit.load(tmp_path / "model"), with_gaps(rows[:20])
    assert loaded.hidden is Ternary
    np.testing.assert_array_equal(loaded.impute(gappy), model.impute(gappy))
    monkeypatch.delitem(family.DEFINED, "ternary")
    with pytest.raises(ValueError, match=r"'ternary'.*define that class"):
        boltzkit.load(tmp_path / "model")


@pytest.mark.parametrize("shape", [[[Ternary(2)], [Ternary(3)]], [[Ternary(3)], [Ternary(2)]]])
def test_the_gradient_of_a_types_own_parameters(shape):
    model = machine(shape)
    rows = ternary_rows(7)[:, : model.n_visible]
    numbers = ((rows + 1) @ 3 ** np.arange(model.n_visible)[::-1]).astype(int)
    direction = Exact(model).direction(torch.tensor(rows).float(), None)
    for got, cost in zip(direction.units, model.units.parameters, strict=True):
        ends = []
        for step in (0.01, -0.02):
            cost[0] += step
            ends.append(naive_log_p(model)[numbers].mean())
        cost[0] += 0.01
        assert float(got[0]) == pytest.approx((ends[0] - ends[1]) / 0.02, abs=1e-4)


def test_a_subclass_of_a_built_in_type_gets_its_own_formulas():
    class Rare(Binary):
        def mean(self, field):
            return torch.sigmoid(field - 3)

    model = machine([[Binary(4)], [Rare(3)]])
    assert for_sweeps(model.weights, model.units.layout) == (
        Backend.PLAIN,
        "a unit type has no kernels",
    )
    np.testing.assert_allclose(model.mean(1, torch.full((2, 3), 3.0)), 0.5)


def test_a_new_type_beside_other_columns_and_in_a_stack():
    table = people(200).assign(vote=ternary_rows(200)[:, 0])
    model = DBN((6, 4), visible={"vote": Ternary}, hidden=Ternary, n_updates=20, random_state=0)
    assert model.fit(table).column_types_["vote"] == "ternary"
    assert set(model.sample(200, n_sweeps=5).vote) == {-1, 0, 1}
    assert model.impute(with_gaps(table[:30])).notna().all().all()
    with pytest.raises(ValueError, match="ternary units cannot be 2"):
        model.fit(table.assign(vote=2))
    with pytest.raises(ValueError, match="activation"):
        DBNClassifier((4,), hidden=Ternary).fit(X, np.arange(300) % 2)


class Sweeps:
    def step(self, machine, chains, n_sweeps):
        gibbs.step(machine, chains, n_sweeps, first_side=0)


class Frozen:
    def step(self, machine, chains, n_sweeps):
        pass


def test_a_users_sampler_moves_the_chains(tmp_path):
    built_in, own, frozen = (
        RBM(6, sampler=x, n_updates=50, random_state=0).fit(X)
        for x in ("gibbs", Sweeps(), Frozen())
    )
    np.testing.assert_allclose(own.weights_, built_in.weights_, atol=1e-3)
    assert frozen.score(X) < own.score(X) - 0.2
    own.partial_fit(X).save(tmp_path / "model")
    loaded = boltzkit.load(tmp_path / "model")
    with pytest.raises(ValueError, match=r"sampler.*Sweeps"):
        loaded.partial_fit(X)
    loaded.set_params(sampler=Sweeps()).partial_fit(X)


@pytest.mark.parametrize("name", MODELS)
def test_callbacks_see_the_history_and_change_nothing(name, tmp_path):
    (rows, y), seen = task(name), []

    def watch(progress):
        assert progress.model is not None
        seen.append({"stage": progress.stage, "update": progress.update, **progress.measures})

    model = MODELS[name]().set_params(callbacks=[watch]).fit(rows, y)
    pd.testing.assert_frame_equal(pd.DataFrame(seen), pd.DataFrame(model.history_))
    np.testing.assert_array_equal(outputs(model, rows), outputs(MODELS[name]().fit(rows, y), rows))
    model.save(tmp_path / "model")
    assert boltzkit.load(tmp_path / "model").callbacks is None

    stopped = MODELS[name]().set_params(callbacks=[lambda _: True]).fit(rows, y)
    assert stopped.history_["update"] == [50]
    assert np.isfinite(outputs(stopped, rows)).all()


def test_a_callback_can_score_the_model_and_stop_a_search():
    scores = []

    def watch(progress):
        scores.append(progress.model.score(X))
        return progress.update is None

    model = RBM(8, callbacks=[watch], random_state=0).fit(X)
    assert len(set(model.history_["stage"])) == 1
    assert model.score(X) == pytest.approx(scores[-1], abs=1e-4)
    model.partial_fit(X)
    assert len(scores) == len(model.history_["stage"])
    assert scores[-1] == pytest.approx(model.score(X), abs=1e-4)


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (RBM(5), people(100)),
        (RBM(5, hidden="relu"), X),
        (BoltzmannMachine(), people(100)[["city", "member"]]),
    ],
    ids=["table", "relu", "connected"],
)
def test_the_energy_module(model, table):
    model.set_params(n_updates=50, random_state=0).fit(table)
    module, features = model.to_torch().double(), torch.tensor(model.encode(table[:4])).double()
    np.testing.assert_allclose(module(features).detach(), model.free_energy(table[:4]), atol=1e-3)
    assert torch.autograd.gradcheck(module, features.requires_grad_())
    module(features).sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
    before = model.free_energy(table)
    module.weights.data.zero_()
    np.testing.assert_array_equal(model.free_energy(table), before)


def test_latent_units_have_no_energy_module():
    with pytest.raises(ValueError, match="hidden units"):
        DBM((3, 2), n_updates=1).fit(X).to_torch()
