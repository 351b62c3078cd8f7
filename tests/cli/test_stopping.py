"""Signals stop a run at a checkpoint, and only that run's data can finish it."""

import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from examples import digits

import boltzkit
from boltzkit import cli
from boltzkit.estimators.run import Run
from boltzkit.learning import loop

FIT = ["fit", "bits.npy", "--hidden", "4", "--updates", "40", "--seed", "0", "-q", "-o"]


@pytest.fixture(autouse=True)
def _background_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("bits.npy", digits()[0][:100])
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def terminate_in_update(patch, number):
    def recording(run, stage, done, measures):
        if done == number:
            signal.raise_signal(signal.SIGTERM)

    patch.setattr(Run, "_record", recording)


def terminate_after_stage(patch):
    train = Run.train
    patch.setattr(Run, "train", lambda *x: (train(*x), signal.raise_signal(signal.SIGTERM)))


def terminate_twice(patch):
    terminate_in_update(patch, 7)
    save = boltzkit.RBM.save
    patch.setattr(boltzkit.RBM, "save", lambda *x: (signal.raise_signal(signal.SIGTERM), save(*x)))


def terminate_where_exceptions_are_lost(patch):
    train = Run.train

    def swallowing(*arguments):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        train(*arguments)

    patch.setattr(Run, "train", swallowing)


@pytest.mark.parametrize(
    ("terminate", "n_done"),
    [
        (lambda patch: terminate_in_update(patch, 7), 7),
        (terminate_after_stage, 40),
        (terminate_twice, 7),
        (terminate_where_exceptions_are_lost, 1),
    ],
)
def test_sigterm_stops_a_background_command_at_a_checkpoint(terminate, n_done, capsys):
    with pytest.MonkeyPatch.context() as patch:
        terminate(patch)
        assert cli.run([*FIT, "model"]) == 130
    assert "--resume" in capsys.readouterr().err
    assert not Path("model").exists()
    assert list(boltzkit.load("model.checkpoint")._stopped.run.journal.done.values()) == [n_done]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert cli.run([*FIT, "model", "--resume"]) == cli.run([*FIT, "whole"]) == 0
    np.testing.assert_array_equal(boltzkit.load("model").weights_, boltzkit.load("whole").weights_)


def test_sigterm_ends_a_program_after_the_checkpoint():
    script = """
import signal, numpy, boltzkit
from boltzkit.estimators.run import Run
Run._record = lambda run, stage, done, _: done == 7 and signal.raise_signal(signal.SIGTERM)
boltzkit.RBM(4, n_updates=40, checkpoint="run").fit(numpy.load("bits.npy"))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGTERM
    assert list(boltzkit.load("run")._stopped.run.journal.done.values()) == [7]


def test_an_ignored_ctrl_c_stays_ignored(monkeypatch):
    train = loop.train
    monkeypatch.setattr(loop, "train", lambda *x: (signal.raise_signal(signal.SIGINT), train(*x)))
    assert cli.run([*FIT, "model"]) == 0


def test_an_older_output_is_no_run_to_resume(capsys):
    assert cli.run([*FIT, "model"]) == 0
    before = Path("model").read_bytes()
    np.save("bits.npy", digits()[0][100:200])
    assert cli.run([*FIT, "model", "--resume"]) == 1
    assert "Leave out --resume" in capsys.readouterr().err
    assert Path("model").read_bytes() == before


@pytest.mark.parametrize("records_its_data", [True, False])
def test_a_finished_checkpoint_is_not_passed_off_for_other_data(records_its_data, capsys):
    model = boltzkit.RBM(4, n_updates=5, checkpoint="run" if records_its_data else None)
    model.fit(np.load("bits.npy")).save("model.checkpoint")
    np.save("other.npy", digits()[0][100:200])
    assert cli.run(["fit", "other.npy", "-o", "model", "--resume"]) == 1
    assert ("other data" if records_its_data else "rename it") in capsys.readouterr().err
    assert not Path("model").exists()
    assert cli.run([*FIT, "model", "--resume"]) == (0 if records_its_data else 1)


def test_torchrun_asks_for_a_shared_fit_that_the_model_does_not_keep(monkeypatch):
    asked, fit = [], boltzkit.RBM.fit

    def fitting_alone(model, *arguments, **keywords):
        asked.append(model.distributed)
        fit(model.set_params(distributed=False), *arguments, **keywords)
        return model.set_params(distributed=asked[-1])

    monkeypatch.setattr(boltzkit.RBM, "fit", fitting_alone)
    for rank in (None, 0):
        monkeypatch.setattr(cli.fit, "_processes", lambda _, rank=rank: nullcontext(rank))
        assert cli.run([*FIT, "model"]) == 0
        assert not boltzkit.load("model").distributed
    assert asked == [False, True]
