"""The annealer, conversions, and training that a dimod sampler drives."""

import unittest

import numpy as np
import pandas as pd
import pytest
from examples import graph
from oracle import FALSE_ALARM, Law

import boltzkit

dimod = pytest.importorskip("dimod")
pytest.importorskip("dimod.testing")

from boltzkit.dimod import Chained, Sampler, from_bqm, to_bqm  # noqa: E402


@dimod.testing.load_sampler_bqm_tests(Sampler)
class TestDimodsOwnChecks(unittest.TestCase):
    def test_api(self):
        dimod.testing.assert_sampler_api(Sampler())


def problem(scale, size=7, vartype="SPIN"):
    """Whole couplings times the scale, which decides the type that they are summed in."""
    rng = np.random.default_rng(0)
    couplings = np.triu(rng.integers(-2, 3, (size, size)), 1) * scale
    if scale > 1:
        couplings[0, 1] = 1
    return dimod.BQM(scale * rng.normal(size=size), couplings, 0.5, vartype)


@pytest.mark.parametrize("scale", [1, 100, 100 * np.pi])
def test_a_constant_temperature_gives_the_boltzmann_law(scale):
    bqm, beta = problem(scale), 0.3 / scale
    model = from_bqm(bqm)
    law = Law(["spin"] * 7, beta * model.couplings_.toarray(), beta * model.bias_)
    found = Sampler().sample(bqm, num_reads=20_000, beta_schedule=[beta] * 60, seed=0)
    assert law.p_value(found.record.sample) > FALSE_ALARM


def test_single_runs_follow_that_law_too():
    bqm = problem(1, size=4)
    model = from_bqm(bqm)
    law = Law(["spin"] * 4, 0.3 * model.couplings_.toarray(), 0.3 * model.bias_)
    runs = (
        Sampler().sample(bqm, num_reads=2, beta_schedule=[0.3] * 30, seed=x) for x in range(500)
    )
    assert law.p_value(np.vstack([x.record.sample for x in runs])) > FALSE_ALARM


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_annealing_finds_the_ground_state_and_repeats(vartype):
    bqm = problem(1, 14, vartype).relabel_variables({0: "a", 3: (1, 2)})
    found, again = (Sampler().sample(bqm, num_reads=70, seed=1) for _ in range(2))
    assert found.first.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy)
    assert len(found) == 70 and np.array_equal(found.record.sample, again.record.sample)
    kept = Sampler().sample(bqm, initial_states=found, num_sweeps=0)
    assert np.array_equal(kept.record.energy, found.record.energy)


@pytest.mark.parametrize(
    "keywords",
    [
        {"num_reads": 0},
        {"num_sweeps": 1.5},
        {"seed": -1},
        {"beta_range": (0, 1)},
        {"beta_schedule": [-1]},
    ],
)
def test_bad_keywords_are_named(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        Sampler().sample(problem(1), **keywords)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("labels", [[3, 1, 2, 0], list("dcba"), [(0, 0), (0, 1), (1, 0), (1, 1)]])
def test_models_convert_both_ways(vartype, labels, tmp_path):
    bqm = problem(1, 4, vartype).relabel_variables(dict(enumerate(labels)), inplace=False)
    from_bqm(bqm).save(tmp_path / "model")
    model = boltzkit.load(tmp_path / "model")
    low = min(bqm.vartype.value)
    rows = model.sample(20, given={labels[0]: low}, temperature=5, random_state=0)
    frame = pd.DataFrame(rows)
    assert (frame[labels[0]] == low).all()
    energies = bqm.energies((frame.to_numpy(), list(frame.columns))) - bqm.offset
    np.testing.assert_allclose(model.free_energy(rows), energies, atol=1e-5)
    bqm.offset = 0
    dimod.testing.assert_bqm_almost_equal(to_bqm(model), bqm, places=5)


def test_an_rbm_of_bits_and_spins_keeps_its_energy():
    weights = np.arange(6).reshape(3, 2) / 4
    model = boltzkit.RBM.from_parameters(weights, [1, 2, 3], [-1, 0.5], hidden="spin")
    law = Law.of_layers(["binary"] * 3 + ["spin"] * 2, weights, [1, 2, 3, -1, 0.5])
    energies = model.to_bqm().energies((np.where(law.states > 0, 1, -1), range(5)))
    np.testing.assert_allclose(energies, -law.log_weights, atol=1e-5)


@pytest.mark.parametrize("sampler", [dimod.ExactSolver(), Chained(Sampler(), beta=2.0)])
def test_a_dimod_sampler_drives_training(sampler, tmp_path):
    law = Law.of(graph(0, 5, scale=0.4))
    model = boltzkit.BoltzmannMachine(sampler=sampler, n_updates=150, random_state=0)
    model.fit(law.draw(20_000)).save(tmp_path / "model")
    np.testing.assert_allclose(model.couplings_, law.couplings, atol=0.08)
