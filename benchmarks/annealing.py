"""Max-cut on the Gset graphs through the dimod interface, beside dwave-samplers and OpenJij."""

import dimod
import numpy as np
import openjij
from common import arguments, cpu_timed
from dwave.samplers import SimulatedAnnealingSampler

from boltzkit.dimod import Sampler

SAMPLERS = {
    "boltzkit": Sampler(),
    "dwave-samplers": SimulatedAnnealingSampler(),
    "OpenJij": openjij.SASampler(),
}


def main():
    options = arguments(__doc__, ["G1", "G14", "G22", "G55", "G70"])
    for name in options.cases:
        path = options.data / "graphs" / f"{name}.txt.gz"
        size, (i, j, weights) = int(np.loadtxt(path, max_rows=1)[0]), np.loadtxt(path, skiprows=1).T
        edges = i.astype(int) - 1, j.astype(int) - 1, weights
        problem = dimod.BQM.from_numpy_vectors(np.zeros(size), edges, 0, "SPIN")
        for n_runs in (64, 1):
            figures = []
            for who, sampler in SAMPLERS.items():
                sampler.sample(problem, num_reads=min(n_runs, 3), num_sweeps=2)
                # With a seed, OpenJij gives the same run each time.
                seed = {} if who == "OpenJij" else {"seed": 0}
                found, seconds = cpu_timed(
                    lambda: sampler.sample(problem, num_reads=n_runs, num_sweeps=1000, **seed)
                )
                cut = (weights.sum() - found.record.energy.mean()) / 2
                figures.append(f"{who} {1000 * seconds:.1f} ms, mean cut {cut:.1f}")
            print(f"{name}, {n_runs} runs:", "; ".join(figures), flush=True)


if __name__ == "__main__":
    main()
