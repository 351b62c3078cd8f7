"""New rows: independent ones, and those that Gibbs sweeps lead to."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from ..backends import random
from ..backends.devices import CPU, check_room, upload
from ..models.machine import has_gaps
from ..sampling import gibbs
from ..tables import conditions, output
from ..tables.conditions import Condition
from ..tables.containers import spans
from .body import Body, Draw
from .chunks import collect
from .machines import OneMachine
from .model import Fitted
from .table import Tabular

_SWEEPS_FOR_GAPS = 50
_LEAST_ACCEPTED = 0.002  # of the rows that are drawn for a condition


def _result_type(model: Fitted[Body]) -> type | None:
    """Codes that will end as doubles are gathered as such, so that they are not held twice."""
    return float if model.schema.columns[0].dtype == "float64" else None


def independent(
    model: Fitted[Body], sampler: Callable[..., Draw], n: int, given: Mapping[Any, Any],
    seed: int, verbose: bool,
) -> Any:  # fmt: skip
    """`sampler` takes a row of states that holds only the `given` values."""
    schema = model.schema
    check_room("The result", 4 * n * len(schema.places), CPU)
    values, limits = conditions.split(schema, given)
    fixed, row = conditions.given_row(schema, values)
    is_direct = isinstance(model.body, Tabular)  # Its sampler keeps to the conditions by itself.
    shares = {x.place: x.shares(schema) for x in limits if is_direct}
    draw = sampler(row, shares=shares) if shares else sampler(row)

    def batch(first: int, count: int) -> np.ndarray:
        counters = random.streams(seed, count, first, model.device)
        codes = schema.decode(draw(counters)[:, : schema.layer.size], counters)
        for limit in limits if is_direct else ():
            limit.redraw(schema, codes, random.uniform(counters, 2).numpy())
        return codes

    if limits and not is_direct:
        codes = _by_rejection(batch, limits, n, schema.layer.width + 256)
    else:
        together = 1 if is_direct else model.body.bottom.machine.coupling.CHAINS_AT_ONCE
        batches: Iterable[slice] = list(spans(n, schema.layer.width + 256, together))
        if verbose:
            batches = track(batches, "Sampling", console=Console(stderr=True), auto_refresh=False)
        parts = (batch(x.start, min(n, x.stop) - x.start) for x in batches)
        codes = collect(n, parts, _result_type(model))
    return output.present(schema, np.where(np.isnan(fixed), codes, fixed) if values else codes)


def _by_rejection(
    batch: Callable[[int, int], np.ndarray], limits: list[Condition], n: int, cells_a_row: int
) -> np.ndarray:
    """Draw rows until `n` of them meet every condition."""
    parts, n_kept, n_tried, most = [], 0, 0, next(spans(1, cells_a_row)).stop
    while n_kept < n:
        count = min(most, 64 + (n - n_kept) * (n_tried + 1) // (n_kept + 1))
        codes, n_tried = batch(n_tried, count), n_tried + count
        parts.append(codes[np.all([x.holds(codes) for x in limits], 0)])
        n_kept += len(parts[-1])
        if n_kept < min(n, _LEAST_ACCEPTED * n_tried - 10):
            raise ValueError(
                f"Only {n_kept} of {n_tried:,} samples met the conditions on "
                f"{[x.name for x in limits]}. Widen them, give single values, or use a "
                "BoltzmannMachine with ordered numbers, which draws rare ranges directly."
            )
    return np.concatenate(parts)[:n]


def after_sweeps(model: Fitted[OneMachine], X: Any, n_sweeps: int, seed: int) -> Any:
    rows, machine, schema = model.rows(X), model.body.machine, model.schema

    def parts() -> Iterator[np.ndarray]:
        done = 0
        for codes in rows.chunks(model.body.widest // 4, multiple=machine.coupling.CHAINS_AT_ONCE):
            counters, done = random.streams(seed, len(codes), done), done + len(codes)
            start = upload(schema.states(codes, counters), machine.device)
            counters = upload(counters, machine.device)
            if machine.n_latent or has_gaps(start):  # What the row lacks must first suit it.
                chains = gibbs.init(machine, start, counters, clamp=True)
                gibbs.burn_in(machine, chains, _SWEEPS_FOR_GAPS)
                chains.free = None
            else:
                chains = gibbs.start_at(machine, start, counters)
            gibbs.run(machine, chains, n_sweeps)
            yield schema.decode(chains.states[:, : machine.n_visible], chains.counters)

    return output.present(schema, collect(len(rows), parts(), _result_type(model)), like=rows.table)
