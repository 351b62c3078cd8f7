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
        hot = batch if n_states == 1 else one_hot(batch, n_states).flatten(1).float()
        field = torch.addmm(bias, hot, (couplings + couplings.T) * mask)
        if n_states == 1:
            return softplus(field * (1 - 2 * batch)).mean()
        return cross_entropy(field.view(-1, n_states), batch.flatten())

    baselines.descend([couplings, bias], loss, baselines.batches(codes, batch_size, n_updates))


def _shared(data, label, rows, codes, n_states, ours, fits, sweeps):
    """`fits` and `sweeps` give the peers' functions, for a number of updates or of sweeps."""

    def fit(**choices):
        sgd = {
            "optimizer": "sgd",
            "sampler": "gibbs",
            "batch_size": data.batch_size,
            "random_state": 0,
        }
        return boltzkit.BoltzmannMachine(**sgd, **choices).fit(rows())

    if data.n_rows is None:
        yield f"{label}.fit, 5 sweeps", lambda: fit(n_updates=40, n_sweeps=5), fits(40)
        yield (
            f"{label}.fit, pseudo_likelihood",
            lambda: fit(rule="pseudo_likelihood", n_updates=100),
            {"torch": lambda: _fit_pseudo_likelihood(codes(), n_states, 100, data.batch_size)},
        )
    yield f"{label}.gibbs", lambda: ours().gibbs(rows()[: data.n_few], 20), sweeps(20)
    yield f"{label}.sample", lambda: ours().sample(data.n_few, n_sweeps=40), sweeps(40)


def spin_jobs(data):
    """adabmDCA takes bits as Potts units of two states, and is slower on them than PyTorch."""
    if data.name == "wide":  # past the limit on weights
        return

    @cache
    def ours():
        model = boltzkit.BoltzmannMachine(n_updates=200, random_state=0)
        return peers.normalised(model.fit(data.training))

    plain = cache(lambda: baselines.tensors(ours().couplings_, ours().bias_))

    def field():
        return torch.addmm(plain()[1], data.dense, plain()[0])

    def fits(n_updates):
        return {"torch": lambda: baselines.fit_ising(data.dense, n_updates, data.batch_size, 5)}

    def sweep(states):
        return baselines.ising_sweep(*plain(), states)

    def sweeps(n_sweeps):
        return {"torch": lambda: baselines.repeated(sweep, torch.tensor(data.few), n_sweeps)}

    codes = cache(lambda: data.dense)
    yield from _shared(data, "BoltzmannMachine", lambda: data.X, codes, 1, ours, fits, sweeps)
    energy = {"torch": lambda: ((field() + plain()[1]) * data.dense).sum(1) / 2}
    yield "BoltzmannMachine.free_energy", lambda: ours().free_energy(data.X), energy
    yield "BoltzmannMachine.score_samples", lambda: ours().score_samples(data.X), energy
    yield (
        "BoltzmannMachine.pseudo_log_likelihood",
        lambda: ours().pseudo_log_likelihood(data.X),
        {"torch": lambda: softplus(field() * (1 - 2 * data.dense)).sum(1)},
    )
    yield (
        "BoltzmannMachine.impute",
        lambda: ours().impute(data.gappy),
        {"torch": lambda: baselines.impute(data.gappy, sweep)},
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

    def fits(n_updates):
        return {"adabmDCA": lambda: _fit_potts(data.dense, 21, n_updates, data.batch_size, 5)}

    def sweeps(n):
        return {
            "adabmDCA": lambda: sample_categorical("gibbs", data.dense[: data.n_few], theirs(), n)
        }

    yield from _shared(data, "Potts", rows, lambda: data.dense, 21, ours, fits, sweeps)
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
    restricted = partial(
        boltzkit.RBM, data.n_hidden, optimizer="sgd", sampler="gibbs", batch_size=data.batch_size
    )
    yield (
        "Potts RBM.fit, 10 sweeps",
        lambda: restricted(n_updates=50).fit(rows()),
        {"rbms": lambda: peers.rbms_fit(data.X, data.n_hidden, 50, data.batch_size, 10, 0.05, 21)},
    )
