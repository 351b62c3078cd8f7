"""Whether default models are at equilibrium: plain sweeps should not move their samples."""

import numpy as np
from common import arguments, density_set, timed

import boltzkit
from boltzkit.fitted.diagnostics import paired_covariances

FAMILIES = {"RF00379": "RF00379.fasta.gz", "WW": "WW_domain_MSA.fasta.gz"}
N_SAMPLES, N_SWEEPS = 1000, 20_000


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
        samples, data = model.sample(N_SAMPLES), model.encode(X)
        owners = model._model.schema.place_of_feature
        before, after = (
            np.corrcoef(*paired_covariances(model.encode(rows), data, owners, weights))[0, 1]
            for rows in (samples, model.gibbs(samples, N_SWEEPS))
        )
        print(
            f"{name}: correlation {before:.4f}, then {after:.4f}; fit {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main()
