"""The schema of a table whose numbers are ordered units."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..backends import random
from ..units import Categorical, Layer
from .ordered import Levels
from .schema import Schema


@dataclass(eq=False)
class OrderedSchema(Schema):
    """The ordered columns come last. The code of one is its value, and its state is its level."""

    levels: list[Levels] = field(default_factory=list)

    @cached_property
    def layer(self) -> Layer:
        runs = itertools.groupby(map(len, self.levels))
        blocks = (Categorical(len(list(run)), count) for count, run in runs)
        return Layer((*self.discrete.blocks, *blocks))

    @cached_property
    def levels_at(self) -> dict[int, Levels]:
        return dict(enumerate(self.levels, self.n_discrete))

    def states(self, codes: Tensor, counters: Tensor | None = None) -> Tensor:
        values, states = codes.numpy(), codes.to(torch.float32, copy=True)
        for place, levels in self.levels_at.items():
            states.numpy()[:, place] = levels.of(values[:, place])
        return states

    def log_scale(self, codes: Tensor, states: Tensor) -> Tensor:
        values = codes.double().numpy()
        terms = [levels.log_within(values[:, place]) for place, levels in self.levels_at.items()]
        return torch.from_numpy(np.sum(terms, 0))

    def decode(self, states: Tensor, counters: Tensor) -> np.ndarray:
        codes = states.cpu().numpy().astype(float)
        u = random.uniform(random.split(counters.cpu(), 1), codes.shape[1]).numpy()
        for place, levels in self.levels_at.items():
            codes[:, place] = levels.draw(codes[:, place].astype(int), u[:, place])
        return codes

    def summary(self, means: Tensor, units: Layer | None) -> Tensor:
        at = self.discrete.width
        laws = means[:, at : self.layer.width].double().split(list(map(len, self.levels)), 1)
        values = [
            law @ torch.from_numpy(levels.mean).to(law.device) / law.sum(1)
            for law, levels in zip(laws, self.levels, strict=True)
        ]
        return torch.cat([means[:, :at].double(), torch.stack(values, 1)], 1)

    def settled(self, numbers: Tensor) -> Tensor:
        columns = zip(numbers.numpy().T, self.levels, strict=True)
        return torch.from_numpy(np.stack([levels.on_grid(x) for x, levels in columns], 1))
