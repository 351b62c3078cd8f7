"""The Triton kernels against the plain PyTorch path and the exact law."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from examples import SHAPES, doubled, machine, mixture, normal
from oracle import FALSE_ALARM, Law

from boltzkit.backends import graphs, random
from boltzkit.fitted.model import moved
from boltzkit.sampling import gibbs
from boltzkit.sampling.annealing import anneal
from boltzkit.units import Binary, Categorical, Gaussian, Spin

AWKWARD = [
    [[Binary(1)], [Binary(1)]],
    [[Binary(60), Binary(7)], [Spin(33)]],
    [[Spin(3), Categorical(2, 1), Categorical(3, 21), Categorical(1, 70)], [Binary(5)]],
    [[Spin(70)]],
    [[Binary(3), Categorical(9, 3), Categorical(2, 21)]],
]


def start(model, n):
    return gibbs.init(model, model.bias.new_empty(n, 0), random.streams(7, n, device=model.device))


@pytest.fixture
def large_tiles(monkeypatch):
    """The interpreter takes as long for a tile of any size."""
    if not torch.cuda.is_available():
        monkeypatch.setattr("boltzkit.backends.cuda.sweeps._tile", lambda *_: (2048, 32, 1))
        monkeypatch.setattr("boltzkit.backends.cuda.sweeps._FEWEST_ROWS", 2048)
        grid = pytest.importorskip("boltzkit.backends.cuda.grid")
        monkeypatch.setattr(grid, "ROWS", type(grid.ROWS)(2048))


def test_uniform_numbers_are_those_of_the_cpu(device):
    here, there = (random.streams(5, 19, 3, where) for where in (None, device))
    for width in (1, 70):
        assert torch.equal(random.uniform(there, width).cpu(), random.uniform(here, width))


def compare_with_the_reference(
    model, device, n, clamped, rungs, n_sweeps=2, field_error=0.0, n_components=17
):
    plain, side = start(model, n), int(not clamped and not model.is_lateral)
    plain.free = normal(4, *plain.states.shape) < 1 if clamped else None
    fast = gibbs.Chains(*moved([plain.states, plain.counters, plain.free], device, {}))
    path = None
    if rungs:
        betas = torch.linspace(0, 1, (n_sweeps + 1) * rungs).double().view(-1, rungs)
        path = [mixture(model, n_components), betas]
    got = gibbs.step(
        moved(model, device, {}), fast, n_sweeps, first_side=side, path=moved(path, device, {})
    )
    plain.states, path = plain.states.double(), path and (doubled(path[0]), path[1])
    wanted = gibbs.plain_step(model.double, plain, n_sweeps, side, path, gibbs.OVERSHOOT)
    # Rounding can tip a draw that lies on its threshold, and that chain then goes its own way.
    same = torch.isclose(fast.states.cpu().double(), plain.states, 1e-6, 1e-3).all(1)
    assert (~same).sum() <= n // 15
    assert torch.equal(fast.counters.cpu(), plain.counters)
    np.testing.assert_allclose(got.field.cpu()[same], wanted.field[same], 1e-6, 2e-5 + field_error)
    np.testing.assert_allclose(got.log_weights.cpu()[same], wanted.log_weights[same], atol=1e-4)


@pytest.mark.parametrize("shape", AWKWARD)
@pytest.mark.parametrize(("n", "clamped", "rungs"), [(1, False, 0), (18, True, 3), (15, False, 1)])
def test_sweeps_match_the_reference(device, shape, n, clamped, rungs):
    rounding = 0 if rungs else 2e-3  # Only annealing must be as good as float32.
    compare_with_the_reference(machine(shape, 0.3), device, n, clamped, rungs, field_error=rounding)


@pytest.mark.parametrize("shape", ["mixed", "lateral"])
@pytest.mark.parametrize("n_components", [65, 300])
def test_annealing_from_many_components(device, shape, n_components):
    compare_with_the_reference(machine(shape, 0.3), device, 15, False, 1, n_components=n_components)


def test_long_runs_replay_from_a_graph(device, monkeypatch):
    monkeypatch.setattr("boltzkit.backends.cuda.sweeps._SWEEPS_A_GRAPH", 2)
    captures, capture = [], graphs.Graphs._capture
    monkeypatch.setattr(graphs.Graphs, "_capture", lambda *x: captures.append(1) or capture(*x))
    compare_with_the_reference(machine("binary"), device, 6, True, 2, n_sweeps=9)
    assert captures == [1]


@pytest.mark.parametrize("scale", [100, 1e6])
def test_steep_weights_are_neither_rounded_nor_overflow(device, scale):
    compare_with_the_reference(
        machine("binary", scale), device, 8, False, 0, field_error=scale / 1e6
    )


def test_real_units_stay_in_float32(device):
    model = machine([[Gaussian(3)], [Binary(2)]], 1e-6)
    model.bias[:3] = 1e6
    compare_with_the_reference(model, device, 8, False, 0)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_sweep_follows_the_transition_matrix(device, shape, large_tiles):
    model, n = machine(shape), 8192
    law = Law.of(model)
    states = torch.tensor(law.states[[5] * n], dtype=torch.float32).to(device)
    gibbs.step(moved(model, device, {}), gibbs.Chains(states, random.streams(3, n, device=device)))
    order = np.roll(np.arange(model.units.size), -model.layers[0].size)
    assert law.p_value(states.cpu(), law.after_sweep(np.eye(len(law.p))[5], order)) > FALSE_ALARM
    assert law.p_value(states.cpu()) < FALSE_ALARM


@pytest.mark.parametrize("shape", SHAPES)
def test_annealing_weights_average_to_z(device, shape, large_tiles):
    model, n = machine(shape, 0.5), 2048
    there, base = moved([model, mixture(model)], device, {})
    counters = random.streams(3, n, device=device)
    chains = gibbs.Chains(base.draw(base.log_shares.expand(n, -1), counters), counters)
    log_weights = anneal(there, base, chains, 6).cpu()
    assert log_weights.dtype == torch.float64
    ratios = (log_weights - Law.of(model).log_z).exp()
    assert abs(ratios.mean() - 1) < 4.5 * ratios.std() / n**0.5 < 0.15


def test_rounded_weights_do_not_shift_the_likelihood():
    """Exactly, for weights up to the size at which the kernels stop rounding them."""
    model = machine([[Binary(9)], [Binary(7)]], 3.2)
    assert 6 < model.weights.abs().max() < 8
    rounded = model.copy()
    rounded.weights.copy_(model.weights.half())
    exact, rough = Law.of(model).p, Law.of(rounded).p
    assert 0 < exact @ np.log(exact / rough) < 1e-5
    assert np.abs(exact - rough).sum() < 2e-3


def compile_for_hopper(tmp_path, *arguments):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).parents[2] / "compile_for_hopper.py"
    command = [sys.executable, script, *arguments]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def test_more_text_columns_need_no_more_variants_of_the_kernels(tmp_path):
    """Only the number of categories, rounded up to a power of two, calls for other code."""
    three_columns, nine_columns, another_table = map(int, compile_for_hopper(tmp_path, "count"))
    assert 0 < three_columns < 40
    assert nine_columns == another_table == 0


def test_every_kernel_compiles_for_sm_90(tmp_path):
    kernels = [line.split() for line in compile_for_hopper(tmp_path)]
    names = {"_fill_uniform", "_pack", "_encode", "_decode", "redraw", "weigh"}
    assert {name for name, _, _ in kernels} == names
    assert all(int(shared) <= 99 * 1024 for _, shared, _ in kernels)  # the least of recent GPUs
    assert all(
        uses_tensor_cores == "True" for name, _, uses_tensor_cores in kernels if name == "redraw"
    )
