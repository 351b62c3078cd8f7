"""Simulated annealing of spins on a sparse graph, with 64 runs along the vector lanes.

A spin flips if its cost is below the temperature times an exponential variate. The variates are a
shuffled table of that law's quantiles, and each visit reads 64 from a random place, so the lanes
share one random number. A spin is a byte of all ones or all zeros, which picks out its coupling.
Small whole couplings are summed in bytes too.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Type
from numba.core.typing import Signature

from ..adjacency import Adjacency
from ..hashing import STEP
from ..layout import Array
from .launch import Kernel, count_tasks, inline, share
from .packing import empty_aligned
from .random import key_at
from .simd import Definition, Values, address_of, intrinsic

RUNS_AT_ONCE = 64
_TABLE_BITS = 14
_FEW_RUNS = 2  # So few are faster one at a time, with fields that follow the flips.
_WORK_A_CALL = 2**24  # visits to units and to their neighbours, since Ctrl-C cannot stop a kernel
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(STEP)  # Knuth's multiplier


class Problem(NamedTuple):
    """A spin's field is offset + 2 (base + the sum of its couplings to spins that are up)."""

    starts: Array
    others: Array
    couplings: Array  # uint8 or uint16, where negative ones wrap around; or float32
    bases: Array  # They keep those sums from being negative.
    offsets: Array


def _lanes(lane: ir.Type) -> ir.VectorType:
    return ir.VectorType(lane, RUNS_AT_ONCE)


def _spread(builder: IRBuilder, scalar: Value) -> Value:
    empty = _lanes(scalar.type)(None)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _lanes(ir.IntType(32))(None))


def _vector_at(builder: IRBuilder, address: Value) -> Value:
    return builder.bitcast(address, _lanes(address.type.pointee).as_pointer())


@intrinsic
def _visit(
    typing: object, spins: Type, at: Type, others: Type, first: Type, couplings: Type, same: Type,
    noise: Type, place: Type, count: Type, base: Type, offset: Type, scale: Type,
) -> Definition:  # fmt: skip
    """Offer a flip to one spin of every run. Each array is followed by an offset into it."""
    is_whole = isinstance(base, types.Integer)

    def emit(context: Context, b: IRBuilder, signature: Signature, values: Values) -> Value:
        own, other, coupling, variates = (
            address_of(context, b, signature, values, i) for i in (0, 2, 4, 6)
        )
        n_neighbours, start, shift, half_temperature = values[8:]
        origin, floats = b.gep(own, [b.neg(values[1])]), _lanes(ir.FloatType())
        words = _lanes(start.type if is_whole else ir.IntType(32))
        total = cgutils.alloca_once_value(b, _spread(b, start))
        with cgutils.for_range(b, n_neighbours) as loop:
            unit = b.zext(b.load(b.gep(other, [loop.index])), n_neighbours.type)
            address = b.gep(origin, [b.mul(unit, unit.type(RUNS_AT_ONCE))])
            mask = b.sext(b.load(_vector_at(b, address), align=1), words)
            amount = _spread(b, b.load(b.gep(coupling, [loop.index])))
            picked = b.bitcast(b.and_(b.bitcast(amount, words), mask), amount.type)
            b.store((b.add if is_whole else b.fadd)(b.load(total), picked), total)
        summed = b.uitofp(b.load(total), floats) if is_whole else b.load(total)
        field = b.fadd(b.fadd(summed, summed), _spread(b, shift))
        limit = b.fmul(b.load(_vector_at(b, variates), align=4), _spread(b, half_temperature))
        old = b.load(_vector_at(b, own), align=1)
        stays_up = b.sext(b.fcmp_ordered(">", field, limit), old.type)
        goes_up = b.sext(b.fcmp_ordered(">=", field, b.fneg(limit)), old.type)
        new = b.or_(stays_up, b.and_(goes_up, b.not_(old)))
        b.store(new, _vector_at(b, own), align=1)
        return context.get_dummy_value()

    index, real = types.int64, types.float32
    arrays = spins, index, others, index, couplings, index, noise, index
    return types.none(*arrays, index, base, real, real), emit


@inline
def _next(word: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return a congruential generator's next word, and a place in the table from its top bits."""
    word = word * _MULTIPLIER + _INCREMENT
    return word, word >> np.uint64(64 - _TABLE_BITS)


@Kernel
def _anneal_together(
    task: int, n_tasks: int, problem: Problem, spins: Array, counters: Array, noise: Array,
    scales: Array, done: int,
) -> None:  # fmt: skip
    starts, others, couplings, bases, offsets = problem
    for group in range(*share(task, n_tasks, len(spins))):
        own = spins[group]
        for sweep in range(len(scales)):
            word, scale = key_at(counters[group], done + sweep), scales[sweep]
            for unit in range(len(bases)):
                word, place = _next(word)
                first = starts[unit]
                _visit(
                    own, unit * RUNS_AT_ONCE, others, first, couplings, first, noise, place,
                    starts[unit + 1] - first, bases[unit], offsets[unit], scale,
                )  # fmt: skip


@Kernel
def _anneal_alone(
    task: int, n_tasks: int, problem: Problem, spins: Array, counters: Array, noise: Array,
    scales: Array, done: int, fields: Array,
) -> None:  # fmt: skip
    starts, others, couplings = problem.starts, problem.others, problem.couplings
    for run in range(*share(task, n_tasks, len(spins))):
        own, field = spins[run], fields[run]
        for sweep in range(len(scales)):
            word, scale = key_at(counters[run], done + sweep), scales[sweep]
            for unit in range(len(own)):
                word, place = _next(word)
                if own[unit] * field[unit] <= scale * noise[place]:
                    own[unit] = -own[unit]
                    change = 2 * own[unit]
                    for entry in range(np.uint64(starts[unit]), np.uint64(starts[unit + 1])):
                        field[others[entry]] += change * couplings[entry]


@cache
def _noise() -> Array:
    size = 2**_TABLE_BITS
    quantiles = -np.log((np.random.default_rng(0).permutation(size) + 0.5) / size)
    return np.concatenate([quantiles, quantiles[:RUNS_AT_ONCE]]).astype(np.float32)


def _by_unit(graph: Adjacency, values: Array) -> Array:
    return np.bincount(graph.pairs.ravel(), np.tile(values, 2), graph.size)


def _packed(graph: Adjacency, couplings: Array, fields: Array) -> tuple[Problem, float]:
    """Return the problem in the narrowest type that holds it, and its unit of energy."""
    sizes, others = np.abs(couplings), graph.others.view(np.uint32)
    smallest = float(sizes[sizes > 0].min()) if sizes.any() else 1.0
    widest = _by_unit(graph, sizes).max()
    for unit in (smallest, 1.0, 0.25):  # A QUBO's whole numbers become quarters.
        whole = couplings / unit
        if widest < 2**16 * unit and (whole == whole.round()).all():
            kind = np.uint8 if widest < 2**8 * unit else np.uint16
            bases = _by_unit(graph, np.maximum(-whole, 0)).astype(kind)
            offsets = (fields / unit - _by_unit(graph, np.abs(whole))).astype(np.float32)
            entries = whole.astype(np.int64).astype(kind)[graph.edges]
            return Problem(graph.starts, others, entries, bases, offsets), unit
    entries = (couplings / widest).astype(np.float32)[graph.edges]
    offsets = ((fields - _by_unit(graph, couplings)) / widest).astype(np.float32)
    return Problem(graph.starts, others, entries, np.zeros_like(offsets), offsets), widest


def anneal(
    graph: Adjacency, couplings: Array, fields: Array, betas: Array, spins: Array, counters: Array
) -> Array:
    """Sweep int8 spins [run, unit] once at each beta, under the energy -fields.s - sum J s s.

    `counters` has a random stream for each run.
    """
    (n_runs, n_units), extra = spins.shape, []
    if n_runs <= _FEW_RUNS:
        others, unit = graph.others.view(np.uint32), 1.0
        problem = Problem(graph.starts, others, couplings[graph.edges], fields, fields)
        ends, both = graph.pairs.ravel(), np.tile(couplings, 2)
        pulls = [np.bincount(ends, both * x[graph.pairs[::-1].ravel()], n_units) for x in spins]
        kernel, state, extra = _anneal_alone, spins.astype(float), [np.array(pulls) + fields]
    else:
        problem, unit = _packed(graph, couplings, fields)
        n_groups = -(-n_runs // RUNS_AT_ONCE)
        state = empty_aligned(n_groups, n_units * RUNS_AT_ONCE // 4).view(np.int8)
        by_run = state.reshape(n_groups, n_units, RUNS_AT_ONCE).transpose(0, 2, 1)
        by_run[:] = np.resize(-(spins > 0).view(np.int8), by_run.shape)
        kernel = _anneal_together  # type: ignore[assignment]
    with np.errstate(divide="ignore"):
        scales = np.minimum(0.5 / (betas * unit), 1e30).astype(np.float32)
    work = len(state) * (8 * n_units + len(graph.others))
    stride = max(1, _WORK_A_CALL // work)
    for done in range(0, len(scales), stride):
        part = scales[done : done + stride]
        n_tasks = count_tasks(16 * work * len(part), len(state))
        kernel(n_tasks, problem, state, counters, _noise(), part, done, *extra)
    if extra:
        return state.astype(np.int8)
    return np.ascontiguousarray(-2 * by_run.reshape(-1, n_units)[:n_runs] - 1)
