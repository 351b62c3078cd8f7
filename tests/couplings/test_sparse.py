"""Sweeps, cluster moves and gradients on a sparse graph."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from examples import doubled, graph, mixture
from oracle import FALSE_ALARM, Law

from boltzkit.backends import random
from boltzkit.couplings import Sparse, Symmetric
from boltzkit.learning.rules.contrastive import Exact
from boltzkit.learning.rules.pseudo_likelihood import PseudoLikelihood
from boltzkit.learning.steps.ascent import Ascent
from boltzkit.learning.steps.edges import EdgeAscent
from boltzkit.recipes import defaults
from boltzkit.sampling import gibbs
from boltzkit.sampling.clusters import Clusters, satisfying_state

N = 40_000


def chains_at(states):
    return gibbs.Chains(torch.tensor(states, dtype=torch.float32), random.streams(0, len(states)))


def test_a_sweep_has_the_exact_transition_law():
    machine = graph()
    law = Law.of(machine)
    start = np.eye(len(law.p))[5]
    chains = chains_at(law.draw(N, start))
    gibbs.step(machine, chains)
    assert law.p_value(chains.states, law.after_sweep(start, machine.coupling.graph.order)) > (
        FALSE_ALARM
    )


@pytest.mark.parametrize(("n_chains", "n_spins"), [(1, 1), (15, 62), (33, 200)])
@pytest.mark.parametrize("is_heated", [False, True])
def test_the_kernel_matches_the_plain_path(n_chains, n_spins, is_heated):
    machine = graph(3, n_spins)
    base, betas = mixture(machine, 6), torch.linspace(0.2, 0.9, 4, dtype=torch.float64)
    fast = gibbs.init(machine, torch.empty(n_chains, 0), random.streams(0, n_chains))
    fast.free = fast.uniform(machine.units.size) < 0.8
    plain = gibbs.Chains(fast.states.double(), fast.counters.clone(), fast.free)
    got = gibbs.step(machine, fast, 3, path=(base, betas) if is_heated else None)
    wanted = gibbs.step(
        machine.double, plain, 3, path=(doubled(base), betas) if is_heated else None
    )
    assert torch.equal(fast.states.double(), plain.states)
    assert torch.equal(fast.counters, plain.counters)
    np.testing.assert_allclose(got.field, wanted.field, atol=1e-5)
    np.testing.assert_allclose(got.log_weights, wanted.log_weights, atol=1e-4)


def test_cluster_moves_alone_reach_the_law_and_keep_it():
    machine = graph()
    law, clusters = Law.of(machine), Clusters(machine)
    for start, n_moves in ((law.p, 1), (np.eye(len(law.p))[0], 40)):
        chains = chains_at(law.draw(N // 2, start))
        for _ in range(n_moves):
            clusters.flip(chains)
        assert law.p_value(chains.states) > FALSE_ALARM


def test_frustration_is_found():
    triangle = np.array([[0, 0, 1], [1, 2, 2]])
    assert satisfying_state(Sparse(torch.tensor([1.0, 1, -1]), triangle, 3)) is None
    is_up = satisfying_state(Sparse(torch.tensor([1.0, -1, -1]), triangle, 3))
    assert is_up[0] == is_up[1] != is_up[2]


@pytest.mark.parametrize("rule", [Exact, PseudoLikelihood])
@pytest.mark.parametrize("fit_bias", [True, False])
def test_updates_are_those_of_the_masked_matrix(rule, fit_bias):
    sparse = graph()
    start, weights = sparse.bias.clone(), torch.from_numpy(sparse.coupling.matrix().toarray())
    dense = replace(sparse.copy(), coupling=Symmetric(weights, weights != 0))
    data = torch.from_numpy(Law.of(graph(seed=3)).draw(50)).float()
    chosen = {"optimizer": "rmsprop", "l1": 0.01, "l2": 0.1, "fit_bias": fit_bias}
    settings = defaults.settings(dense, 50, chosen)
    for machine, steps in ((sparse, EdgeAscent), (dense, Ascent)):
        ascent = steps(machine, settings, 0)
        for number in range(3):
            ascent.apply(number, rule(machine).direction(data, None), 0.1)
    np.testing.assert_allclose(sparse.coupling.matrix().toarray(), dense.weights, atol=1e-4)
    np.testing.assert_allclose(sparse.bias, dense.bias, atol=1e-4)
    assert torch.equal(sparse.bias, start) != fit_bias
