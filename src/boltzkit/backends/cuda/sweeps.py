"""Launch the kernels of a run of sweeps, from buffers that a CUDA graph can replay on."""

import threading

import numpy as np
import torch
import triton
from torch import Tensor

from .. import random
from ..graphs import Graphs
from ..layout import Layout, Path
from . import packing
from .annealing import weigh
from .packing import Padding
from .redraw import NARROWEST, redraw

_SWEEPS_A_GRAPH = 25
_FEWEST_ROWS = 16  # that a tensor core takes


def _tile(n_chains: int, room: int, is_lateral: bool) -> tuple[int, int, int]:
    """Choose rows, columns and pipeline stages. Few chains need small tiles to fill the GPU."""
    if is_lateral or room > packing.TILE:
        return _FEWEST_ROWS, max(NARROWEST.value, room), 3
    if n_chains <= 256:
        return _FEWEST_ROWS, max(NARROWEST.value, room), 6
    return (64, packing.TILE, 6) if n_chains <= 2048 else (128, packing.TILE, 3)


class _Run:
    """These buffers suit one number of chains and one `path_shape`: (components, rungs)."""

    def __init__(
        self, padding: Padding, packed: tuple[list[Tensor], Tensor], n_chains: int,
        first_side: int, has_clamps: bool, path_shape: tuple[int, int] | None,
    ) -> None:  # fmt: skip
        self.padding, (self.weights, self.largest), self.first_side = padding, packed, first_side
        self.is_lateral, self.graphs = len(padding.segments) == 1, Graphs(self.largest.device)
        width, empty = padding.edges[-1], self.largest.new_empty
        self.features = empty(n_chains, width, dtype=torch.float16)
        self.fields, self.bias = empty(n_chains, width), empty(width)
        self.free = empty(n_chains, width, dtype=torch.bool) if has_clamps else None
        self.log_weights = empty(n_chains, dtype=torch.float64)
        self.mixture = self.offsets = self.components = self.energies = None
        if path_shape is not None:
            self.mixture, self.offsets = empty(path_shape[0], width), empty(path_shape[0])
            self.components = empty(n_chains, dtype=torch.int32)
            self.energies = empty(n_chains, width // NARROWEST.value).zero_()

    def advance(
        self, bias: Tensor, states: Tensor, counters: Tensor, free: Tensor | None,
        path: Path | None, n_sweeps: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        padding, betas = self.padding, None
        packing.encode(padding, states, free, self.features, self.free)
        torch.index_select(bias, 0, padding.columns, out=self.bias)
        self.log_weights.zero_()
        if path is not None and self.offsets is not None:
            torch.index_select(path.fields, 1, padding.columns, out=self.mixture)
            self.offsets.copy_(path.offsets)
            betas = path.betas.contiguous()
            for side in () if self.is_lateral else (0, 1):
                self._launch(side, energies=self.energies)
        counters = counters.clone()
        for done in range(0, n_sweeps, _SWEEPS_A_GRAPH):
            count = min(_SWEEPS_A_GRAPH, n_sweeps - done)
            own = None if betas is None else betas[done : done + count + 1]
            self.graphs.run(self._sweeps, counters, own, count)
        if self.is_lateral:
            self._launch(0, fields=self.fields)
        packing.decode(padding, self.features, states)
        return self.fields.index_select(1, padding.places), self.log_weights.clone()

    def _sweeps(self, counters: Tensor, betas: Tensor | None, count: int) -> None:
        for sweep in range(count):
            if betas is not None:
                self._weigh(counters, betas, sweep)
            if self.is_lateral:
                self._launch(0, counters, betas, sweep)
                continue
            fields = self.fields if sweep + 1 == count else None
            self._launch(self.first_side, counters, betas, sweep, self.energies)
            self._launch(1 - self.first_side, counters, betas, sweep, self.energies, fields)
        random.advance(counters, count)

    def _weigh(self, counters: Tensor, betas: Tensor, sweep: int) -> None:
        assert self.mixture is not None
        if self.is_lateral:
            self._launch(0, energies=self.energies)
        (n_chains, width), last = self.features.shape, self.padding.segments[-1][-1]
        weigh[(triton.cdiv(n_chains, _FEWEST_ROWS),)](
            self.features, self.energies, counters, betas, self.mixture, self.offsets,
            self.log_weights, self.components,
            n_chains, sweep, last.first_unit + last.n_units, len(self.mixture), betas.shape[1],
            width, ROWS=_FEWEST_ROWS, COMPONENTS=max(16, triton.next_power_of_2(len(self.mixture))),
        )  # fmt: skip

    def _launch(
        self, side: int, counters: Tensor | None = None, betas: Tensor | None = None,
        sweep: int = 0, energies: Tensor | None = None, fields: Tensor | None = None,
    ) -> None:  # fmt: skip
        (n_chains, width), edges = self.features.shape, self.padding.edges
        weights = self.weights[side]
        source = edges[0 if self.is_lateral else 1 - side]
        # The couplings' energy counts once: with the layer whose field is still true at the end.
        share = 0.5 if self.is_lateral else float(side != self.first_side)
        # Annealing measures log Z, so it never rounds the weights.
        may_round = self.mixture is None and not self.is_lateral
        in_turn = self.is_lateral and counters is not None
        for kind, first_unit, n_units, n_states, room, start, span in self.padding.segments[side]:
            rows, columns, stages = _tile(n_chains, room, self.is_lateral)
            across = 1 if in_turn else span // columns
            redraw[(triton.cdiv(n_chains, rows) * across,)](
                self.features, weights, self.largest, self.bias, counters, self.free,
                betas, self.mixture, self.components, energies, fields,
                n_chains, sweep, first_unit, n_units, n_states,
                1 if betas is None else betas.shape[1],
                width, source, weights.shape[2], edges[side], weights.shape[1], start,
                span // columns, KIND=kind, ROOM=room, SHARE=share, MAY_ROUND=may_round,
                IN_TURN=in_turn, ROWS=rows, COLUMNS=columns, num_stages=stages,
            )  # fmt: skip


class Sweeper:
    """The weights must not change. It keeps the buffers and graphs of its last two runs."""

    def __init__(self, weights: Tensor, layout: Layout, edges: np.ndarray) -> None:
        self._padding = packing.padding_for(layout, edges, weights.device)
        self._lock = threading.Lock()
        with torch.cuda.device(weights.device):
            self._packed = packing.pack(weights, self._padding)
        self._runs: dict[object, _Run] = {}

    def sweep(
        self, bias: Tensor, states: Tensor, counters: Tensor, free: Tensor | None,
        path: Path | None, n_sweeps: int, first_side: int,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        """Advance the states in place, and return the fields and the log-weights."""
        path_shape = None if path is None else (len(path.fields), path.betas.shape[1])
        key = len(states), first_side, free is not None, path_shape
        # Buffers made in inference mode could not be written to outside it.
        with self._lock, torch.cuda.device(states.device), torch.inference_mode(False):
            run = self._runs.pop(key, None) or _Run(self._padding, self._packed, *key)
            self._runs = dict([*list(self._runs.items())[-1:], (key, run)])
            return run.advance(bias, states, counters, free, path, n_sweeps)
