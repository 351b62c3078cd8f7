"""This version beside an earlier one, in turns. `--against` names that one's `src` folder."""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import arguments, density_set, timed

import boltzkit


def _worker(source):
    """A process that takes boltzkit from this folder, since it inherits the search path."""
    sys.path.insert(0, str(source))
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    imported = worker.submit(_warm_up).result()
    sys.path.pop(0)
    if not imported.is_relative_to(source):
        sys.exit(f"{source} holds no boltzkit: {imported} was imported instead.")
    return worker


def _warm_up():
    X = density_set(None, "digits")[0]
    model = boltzkit.RBM(128, n_updates=450, n_sweeps=2, batch_size=32).fit(X)
    model.log_partition(), model.sample(10)
    return Path(boltzkit.__file__)


def _fit(options, name):
    train, test = density_set(options.data, name, options.validation)
    model, seconds = timed(lambda: boltzkit.RBM(**options.parameters).fit(train))
    return seconds, model.log_likelihood(test)


def fits(options, workers):
    totals = dict.fromkeys(workers, 0.0)
    for name in ("digits", "nltcs", "dna", "baudio", "book"):
        for who, worker in workers.items():
            seconds, estimate = worker.submit(_fit, options, name).result()
            totals[who] += seconds
            print(f"{name}, {who}: {seconds:.1f} s, {estimate}", flush=True)
    print("all fits:", ", ".join(f"{who} {seconds:.1f} s" for who, seconds in totals.items()))


def _save_mnist(options, path):
    parameters = {"n_hidden": 500, "n_updates": 6000} | options.parameters
    boltzkit.RBM(**parameters).fit(density_set(options.data, "mnist")[0]).save(path)


def _use(path):
    """Each call gets the model afresh, so that neither gains from the other's work."""
    log_z, annealing = timed(boltzkit.load(path).log_partition)
    model = boltzkit.load(path)
    sampling = timed(lambda: model.sample(1000, random_state=0))[1]
    return f"sample {sampling:.1f} s; log_partition {annealing:.1f} s, {log_z}"


def mnist(options, workers):
    """The earlier version fits the model, so that both can open it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mnist.safetensors")
        workers["earlier"].submit(_save_mnist, options, path).result()
        for who, worker in workers.items():
            print(f"MNIST, {who}: {worker.submit(_use, path).result()}", flush=True)


CASES = {"fits": fits, "mnist": mnist}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    if options.against is None:
        sys.exit("Give the earlier version's src folder as --against.")
    own = Path(boltzkit.__file__).parents[1]
    with _worker(options.against.resolve()) as earlier, _worker(own) as present:
        for case in options.cases:
            CASES[case](options, {"earlier": earlier, "present": present})
