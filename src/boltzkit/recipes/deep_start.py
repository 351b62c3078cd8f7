"""Start a deep machine from a greedy stack (Salakhutdinov and Hinton 2009).

From small random weights, the first hidden layer learns to explain the data alone, and the layers
above it stay idle.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..learning.layerwise import lifted
from ..learning.learner import Data, Splittable
from ..learning.loop import DivergenceError, Trainer
from ..learning.settings import Chosen, Settings
from ..learning.trained import Trained
from ..models import shapes
from ..models.machine import Machine
from ..units import Layer
from . import defaults, heuristics
from .greedy import fit_stack
from .penalties import Search, is_worth_searching
from .tuning import fit_machine

_SHARE_OF_UPDATES, _FEWEST_UPDATES, _MOST_SWEEPS = 0.15, 500, 5
_UPPER_SHARE = 0.5


def _greedy_layers(hidden: Sequence[Layer]) -> list[Layer]:
    """Keep at most half as many units as below. More would repeat each other, and trap chains."""
    layers = [hidden[0]]
    for layer in hidden[1:]:
        half = (layers[-1].size + 1) // 2
        size = min(layer.size, half) if heuristics.active.narrow_pretraining else layer.size
        layers.append(Layer((layer.blocks[0].select(slice(size)),)))
    return layers


def fit_deep(
    start: Machine, hidden: Sequence[Layer], chosen: Chosen, rules: Sequence[str] | None,
    data: Splittable, trainer: Trainer, seed: int,
) -> tuple[Trained, Settings]:  # fmt: skip
    """Choose the penalty, pre-train each layer by its rule if there are `rules`, and train all."""
    joint = defaults.settings(start, data.effective_rows, chosen)
    may_search = heuristics.active.deep_l2_search and "l2" not in chosen
    if may_search and is_worth_searching(start, joint, data):
        # This comes before pre-training, which would learn the held-out rows too.
        with suppress(DivergenceError):  # The fit itself recovers from that, or reports it.
            l2 = Search("Training", start, joint, data, trainer, seed).deep_l2()
            joint = replace(joint, l2=l2)
    chosen = chosen | {"l2": joint.l2}
    if rules is not None:
        pretrain(start, hidden, [_brief(chosen, joint, x) for x in rules], data, trainer, seed)
    return fit_machine("Training", start.copy, chosen, data, trainer, seed)


def _brief(chosen: Chosen, joint: Settings, rule: str) -> Chosen:
    """Return the settings of one greedy layer, which takes a rate that suits its own size."""
    n_updates = max(_FEWEST_UPDATES, round(_SHARE_OF_UPDATES * joint.n_updates))
    n_sweeps = min(_MOST_SWEEPS, joint.n_sweeps) if rule == "pcd" else 1
    own = {name: x for name, x in chosen.items() if name != "learning_rate"}
    return own | {"rule": rule, "n_updates": min(n_updates, joint.n_updates), "n_sweeps": n_sweeps}


def pretrain(
    deep: Machine, hidden: Sequence[Layer], chosen: Sequence[Chosen], data: Data, trainer: Trainer,
    seed: int,
) -> None:  # fmt: skip
    """Copy a greedy stack into the deep machine.

    A middle layer will hear both its neighbours, where each RBM alone explained it. So the upper
    weights are shrunk, and the biases cancel what they add on average.
    """
    stack, settings = fit_stack(deep.visible, _greedy_layers(hidden), chosen, data, trainer, seed)
    machines = [trained.machine for trained in stack]
    places = shapes.deep_columns([layer.width for layer in (deep.visible, *hidden)])
    biases = [deep.biases[i % 2][place] for i, place in enumerate(places)]
    biases[0].copy_(machines[0].biases[0])
    for own, learned in zip(deep.visible.parameters, machines[0].visible.parameters, strict=True):
        own.copy_(learned)
    for i, machine in enumerate(machines):
        n_below, n_above = machine.weights.shape
        share = _UPPER_SHARE if i and heuristics.active.halved_upper_weights else 1
        block = shapes.deep_block(deep.weights, places, i)[:n_below, :n_above]
        block.copy_(share * machine.weights)
        biases[i + 1][:n_above] = share * machine.biases[1]
        if i:
            biases[i][:n_below] -= block @ lifted(data, machines[: i + 1], settings).means()
