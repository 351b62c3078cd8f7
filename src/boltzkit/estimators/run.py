"""What surrounds the training loop: history, the progress bar and checkpoints."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..fitted.body import Body
from ..fitted.model import Fitted
from ..learning import loop, ranks
from ..learning.journal import Journal, Record
from ..learning.loop import Learner, Measures, Stage
from ..learning.settings import Settings
from ..tables.source import Source
from . import callbacks as told
from .callbacks import Callback

# Checkpoints grow rarer as a run goes on, and never take more than a twentieth of its time.
_SHORTEST_WAIT, _LONGEST_WAIT, _WAIT_A_SECOND_SAVING = 1.0, 60.0, 20


def tell(callbacks: Sequence[Callback], record: Record, view: Callable[[], object]) -> bool:
    """Show a new row of the history to every callback. Returns whether one asks to stop."""
    figures = {name: float(value) for name, value in record.items() if name != "stage"}
    update = int(figures.pop("update")) if "update" in figures else None
    progress = told.Progress(str(record["stage"]), update, figures, view)
    answers = [callback(progress) for callback in callbacks]
    return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)


class Run:
    """The `Trainer` of an estimator. `save` writes a checkpoint, if the user wants them."""

    def __init__(
        self, journal: Journal, verbose: bool, save: Callable[[], None] | None = None,
        callbacks: Sequence[Callback] = (), view: Callable[[Learner], object] = lambda _: None,
    ) -> None:  # fmt: skip
        self.seed, self._callbacks, self._view = journal.seed, callbacks, view
        self._learner: Learner | None = None
        self.is_stopped = False  # by a callback
        self.journal, self._verbose, self._save = journal, verbose and ranks.mine() == 0, save
        self._signals: set[int] = set()  # Those that have asked the run to stop.
        self._is_deferring, self._began = False, time.monotonic()
        self._due = self._began + _SHORTEST_WAIT

    def result[B: Body](self, source: Source, body: B, settings: list[Settings]) -> Fitted[B]:
        return Fitted(source.rows.schema, body, self.seed, settings, self.journal.history)

    def remember(self, name: str, compute: Callable[[], float]) -> float:
        if name not in self.journal.figures:
            self.journal.figures[name] = figure = ranks.agree(compute())
            self._add({"stage": name, "held_out_score": figure})
        return self.journal.figures[name]

    def _add(self, record: Record) -> None:
        self.journal.history.append(record)
        if self._callbacks and self._learner is not None:
            asks = tell(self._callbacks, record, partial(self._view, self._learner))
            self.is_stopped = any(ranks.gather(asks))

    def train(self, stage: Stage) -> None:
        self._learner, has_ended = stage.learner, stage.should_stop
        stage = replace(stage, should_stop=lambda: self.is_stopped or has_ended())
        done = self.journal.done.get(stage.name, 0)
        if done:
            saved = self.journal.states[stage.name][ranks.mine()]
            for name, tensor in stage.learner.state().items():
                tensor.copy_(saved[name])
            stage.learner.restored()
        history = self.journal.history  # It may have run ahead of the saved state.
        history[:] = [
            x for x in history if x["stage"] != stage.name or int(x.get("update", 0)) <= done
        ]
        callbacks: list[loop.Callback] = [self._record]
        with ExitStack() as stack:
            if self._verbose and done < stage.n_updates:
                callbacks.append(stack.enter_context(_progress_bar(stage, done)))
            if self._save is not None:
                stack.enter_context(self._deferring_interrupts())
                callbacks.append(self._checkpoint)
            loop.train(stage, callbacks, done)
        if self._signals:  # One came after the last update.
            raise KeyboardInterrupt

    def _record(self, stage: Stage, done: int, measures: Measures | None) -> None:
        if measures is not None:
            self._add({"stage": stage.name, "update": done, **measures})

    def _checkpoint(self, stage: Stage, done: int, measures: Measures | None) -> None:
        if ranks.count() > 1 and measures is None:  # Ranks must agree, which costs a message.
            return
        reports = ranks.gather((bool(self._signals), time.monotonic() >= self._due))
        interrupted, late = map(any, zip(*reports, strict=True))
        if interrupted or late or done == stage.n_updates or stage.should_stop():
            self.journal.states.pop(stage.name, None)  # A large model has no room for two copies.
            state = {name: tensor.cpu().clone() for name, tensor in stage.learner.state().items()}
            self.journal.done[stage.name] = done
            self.journal.states[stage.name] = ranks.gather(state)
        if interrupted:
            raise KeyboardInterrupt
        if late and self._save is not None:
            before = time.monotonic()
            self._save()
            now = time.monotonic()
            wait = min(_LONGEST_WAIT, max(_SHORTEST_WAIT, (now - self._began) / 4))
            self._due = now + max(wait, _WAIT_A_SECOND_SAVING * (now - before))

    @contextmanager
    def saving_on_interrupt(self) -> Iterator[None]:
        """Write a checkpoint before Ctrl-C or SIGTERM takes its usual effect."""
        if self._save is None:
            yield
            return
        handlers = _stopping_handlers()
        try:
            for number in handlers:
                signal.signal(number, self._interrupt)
            yield
        except KeyboardInterrupt:
            if self.journal.done:
                with self._deferring_interrupts():  # A second signal must not spoil the saving.
                    self._save()
            raise
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
                if number in self._signals and handler is signal.SIG_DFL:
                    signal.raise_signal(number)

    def _interrupt(self, number: int, frame: object) -> None:
        # Python drops an exception that is raised in a finaliser, so the signal is noted too.
        self._signals.add(number)
        if not self._is_deferring:
            raise KeyboardInterrupt

    @contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        """Make signals wait for the end of an update, so that the checkpoint is consistent."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False


def _stopping_handlers() -> dict[int, Any]:
    """Return the handlers by which Ctrl-C and SIGTERM would now stop the program.

    A signal that is ignored, or that the program handles in its own way, is left alone.
    """
    if threading.current_thread() is not threading.main_thread():
        return {}
    stopping = signal.SIG_DFL, signal.default_int_handler
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    return {number: handler for number, handler in handlers.items() if handler in stopping}


@contextmanager
def _progress_bar(stage: Stage, done: int) -> Iterator[loop.Callback]:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn()
    time_left = TimeRemainingColumn(elapsed_when_finished=True)
    # Redrawn from the loop: a refresh thread would take the interpreter's lock from it.
    with Progress(*columns, time_left, console=Console(stderr=True), auto_refresh=False) as bar:
        task, drawn_at = bar.add_task(stage.name, total=stage.n_updates, completed=done), 0.0

        def advance(stage: Stage, done: int, measures: Measures | None) -> None:
            nonlocal drawn_at
            if done == stage.n_updates or time.monotonic() - drawn_at > 0.2:
                bar.update(task, completed=done, refresh=True)
                drawn_at = time.monotonic()

        yield advance


def as_columns(history: list[Record]) -> dict[str, list[Any]]:
    """A list for each figure, with NaN where a stage does not measure it."""
    names = dict.fromkeys(name for entry in history for name in entry)
    return {name: [entry.get(name, float("nan")) for entry in history] for name in names}
