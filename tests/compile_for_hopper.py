"""Compile what the library launches for an H100, with no GPU. Prints a line for each kernel.

With `count`, it compiles nothing, and prints how many new variants each of some tables needs.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from examples import machine, mixture
from simulated_gpu import simulation
from triton.backends.compiler import GPUTarget

from boltzkit.backends import random
from boltzkit.fitted.model import moved
from boltzkit.sampling import gibbs
from boltzkit.units import Binary, Categorical, Spin

RUNS = [  # shape, chains, whether clamped and annealed
    ([[Binary(784)], [Binary(500)]], 4096, False),
    ([[Categorical(53, 21)], [Spin(100)]], 512, True),
    ([[Spin(40), Categorical(8, 3), Categorical(1, 200)]], 16, True),
]
TABLES = [  # the categories of each column, and the hidden units
    ([3, 5, 9], 64),
    ([3, 4, 5, 6, 7, 9, 12, 14, 16], 64),
    ([4] * 40 + [8, 11], 300),
]


def sweep(device, shape, n, is_annealed):
    model = machine(shape)
    states, betas = torch.zeros(n, model.units.size), torch.ones(2, 1).double()
    chains = [states, random.streams(0, n), states > 0 if is_annealed else None]
    model, chains, path = moved([model, chains, [mixture(model), betas]], device, {})
    gibbs.step(model, gibbs.Chains(*chains), path=path if is_annealed else None)


def compile_all():
    compiled = []
    with simulation(compiled) as device:
        random.uniform(random.streams(0, 3, device=device), 5)
        for run in RUNS:
            sweep(device, *run)
    for kernel in dict.fromkeys(compiled):
        assert kernel.asm["cubin"]
        assert ".target sm_90" in kernel.asm["ptx"]
        print(kernel.name, kernel.metadata.shared, "mma" in kernel.asm["ptx"])


def count_variants():
    variants = set()

    def note(key, fn, **_):
        variants.add((fn.name, str(key)))
        return True  # Triton then skips the compilation.

    triton.knobs.runtime.jit_cache_hook = note
    with simulation([]) as device:
        for categories, n_hidden in TABLES:
            before, columns = len(variants), [Categorical(1, n) for n in categories]
            for is_annealed in (False, True):
                sweep(device, [columns, [Binary(n_hidden)]], 64, is_annealed)
                sweep(device, [columns], 64, is_annealed)
            print(len(variants) - before)


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)
count_variants() if "count" in sys.argv else compile_all()
