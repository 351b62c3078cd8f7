"""Greedy training of a stack, one layer at a time."""

from collections.abc import Container, Sequence
from functools import partial

from ..backends import random
from ..learning.layerwise import Lifted
from ..learning.learner import Data, Splittable
from ..learning.loop import Trainer
from ..learning.settings import Chosen, Settings
from ..learning.trained import Trained
from ..models import shapes
from ..units import Layer
from .hidden_layers import activity
from .tuning import fit_machine


def fit_stack(
    visible: Layer, hidden: Sequence[Layer], chosen: Sequence[Chosen], data: Data,
    trainer: Trainer, seed: int, samplers: Container[int] = (), search: Splittable | None = None,
) -> tuple[list[Trained], list[Settings]]:  # fmt: skip
    """Fit an RBM to the data, the next to its hidden activities, and so on (Hinton et al. 2006).

    `samplers` are the depths of the RBMs that will draw samples or fill gaps later. The bottom one
    may `search` its penalties. Those above see fresh draws in every pass, and gain nothing by it.
    """
    stack, settings = [], []
    for depth, (layer, choices) in enumerate(zip(hidden, chosen, strict=True)):
        own_seed = random.derive(seed, "layer", depth)
        make = partial(shapes.restricted, visible, layer, data.means, None, own_seed, activity)
        name = f"Layer {depth + 1}"
        trained, used = fit_machine(
            name, make, choices, data, trainer, own_seed, search, depth in samplers
        )
        stack.append(trained)
        settings.append(used)
        visible, data, search = layer, Lifted(data, trained.machine, used), None
    return stack, settings
