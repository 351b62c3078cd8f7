"""What a sweep adds on the annealing path: the importance weight and the mixture component."""

import triton
import triton.language as tl

from .random import uniforms
from .redraw import NARROWEST, choose


@triton.jit
def _tempered(logits, exists, beta):
    """Return the odds of each component at this temperature, and the log of their sum."""
    scaled = tl.where(exists, (1 - beta[:, None]) * logits, -float("inf"))
    top = tl.max(scaled, 1)
    odds = tl.exp(scaled - top[:, None])
    return odds, top + tl.log(tl.sum(odds, 1))


@triton.jit(do_not_specialize=["n_chains", "sweep", "n_units", "n_components", "n_rungs"])
def weigh(
    features, energies, counters, betas, mixture, offsets, log_weights, components,
    n_chains, sweep, n_units, n_components, n_rungs,
    width, ROWS: tl.constexpr, COMPONENTS: tl.constexpr,
):  # fmt: skip
    """Weigh each chain's move to the next temperature, in float64, and draw its component there."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    chains, each = tl.minimum(rows, n_chains - 1), tl.arange(0, COMPONENTS)
    exists, inner = (each < n_components)[None, :], tl.arange(0, NARROWEST)
    sums, log_joint = tl.zeros((ROWS, COMPONENTS), tl.float32), tl.zeros((ROWS,), tl.float64)
    for k in range(0, width, NARROWEST):
        left = tl.load(features + chains[:, None] * width + (k + inner)[None, :]).to(tl.float32)
        right = tl.load(mixture + each[None, :] * width + (k + inner)[:, None], exists, 0.0)
        sums = tl.dot(left, right, sums, input_precision="ieee")
        log_joint += tl.load(energies + (chains * width + k) // NARROWEST).to(tl.float64)
    logits = (sums + tl.load(offsets + each[None, :], exists, 0.0)).to(tl.float64)

    rung = betas + sweep * n_rungs + chains % n_rungs
    before, beta = tl.load(rung), tl.load(rung + n_rungs)
    _, log_sum_before = _tempered(logits, exists, before)
    odds, log_sum = _tempered(logits, exists, beta)
    gain = log_sum - log_sum_before + (beta - before) * log_joint
    tl.store(log_weights + rows, tl.load(log_weights + chains) + gain, rows < n_chains)
    u = uniforms(tl.load(counters + chains), sweep, n_units + tl.arange(0, 1))
    component = choose(odds, tl.reshape(u, (ROWS,)), n_components)
    tl.store(components + rows, component, rows < n_chains)
