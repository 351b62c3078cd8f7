"""New rows: independent ones, and those that Gibbs sweeps lead to."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from torch import Tensor

from ..backends import random
from ..backends.devices import CPU, check_room, upload
from ..models.machine import has_gaps
from ..sampling import gibbs
from ..tables import output
from ..tables.containers import spans
from .body import Body, Draw
from .chunks import collect
from .machines import OneMachine
from .model import Fitted

_SWEEPS_FOR_GAPS = 50


def _result_type(model: Fitted[Body]) -> type | None:
    """Codes that will end as doubles are gathered as such, so that they are not held twice."""
    return float if model.schema.columns[0].dtype == "float64" else None


def independent(
    model: Fitted[Body], sampler: Callable[[Tensor], Draw], n: int, given: Mapping[Any, Any],
    seed: int, verbose: bool,
) -> Any:  # fmt: skip
    """`sampler` takes a row of states that holds only the `given` values."""
    schema = model.schema
    check_room("The result", 4 * n * len(schema.places), CPU)
    fixed, row = schema.given_row(given)
    draw, counters = sampler(row), random.streams(seed, n, device=model.device)
    together = model.body.bottom.machine.coupling.CHAINS_AT_ONCE
    batches: Iterable[slice] = list(spans(n, schema.layer.width + 256, together))
    if verbose:
        batches = track(batches, "Sampling", console=Console(stderr=True), auto_refresh=False)
    parts = (draw(counters[span])[:, : schema.layer.size] for span in batches)
    codes = collect(n, map(schema.decode, parts), _result_type(model))
    return output.present(schema, np.where(np.isnan(fixed), codes, fixed) if given else codes)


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
            yield schema.decode(chains.states[:, : machine.n_visible])

    return output.present(schema, collect(len(rows), parts(), _result_type(model)), like=rows.table)
