"""What sweeping by rounded weights does to the law of an MNIST model.

The change of log Z comes from reweighting samples, which is far less noisy than two estimates.
"""

import numpy as np
from common import arguments, density_set, trained_parameters
from scipy.special import logsumexp, softmax

from boltzkit import RBM
from boltzkit.backends.cpu.rounding import rounded

CASES = {
    "int16": lambda weights: rounded(weights, lows=(0, 0)).matrix(),
    "float16": lambda weights: weights.astype(np.float16),
}


def main():
    options = arguments(__doc__, CASES)
    train, scored = density_set(options.data, "mnist", options.validation)
    weights, *biases = trained_parameters(options, train)
    true = RBM.from_parameters(weights, *biases)
    samples = true.gibbs(scored, 2000, random_state=0)
    for case in options.cases:
        rough = RBM.from_parameters(CASES[case](weights), *biases)
        on_data, on_samples = (
            true.free_energy(x) - rough.free_energy(x) for x in (scored, samples)
        )
        log_ratio = logsumexp(-on_samples) - np.log(len(samples))  # of the true Z to the other
        error = on_samples.std() / len(samples) ** 0.5
        moved = np.abs((softmax(-on_samples) - 1 / len(samples)) @ samples).max()
        print(
            f"{case}: shift {on_data.mean() + log_ratio:.5f} +/- {error:.5f} nats, divergence "
            f"{on_samples.mean() + log_ratio:.5f} nats, a pixel's mean moves by up to {moved:.4f}"
        )


if __name__ == "__main__":
    main()
