"""What follows a stack's greedy training: wake-sleep, or backpropagation."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from ..backends import random
from ..learning.backprop import Backprop, BackpropLearner, log_likelihood
from ..learning.gaps import Filler
from ..learning.learner import Data, MachineLearner
from ..learning.loop import Batch, Stage, Trainer
from ..learning.settings import RECONSTRUCTION_RULES, Settings
from ..learning.trained import Trained, finish
from ..learning.wake_sleep import WakeSleep
from ..models.belief_net import BeliefNet
from ..models.machine import Machine
from ..models.network import Network
from ..tables.source import Source
from . import defaults, heuristics

LABEL_SMOOTHING = 0.02
RATES = {"adam": 2e-3, "sgd": 0.02}
_WAKE_SLEEP_SLOWER = 5  # than greedy training, whose result it must not wash away
_WAKE_DRAWS = 4
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 5_000
_EPOCHS, _FEWEST_UPDATES, _MOST_UPDATES = 50, 2_000, 25_000
_ROWS_TO_TRUST, _MOST_HASTE = 25_000, 5
# The search for an input penalty. Strengths are the penalty times the number of rows.
_FEWEST_ROWS, _PLENTY, _SEARCH_SHARE = 100, 10_000, 0.2
_STRONGER, _WEAKER = (4.0, 16.0, 64.0), (0.25, 0.0)
_CLEAR_GAIN = 1.0  # nats, over all the held-out rows


@dataclass(frozen=True)
class FineTuning:
    """The user's settings. Those at None are chosen here."""

    n_updates: int | None
    learning_rate: float | None
    batch_size: int | None
    n_sweeps: int | None
    optimizer: str = "adam"
    dropout: float = 0.0
    early_stopping: bool = False
    input_penalty: float | None = 0.0


def wake_sleep(
    net: BeliefNet, top: Trained, greedy: Settings, bottom: Machine, asked: FineTuning,
    top_data: Data, source: Source, trainer: Trainer, seed: int,
) -> tuple[BeliefNet, Trained]:  # fmt: skip
    """Untie and train copies of the layers. `greedy` trained `top`, and `bottom` fills gaps."""
    n_updates = -(-greedy.n_updates // 3) if asked.n_updates is None else asked.n_updates
    rate = asked.learning_rate or greedy.learning_rate / _WAKE_SLEEP_SLOWER
    rule = "cd" if greedy.rule in ("cd", *RECONSTRUCTION_RULES) else "pcd"
    settings = replace(greedy, rule=rule, learning_rate=rate, activations=(None, None))
    total, n_sweeps = greedy.n_updates + n_updates, asked.n_sweeps or 10
    settings = replace(settings, n_updates=total, n_sweeps=n_sweeps)
    seed = random.derive(seed, "wake-sleep")
    top_learner = MachineLearner(top.machine.copy(), settings, top_data, seed)
    top_learner.start_chains_at(top.chains)
    net = BeliefNet([x.copy() for x in net.up], [x.copy() for x in net.down])
    is_reweighted = heuristics.active.reweighting and settings.optimizer == "preconditioned"
    filler = None if source.gaps_a_row is None else bottom
    learner = WakeSleep(net, top_learner, filler, seed, _WAKE_DRAWS if is_reweighted else 1)
    batches = source.batches(settings.batch_size)
    trainer.train(Stage("Wake-sleep", learner, batches, n_updates, rate))
    return net, finish(top_learner, top_data, seed)


def _rate(optimizer: str, network: Network, source: Source) -> float:
    """A regression takes longer steps where its pre-training saw too few rows to be worth much."""
    is_regression = source.targets is not None and not network.output.is_discrete
    haste = min(max(_ROWS_TO_TRUST / len(source.rows), 1), _MOST_HASTE)
    return RATES[optimizer] * (haste if is_regression and optimizer == "adam" else 1)


def backpropagate(
    network: Network, bottom: Machine, asked: FineTuning, source: Source, trainer: Trainer,
    smoothing: float = 0.0, front: Callable[[Tensor], Tensor] = lambda x: x,
) -> None:  # fmt: skip
    """Train on the source's targets, or else on its rows. `front` is applied to the rows."""
    filler, n_rows = Filler.forgetful(bottom), source.order.n_rows
    size = asked.batch_size or min(128, defaults.batch_size(source.effective_rows))
    usual = min(max(math.ceil(_EPOCHS * n_rows / size), _FEWEST_UPDATES), _MOST_UPDATES)
    n_updates = usual if asked.n_updates is None else asked.n_updates
    rate = asked.learning_rate or _rate(asked.optimizer, network, source)

    def examples(batch: Batch) -> tuple[Tensor, Tensor]:
        rows = batch.rows if source.gaps_a_row is None else filler.fill(batch)
        inputs = bottom.visible.features(rows)
        targets = inputs if batch.targets is None else network.output.features(batch.targets)
        return front(inputs), targets

    def split(share: float) -> tuple[Source, tuple[Tensor, Tensor]]:
        kept, rest = source.split(count := min(_MOST_HELD_OUT, round(share * n_rows)))
        return kept, examples(rest.whole_batch(count))

    def train(
        name: str, penalty: float, rows: Source, length: int,
        held_out: tuple[Tensor, Tensor] | None = None,
    ) -> BackpropLearner:  # fmt: skip
        settings = Backprop(asked.optimizer, 0.9, asked.dropout, smoothing, penalty)
        learner = BackpropLearner(network, settings, examples, held_out)
        stage = Stage(name, learner, rows.batches(size, redraw=False), length, rate)
        trainer.train(replace(stage, should_stop=learner.has_stalled))
        return learner

    def held_out_score(strength: float) -> float:
        kept, held_out = split(_SEARCH_SHARE)
        name = f"Backpropagation, trying input_penalty={strength / source.effective_rows:.2g}"
        learner = train(name, strength / kept.effective_rows, kept, n_updates // 2)
        if trainer.is_stopped:
            return -math.inf
        return trainer.remember(name, lambda: log_likelihood(learner.snapshot(), *held_out))

    penalty, training, held_out = asked.input_penalty, source, None
    if asked.early_stopping:
        if n_rows < 10:
            raise ValueError("early_stopping needs 10 rows or more. Turn it off.")
        training, held_out = split(_HELD_OUT_SHARE)
    elif penalty is None and n_updates >= _FEWEST_UPDATES and n_rows < _PLENTY:
        margin = _CLEAR_GAIN / (_SEARCH_SHARE * n_rows)
        strength = _best_strength(held_out_score, margin) if n_rows >= _FEWEST_ROWS else 1
        penalty = strength / source.effective_rows
    train("Backpropagation", penalty or 0.0, training, n_updates, held_out).keep_best()


def _best_strength(score: Callable[[float], float], margin: float) -> float:
    """Walk away from a penalty of 1 / rows, first up and else down, while that clearly gains."""
    best, best_score = 1.0, score(1.0)
    for path in (_STRONGER, _WEAKER):
        for strength in path:
            if not (found := score(strength)) > best_score + margin:
                break
            best, best_score = strength, found
        if best != 1:
            break
    return best
