"""The fused redraw: product, temperature, random numbers, draw, clamps and energy in one pass.

For two layers, a launch is half a sweep, with a program for each tile. In a layer that is coupled
to itself, a program takes its chains through the tiles in turn.
"""

import triton
import triton.language as tl

from .. import layout
from .packing import TILE, weight_scale
from .random import uniforms

NARROWEST = tl.constexpr(32)  # columns of a tile; each such stretch has a slot for its energy
# Up to this size a weight is rounded by at most 0.002. Beyond it, its rest is added as well.
_LARGEST_TO_ROUND = tl.constexpr(8.0)
_SPIN, _CATEGORICAL, _DEPTH = map(tl.constexpr, (layout.SPIN, layout.CATEGORICAL, TILE))


@triton.jit
def _add_product(total, sources, weights, n_in):
    """`sources` and `weights` point to the starts of rows, which meet over `n_in` columns."""
    inner = tl.arange(0, _DEPTH)
    for k in range(0, n_in, _DEPTH):
        left = tl.load(sources[:, None] + (k + inner)[None, :])
        total = tl.dot(left, tl.load(weights[None, :] + (k + inner)[:, None]), total)
    return total


@triton.jit
def choose(odds, u, count):
    """Find the first place on the last axis whose running sum reaches the share `u` of all."""
    AXIS: tl.constexpr = len(odds.shape) - 1
    below = tl.cumsum(odds, AXIS) < tl.expand_dims(u * tl.sum(odds, AXIS), AXIS)
    return tl.minimum(tl.sum(below.to(tl.int32), AXIS), count - 1)


@triton.jit
def _draw(field, u, n_states, KIND: tl.constexpr, ROOM: tl.constexpr):
    """Draw features [chain, column], from a number for each unit."""
    if KIND == _CATEGORICAL:
        states = tl.arange(0, ROOM)[None, None, :]
        logits = tl.reshape(field, (u.shape[0], u.shape[1], ROOM))
        logits = tl.where(states < n_states, logits, -float("inf"))
        chosen = choose(tl.exp(logits - tl.max(logits, 2, keep_dims=True)), u, n_states)
        features = tl.reshape((states == chosen[:, :, None]).to(tl.float32), field.shape)
    elif KIND == _SPIN:
        features = tl.where(u + u * tl.exp(-2 * field) < 1, 1.0, -1.0)
    else:
        features = tl.where(u + u * tl.exp(-field) < 1, 1.0, 0.0)
    return features


@triton.jit
def _differ(a, b):
    return tl.max((a != b).to(tl.int32)) > 0


# Widths and offsets are multiples of a tile, which Triton notes once. Counts can be anything.
_COUNTS = ["n_chains", "sweep", "first_unit", "n_units", "n_states", "n_rungs", "n_tiles"]


@triton.jit(do_not_specialize=_COUNTS)
def redraw(
    features, weights, largest_weight, bias, counters, free, betas, mixture, components,
    energies, fields, n_chains, sweep, first_unit, n_units, n_states, n_rungs,
    width, source, n_in, target, n_out, start, n_tiles,
    KIND: tl.constexpr, ROOM: tl.constexpr, SHARE: tl.constexpr, MAY_ROUND: tl.constexpr,
    IN_TURN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Redraw the segment at column `start` of the layer at `target`, from the layer at `source`.

    Each pointer from `counters` on may be None. Without counters nothing is drawn, and only
    `fields` and `energies` are written. An energy is features . (bias + `SHARE` product).
    `IN_TURN` has one program draw all the tiles, for a layer that is its own source.
    """
    if IN_TURN:
        n_turns, across = n_tiles, 1
    else:
        n_turns, across = 1, n_tiles
    to_rest = tl.cast(n_out, tl.int64) * n_in  # from a weight's rounded part
    rows = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    chains, is_chain = tl.minimum(rows, n_chains - 1), rows < n_chains
    largest = tl.load(largest_weight)
    for turn in tl.range(n_turns, num_stages=1):  # A turn may not load ahead of the last one.
        first = (tl.program_id(0) % across + turn) * COLUMNS
        own = first + tl.arange(0, COLUMNS)
        columns, owners = start + own, own // ROOM
        places = chains[:, None] * width + columns[None, :]

        sources, rounded = features + chains * width + source, weights + (columns - target) * n_in
        product = _add_product(tl.zeros((ROWS, COLUMNS), tl.float32), sources, rounded, n_in)
        if not MAY_ROUND or largest > _LARGEST_TO_ROUND:
            product = _add_product(product, sources, rounded + to_rest, n_in)
        product *= weight_scale(largest)
        own_bias = tl.load(bias + columns)[None, :]
        field = product + own_bias
        if fields is not None:
            tl.store(fields + places, field, is_chain[:, None])

        if counters is None:
            new = tl.load(features + places).to(tl.float32)
        else:
            beta = 1.0
            if betas is not None:
                beta = tl.load(betas + (sweep + 1) * n_rungs + chains % n_rungs)
                beta = beta.to(tl.float32)[:, None]
                component = tl.load(components + chains)
                hot = tl.load(mixture + component[:, None] * width + columns[None, :])
                field = hot + beta * (field - hot)
            units = first_unit + first // ROOM + tl.arange(0, COLUMNS // ROOM)
            u = uniforms(tl.load(counters + chains), sweep, units)
            # A factor of 0 or 1, since Triton 3.9 fails to compile a mask that reaches a product.
            movable, old = (owners < n_units).to(tl.float32)[None, :], 0.0
            if free is not None:
                movable *= tl.load(free + places).to(tl.float32)
            if IN_TURN or free is not None:
                old = tl.load(features + places).to(tl.float32)
            new = old + movable * (_draw(field, u, n_states, KIND, ROOM) - old)
            if IN_TURN and COLUMNS > ROOM:
                # A unit must see the new states of the earlier ones in its tile. Drawing again
                # until nothing changes gives just that, and takes few rounds, since few flip.
                block, earlier = rounded[None, :] + columns[:, None], owners[:, None] < owners
                within = tl.load(block, earlier, 0.0)
                rest = tl.load(block + to_rest, earlier, 0.0)
                unsettled = _differ(new, old)
                for _ in range(COLUMNS // ROOM - 1):  # Triton 3.7 fails to compile a while loop.
                    if unsettled:
                        change = (new - old).to(tl.float16)
                        shift = tl.dot(change, rest, tl.dot(change, within)) * weight_scale(largest)
                        drawn = _draw(field + beta * shift, u, n_states, KIND, ROOM)
                        drawn = old + movable * (drawn - old)
                        unsettled, new = _differ(drawn, new), drawn
            if IN_TURN:  # The program's threads read each other's features.
                tl.debug_barrier()
            tl.store(features + places, new.to(tl.float16), is_chain[:, None])
            if IN_TURN:
                tl.debug_barrier()

        if energies is not None:
            slots = chains * (width // NARROWEST) + (start + first) // NARROWEST
            tl.store(energies + slots, tl.sum(new * (own_bias + SHARE * product), 1), is_chain)
