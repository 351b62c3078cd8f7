"""The square Ising lattice against its exact solution, and the memory that a large one needs."""

import sys

import numpy as np
from common import cpu_timed, megabytes
from scipy import sparse
from scipy.special import logsumexp

from boltzkit import BoltzmannMachine

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def torus(side):
    step = sparse.eye_array(side, k=1) + sparse.eye_array(side, k=1 - side)
    return sparse.kronsum(step + step.T, step + step.T, "csr")


def exact_log_z(side, beta):
    """Kaufman's (1949) solution."""
    waves = np.cos(np.pi * np.arange(1, 2 * side) / side)
    gamma = np.arccosh(np.cosh(2 * beta) / np.tanh(2 * beta) - waves)
    halves = side * np.append(2 * beta + np.log(np.tanh(beta)), gamma).reshape(side, 2) / 2
    with_cosh = np.logaddexp(halves, -halves).sum(0)
    log_sum = logsumexp(with_cosh, b=1 + np.tanh(halves).prod(0))
    return log_sum - np.log(2) + side**2 / 2 * np.log(2 * np.sinh(2 * beta))


def exact(side, beta, step=1e-4):
    before, log_z, after = (exact_log_z(side, beta + k * step) for k in (-1, 0, 1))
    energy, variance = (before - after) / (2 * step), (before - 2 * log_z + after) / step**2
    return {
        "log_z": log_z,
        "energy": energy,
        "entropy": log_z + beta * energy,
        "specific_heat": beta**2 * variance,
    }


def million():
    model, built = cpu_timed(
        lambda: BoltzmannMachine.from_parameters(CRITICAL * torus(1000), visible="spin")
    )
    starts = np.ones((64, 10**6), np.int8)
    _, swept = cpu_timed(lambda: model.gibbs(starts, 100, random_state=0))
    print(f"A million spins: built in {built:.1f} s, 64 x 100 sweeps in {swept:.1f} s;", end=" ")
    print(f"peak {megabytes('VmHWM'):.0f} MB")


def critical(side=256):
    model = BoltzmannMachine.from_parameters(CRITICAL * torus(side), visible="spin")
    spins, seconds = cpu_timed(lambda: model.sample(200, random_state=0))
    energies = model.free_energy(spins) / CRITICAL / side**2
    print(
        f"200 critical samples of side {side}: {seconds:.1f} s; energy {energies.mean():.4f} +/- "
        f"{energies.std() / 200**0.5:.4f}, exact {exact(side, CRITICAL)['energy'] / side**2:.4f}"
    )


def thermodynamics(side=32):
    model = BoltzmannMachine.from_parameters(torus(side), visible="spin")
    temperatures = np.linspace(1.5, 3.5, 21)
    found, seconds = cpu_timed(lambda: model.thermodynamics(temperatures))
    print(f"21 temperatures of side {side}: {seconds:.1f} s; reliable: {found.reliable.all()}")
    for name in ("log_z", "energy", "entropy", "specific_heat"):
        truth = np.array([exact(side, 1 / x)[name] for x in temperatures])
        misses = (found[name] - truth).abs()
        print(
            f"  {name}: at most {(misses / found[f'{name}_error']).max():.1f} errors "
            f"and {(misses / abs(truth)).max():.2%} off"
        )


def log_z(side=128):
    model = BoltzmannMachine.from_parameters(CRITICAL * torus(side), visible="spin")
    found, seconds = cpu_timed(model.log_partition)
    print(
        f"log Z of side {side}: {seconds:.1f} s; {found}, exact {exact_log_z(side, CRITICAL):.3f}"
    )


if __name__ == "__main__":
    cases = {x.__name__: x for x in (million, critical, thermodynamics, log_z)}
    for name in sys.argv[1:] or cases:
        cases[name]()
