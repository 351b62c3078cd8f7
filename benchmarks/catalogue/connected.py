"""The fully connected machine, and the RBM of sequences."""

from functools import cache, partial

import numpy as np
import peers
import torch
from adabmDCA.dca import get_contact_map
from adabmDCA.fasta import compute_weights
from adabmDCA.numba_kernels.sampling import sample_categorical
from adabmDCA.statmech import compute_energy
from adabmDCA.stats import get_freq_single_point, get_freq_two_points
from adabmDCA.training import update_params
from torch.nn.functional import cross_entropy, one_hot, softplus

import boltzkit

from . import baselines

_LETTERS = "-ACDEFGHIKLMNPQRSTVWY"


def _fit_potts(codes, n_states, n_updates, n_chains, n_sweeps):
    """The update of adabmDCA's training loop, without its log and its convergence test."""

    def moments(states):
        hot = one_hot(states.long(), n_states).float()
        return get_freq_single_point(hot), get_freq_two_points(hot)

    (fi, fij), chains = moments(codes), codes[:n_chains]
    mask = (1 - torch.eye(codes.shape[1]))[:, None, :, None].expand_as(fij)
    model = {"bias": (fi + 1e-4).log(), "coupling_matrix": torch.zeros_like(fij)}
    for _ in range(n_updates):
        chains = sample_categorical("gibbs", chains, model, n_sweeps)
        model = update_params(fi, fij, *moments(chains), model, mask, 0.01)


def _fit_pseudo_likelihood(codes, n_states, n_updates, batch_size):
    width = codes.shape[1] * n_states
    couplings, bias = torch.zeros(width, width), torch.zeros(width)
    mask = torch.block_diag(*[torch.ones(n_states, n_states)] * codes.shape[1]) == 0

    def loss(batch):
        hot = one_hot(batch, n_states).flatten(1).float()
        field = torch.addmm(bias, hot, (couplings + couplings.T) * mask)
        return cross_entropy(field.view(-1, n_states), batch.flatten())

    baselines.descend([couplings, bias], loss, baselines.batches(codes, batch_size, n_updates))


def _shared(data, label, rows, codes, n_states, ours, theirs):
    """`rows` are in our form and `codes` in adabmDCA's."""
    sgd = {"optimizer": "sgd", "batch_size": data.batch_size, "random_state": 0}
    if data.n_rows is None:
        yield (
            f"{label}.fit, 10 sweeps",
            lambda: boltzkit.BoltzmannMachine(n_updates=50, **sgd).fit(rows()),
            {"adabmDCA": lambda: _fit_potts(codes(), n_states, 50, data.batch_size, 10)},
        )
        yield (
            f"{label}.fit, pseudo_likelihood",
            lambda: boltzkit.BoltzmannMachine(rule="pseudo_likelihood", n_updates=100, **sgd).fit(
                rows()
            ),
            {"torch": lambda: _fit_pseudo_likelihood(codes(), n_states, 100, data.batch_size)},
        )

    def chains(n_sweeps):
        return {
            "adabmDCA": lambda: sample_categorical(
                "gibbs", codes()[: data.n_few], theirs(), n_sweeps
            )
        }

    yield f"{label}.gibbs", lambda: ours().gibbs(rows()[: data.n_few], 50), chains(50)
    yield f"{label}.sample", lambda: ours().sample(data.n_few, n_sweeps=100), chains(100)


def spin_jobs(data):
    if data.name == "wide":  # past the limit on weights
        return

    @cache
    def ours():
        return boltzkit.BoltzmannMachine(n_updates=200, random_state=0).fit(data.training)

    plain = cache(lambda: baselines.tensors(ours().couplings_, ours().bias_))

    @cache
    def theirs():
        couplings, bias = plain()
        potts = couplings.new_zeros(len(bias), 2, len(bias), 2)
        potts[:, 1, :, 1] = couplings
        return {"bias": torch.stack([0 * bias, bias], 1), "coupling_matrix": potts}

    def field():
        return torch.addmm(plain()[1], data.dense, plain()[0])

    codes = cache(lambda: data.dense.long())
    yield from _shared(data, "BoltzmannMachine", lambda: data.X, codes, 2, ours, theirs)
    energy = {"torch": lambda: ((field() + plain()[1]) * data.dense).sum(1) / 2}
    yield "BoltzmannMachine.free_energy", lambda: ours().free_energy(data.X), energy
    yield "BoltzmannMachine.score_samples", lambda: ours().score_samples(data.X), energy
    yield (
        "BoltzmannMachine.pseudo_log_likelihood",
        lambda: ours().pseudo_log_likelihood(data.X),
        {"torch": lambda: softplus(field() * (1 - 2 * data.dense)).sum(1)},
    )
    copies = cache(lambda: codes()[: data.n_few].repeat(baselines.N_CHAINS, 1))
    yield (
        "BoltzmannMachine.impute",
        lambda: ours().impute(data.gappy),
        # It has no clamps: it gets as many single-site draws.
        {"adabmDCA": lambda: sample_categorical("gibbs", copies(), theirs(), round(0.3 * 88))},
    )


def potts_jobs(data):
    def as_text(codes):
        return np.array(list(_LETTERS))[codes].view(f"U{codes.shape[1]}")[:, 0]

    rows = cache(lambda: as_text(data.X))

    @cache
    def ours():
        model = boltzkit.BoltzmannMachine(rule="pseudo_likelihood", n_updates=100, random_state=0)
        return model.fit(as_text(data.training))

    @cache
    def theirs():
        couplings, bias = baselines.tensors(ours().couplings_, ours().bias_)
        bias = bias.view(-1, len(_LETTERS))
        return {"bias": bias, "coupling_matrix": couplings.reshape(*bias.shape * 2)}

    def energies(codes):
        return compute_energy(one_hot(codes, len(_LETTERS)).float(), theirs())

    def mutants():
        n_sites, n_states = theirs()["bias"].shape
        codes, changes = data.dense[:1].repeat(n_sites * n_states, 1), torch.arange(n_sites * 21)
        codes[changes, changes // n_states] = changes % n_states
        return energies(codes)

    yield from _shared(data, "Potts", rows, lambda: data.dense, len(_LETTERS), ours, theirs)
    yield (
        "Potts.free_energy",
        lambda: ours().free_energy(rows()),
        {"adabmDCA": lambda: energies(data.dense)},
    )
    if data.n_rows is not None:
        yield "Potts.mutation_scores", lambda: ours().mutation_scores(rows()), {"adabmDCA": mutants}
        return
    yield (
        "Potts.coupling_scores",
        lambda: ours().coupling_scores(),
        {"adabmDCA": lambda: get_contact_map(theirs(), _LETTERS)},
    )
    yield (
        "sequence_weights",
        lambda: boltzkit.sequence_weights(rows()[:10_000]),
        {"adabmDCA": lambda: compute_weights(data.dense[:10_000])},
    )
    restricted = partial(boltzkit.RBM, data.n_hidden, optimizer="sgd", batch_size=data.batch_size)
    yield (
        "Potts RBM.fit, 10 sweeps",
        lambda: restricted(n_updates=50).fit(rows()),
        {"rbms": lambda: peers.rbms_fit(data.X, data.n_hidden, 50, data.batch_size, 10, 0.05, 21)},
    )
