"""Whether default models are at equilibrium: plain sweeps should not move their samples."""

import numpy as np
from common import arguments, density_set, timed

import boltzkit
from boltzkit.fitted.diagnostics import paired_covariances

FAMILIES = {"RF00379": "RF00379.fasta.gz", "WW": "WW_domain_MSA.fasta.gz"}
N_SAMPLES, N_SWEEPS = 1000, 20_000
N_READINGS, SWEEPS_APART = 5, 1000  # One reading is about as noisy as the drift that matters.


def drift(model, X, weights):
    data, owners = model.encode(X), model._model.schema.place_of_feature

    def summary(readings):
        pairs = (paired_covariances(model.encode(x), data, owners, weights) for x in readings)
        values = [np.corrcoef(*pair)[0, 1] for pair in pairs]
        return f"{np.mean(values):.4f} +/- {np.std(values, ddof=1) / N_READINGS**0.5:.4f}"

    fresh = [model.sample(N_SAMPLES) for _ in range(N_READINGS)]
    swept = [model.gibbs(fresh[0], N_SWEEPS)]
    while len(swept) < N_READINGS:
        swept.append(model.gibbs(swept[-1], SWEEPS_APART))
    return f"correlation {summary(fresh)}, then {summary(swept)}"


def main():
    options = arguments(__doc__, ["genomes", *FAMILIES])
    for name in options.cases:
        if name == "genomes":
            X, weights = density_set(options.data, name)[0], None
        else:
            X = boltzkit.read(options.data / "proteins" / FAMILIES[name])
            weights = boltzkit.sequence_weights(X)
        model = boltzkit.RBM(**options.parameters)
        _, seconds = timed(lambda: model.fit(X, sample_weight=weights))
        print(f"{name}: {drift(model, X, weights)}; fit {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
