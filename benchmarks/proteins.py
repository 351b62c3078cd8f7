"""Contacts by each rule, and Potts speed beside rbms and adabmDCA."""

import numpy as np
import scipy.io
import torch
from common import arguments, report, timed

import boltzkit


def family(options):
    sequences = np.unique(boltzkit.read(options.data / "proteins" / "Kunitz_domain_MSA.fasta.gz"))
    letters = sequences.view("U1").reshape(len(sequences), -1)
    return sequences, np.unique(letters, return_inverse=True)[1].reshape(letters.shape)


def contacts(options):
    sequences, codes = family(options)
    known = scipy.io.loadmat(options.data / "proteins" / "contact_map14_extended.mat")["cm"] > 0
    i, j = np.triu_indices(codes.shape[1], 5)
    weights = boltzkit.sequence_weights(sequences)
    for rule in ("pseudo_likelihood", "pcd"):
        model = boltzkit.BoltzmannMachine(rule=rule, **options.parameters)
        _, seconds = timed(lambda: model.fit(sequences, sample_weight=weights))
        true = (known | known.T)[i, j][np.argsort(-model.coupling_scores()[i, j])]
        print(
            f"{rule}: true among the top 53 / 106 / 200:",
            *(f"{true[:n].mean():.3f}" for n in (53, 106, 200)),
            f"; {seconds:.0f} s",
            flush=True,
        )
    return model


def sweeps(options):
    from adabmDCA.numba_kernels.sampling import sample_categorical

    model, (sequences, codes) = contacts(options), family(options)
    shape = codes.shape[1], codes.max() + 1
    theirs = {
        "bias": torch.tensor(model.bias_).view(shape),
        "coupling_matrix": torch.tensor(model.couplings_).reshape(shape * 2),
    }
    report(
        "Potts Gibbs sweeps, 1000 chains, 100 sweeps",
        boltzkit=lambda: model.gibbs(sequences[:1000], 100),
        adabmDCA=lambda: sample_categorical("gibbs", torch.tensor(codes[:1000]), theirs, 100),
    )


def training(options):
    import peers

    sequences, codes = family(options)
    ours = boltzkit.RBM(
        100,
        optimizer="sgd",
        sampler="gibbs",
        n_updates=200,
        batch_size=256,
        n_sweeps=10,
        random_state=0,
    )
    report(
        "categorical RBM by SGD, 100 hidden, batch 256, 10 sweeps, 200 updates",
        boltzkit=lambda: ours.fit(sequences),
        rbms=lambda: peers.rbms_fit(codes, 100, 200, 256, 10, 0.05, codes.max() + 1),
    )


CASES = {
    "contacts": contacts,
    "sweeps": sweeps,
    "training": training,
}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    for case in options.cases:
        if case != "contacts" or "sweeps" not in options.cases:  # The sweeps include it.
            CASES[case](options)
