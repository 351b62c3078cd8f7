"""The GPU beside rbms with TF32 on, a jitted JAX loop if JAX is installed, and the bare products.

`--set device="'cpu'"` tries them without a GPU.
"""

import importlib.util
import os

import numpy as np
import peers
import torch
from common import arguments, density_set, report, timed, trained_parameters

from boltzkit import RBM
from boltzkit.backends import random
from boltzkit.sampling import gibbs

_SWEEPS = 100


def _waiting(function, tf32=False):
    def run():
        torch.set_float32_matmul_precision("high" if tf32 else "highest")
        function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()

    return run


def _jax_sweeps(weights, a, b, rows):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    def sweep(visible, key):
        up, down = jax.random.split(key)
        hidden = jax.random.bernoulli(up, jax.nn.sigmoid(visible @ weights + b)).astype("float32")
        on = jax.random.bernoulli(down, jax.nn.sigmoid(hidden @ weights.T + a))
        return on.astype("float32"), None

    run = jax.jit(lambda x, key: jax.lax.scan(sweep, x, jax.random.split(key, _SWEEPS))[0])
    start, key = jax.numpy.asarray(rows), jax.random.key(0)
    return lambda: run(start, key).block_until_ready()


def _bare_products(weights, rows):
    """Padded to whole tiles, and replayed from a graph."""
    weights, rows = (
        torch.zeros([n + -n % 64 for n in x.shape], dtype=torch.float16, device="cuda")
        for x in (weights, rows)
    )
    rows @ weights @ weights.T
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(_SWEEPS):
            rows @ weights @ weights.T
    return lambda kept=(weights, rows): graph.replay()


def sweeps(options, X, _):
    """Every contender's states stay on the device. `gibbs()` adds their way there and back."""
    parameters, device = trained_parameters(options, X), options.parameters["device"]
    ours = RBM.from_parameters(*parameters, device=device)
    theirs = peers.rbms_model(*parameters, device=device)
    for n in (100, 1000, 16_384):
        rows = (X[:n] > 0.5).astype(np.float32)
        start, machine = torch.tensor(rows, device=device), ours._machine
        chains = gibbs.start_at(machine, start, random.streams(0, n, device=machine.device))
        mine = _waiting(lambda: gibbs.run(machine, chains, _SWEEPS))
        others = {"rbms": _waiting(lambda: peers.rbms_gibbs(theirs, start, _SWEEPS), tf32=True)}
        others["gibbs()"] = _waiting(lambda: ours.gibbs(rows, _SWEEPS))
        if importlib.util.find_spec("jax"):
            others["jax"] = _jax_sweeps(*parameters, rows)
        if device != "cpu":
            others["float16 products"] = _waiting(_bare_products(parameters[0], rows))
        for who, function in others.items():
            report(f"{_SWEEPS} sweeps of {n} chains", boltzkit=mine, **{who: function})


def updates(options, X, _):
    device = options.parameters["device"]
    n, data = 5000 if device != "cpu" else 20, torch.tensor(X, device=device)
    for optimizer in ("sgd", "auto"):
        budget = {"n_updates": n, "batch_size": 256, "n_sweeps": 10, "optimizer": optimizer}
        budget["sampler"] = "gibbs" if optimizer == "sgd" else "jumps"
        report(
            f"{n} updates by {optimizer}, batch 256, 10 sweeps",
            boltzkit=_waiting(lambda: RBM(500, **budget | options.parameters).fit(X)),
            rbms=_waiting(lambda: peers.rbms_fit(data, 500, n, 256, 10, 0.05), tf32=True),
        )


def likelihood(options, X, scored):
    torch.set_float32_matmul_precision("highest")
    RBM(500, **{"n_updates": 50} | options.parameters).fit(X)  # compiles the kernels
    for n in (8000, 30_000):
        model, seconds = timed(lambda: RBM(500, **{"n_updates": n} | options.parameters).fit(X))
        estimate, scoring = timed(lambda: model.log_likelihood(scored))
        print(f"{n} updates: {seconds:.1f} s; {estimate} in {scoring:.1f} s", flush=True)


CASES = {"sweeps": sweeps, "updates": updates, "likelihood": likelihood}

if __name__ == "__main__":
    options = arguments(__doc__, CASES)
    options.parameters.setdefault("device", "cuda")
    rows = density_set(options.data, "mnist", options.validation)
    for case in options.cases:
        CASES[case](options, *rows)
