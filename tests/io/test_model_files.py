"""Model files and checkpoints."""

import copy
import json
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from examples import MODELS, digits, outputs, people, task
from safetensors import safe_open
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import boltzkit
from boltzkit import DBN, RBM, BoltzmannMachine
from boltzkit.estimators import run
from boltzkit.estimators.run import Run
from boltzkit.io.model_files import records
from boltzkit.learning import loop
from boltzkit.learning.settings import Settings
from boltzkit.recipes import defaults, penalties

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).parents[1] / f"format_{n}" for n in (1, 2, 3))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_same_model(name, tmp_path):
    X, y = task(name)
    model = MODELS[name]().fit(X, y)
    model.save(tmp_path / "model")
    loaded = boltzkit.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params(), loaded.settings_) == (
        type(model),
        model.get_params(),
        model.settings_,
    )
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.history_), pd.DataFrame(model.history_))
    np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X))
    pd.testing.assert_frame_equal(loaded.impute(X), model.impute(X))
    if name in ("rbm", "bm", "dbm", "dbn", "generative"):
        pd.testing.assert_frame_equal(loaded.sample(5, n_sweeps=9), model.sample(5, n_sweeps=9))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("folder", [FORMAT_1, FORMAT_2, FORMAT_3], ids=lambda x: x.name)
def test_older_formats_still_open(folder, name, tmp_path):
    """These files are never written again: they stand for the ones that users have."""
    rows = pd.read_json(FORMAT_1 / "rows.json")
    wanted = json.loads((folder / "outputs.json").read_text())[name]
    model = boltzkit.load(folder / f"{name}.safetensors")
    np.testing.assert_allclose(outputs(model, rows), wanted, atol=0.02, rtol=1e-4)
    model.save(tmp_path / "again")
    np.testing.assert_array_equal(
        outputs(boltzkit.load(tmp_path / "again"), rows), outputs(model, rows)
    )


def test_formats_1_and_2_hold_the_same_columns():
    first, second = (
        boltzkit.load(x / "rbm.safetensors")._model.schema for x in (FORMAT_1, FORMAT_2)
    )
    assert first.columns == second.columns


def test_settings_that_name_the_reach_of_a_penalty_open(tmp_path, monkeypatch):
    model = RBM(2, n_updates=1).fit(np.eye(3))
    name, fields, build = records._RECORDS[Settings]
    earlier = records.Record(name, fields | {"l1_reach": "l1"}, build)
    with monkeypatch.context() as patch:
        patch.setitem(records._RECORDS, Settings, earlier)
        model.save(tmp_path / "model")
    assert b"l1_reach" in (tmp_path / "model").read_bytes()
    assert boltzkit.load(tmp_path / "model").settings_ == model.settings_


def test_equal_labels_of_other_types_stay_apart(tmp_path):
    frame = pd.DataFrame({"a": [False, True] * 5, "b": pd.Series([0, 1] * 5, dtype=object)})
    RBM(2, n_updates=1).fit(frame).save(tmp_path / "model")
    columns = boltzkit.load(tmp_path / "model")._model.schema.columns
    assert [type(column.labels[0]) for column in columns] == [bool, int]


def test_a_loaded_model_does_not_follow_its_file(tmp_path):
    RBM(3, n_updates=1).fit(np.eye(4)).save(tmp_path / "model")
    model = boltzkit.load(tmp_path / "model")
    before = model.weights_
    with (tmp_path / "model").open("r+b") as file:
        file.write(bytes((tmp_path / "model").stat().st_size))
    np.testing.assert_array_equal(model.weights_, before)
    assert (model.partial_fit(np.eye(4)).weights_ != before).any()


@pytest.mark.parametrize("name", ["rbm", "classifier"])
def test_a_format_1_checkpoint_still_resumes(name, tmp_path, monkeypatch):
    """Each was stopped eight updates before its end. Every tensor of every stage must carry on."""
    stopped, (X, y) = (
        boltzkit.load(shutil.copy(FORMAT_1 / f"{name}.checkpoint", tmp_path)),
        task(name),
    )
    saved, train, starts = copy.deepcopy(stopped._stopped.run.journal.states), loop.train, []

    def checking(stage, callbacks, done):
        state = stage.learner.state()
        for key, tensor in saved[stage.name][0].items():
            if ".pairs." not in key:  # Format 1 has none of these.
                np.testing.assert_array_equal(state[key], tensor, key)
        starts.append(done)
        train(stage, callbacks, done)

    with monkeypatch.context() as patches:
        patches.setattr(loop, "train", checking)
        model = stopped.resume(X, y)
    assert starts == [60] * (len(saved) - 1) + [52]
    assert model.history_["update"][-1] == 60
    # The same run, unbroken. A machine's chains now draw other numbers in its last updates.
    unbroken = boltzkit.load(FORMAT_1 / f"{name}.safetensors")
    assert model.score(X, y) == pytest.approx(unbroken.score(X, y), abs=0.15)
    if name == "classifier":
        np.testing.assert_allclose(outputs(model, X), outputs(unbroken, X), atol=1e-5)


def test_a_new_process_needs_only_the_file(tmp_path):
    model = RBM(24, n_updates=30).fit(people(60))
    model.save(tmp_path / "model")
    code = (
        "import boltzkit, sys; print(boltzkit.load(sys.argv[1]).sample(3, random_state=1).to_csv())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model"], text=True)
    assert printed.split() == model.sample(3, random_state=1).to_csv().split()


def test_a_file_from_a_missing_gpu_opens_on_the_cpu(tmp_path):
    model = RBM(3, n_updates=1).fit(np.eye(4))
    model.set_params(device="cuda:99").save(tmp_path / "model")
    loaded = boltzkit.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.transform(np.eye(4)), model.transform(np.eye(4)))
    assert loaded.partial_fit(np.eye(4)).device == "auto"


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("model", [RBM(64), BoltzmannMachine(), DBN((64, 8))], ids=repr)
def test_no_training_row_is_saved(model, method, tmp_path):
    """These models know their rows by heart, and their chains sit on them."""
    X = digits()[0][:20]
    model = clone(model).set_params(n_updates=400, l2=0, random_state=0)
    if method == "fit" or not hasattr(model, method):
        model.fit(X)
    else:
        for _ in range(400):
            model.partial_fit(X)
    model.save(tmp_path / "model")
    for tensor in safetensors.numpy.load_file(tmp_path / "model").values():
        if tensor.ndim == 2 and tensor.shape[1] >= 64:
            assert not (np.abs(tensor[:, None, :64] - X) < 0.01).all(2).any()


def test_no_name_and_no_removed_label_is_saved(tmp_path):
    table = people(600).astype({"city": "category"}).query("city != 'Pune'")[:450]
    table["visitor"] = [f"Person {i // 3}" for i in range(450)]
    with pytest.warns(UserWarning, match="visitor"):
        RBM(4, n_updates=5).fit(table).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"Oslo" in content
    assert b"Pune" not in content
    assert b"Person" not in content


@dataclass(eq=False, repr=False)
class Tagged(RBM):
    tag: str = ""


def test_a_subclass_comes_back(tmp_path, monkeypatch):
    model = Tagged(3, tag="mine", n_updates=1).fit(np.eye(4))
    model.save(tmp_path / "model")
    loaded = boltzkit.load(tmp_path / "model")
    assert (type(loaded), loaded.tag) == (Tagged, "mine")
    monkeypatch.setattr(Tagged, "__module__", "elsewhere")
    with pytest.warns(UserWarning, match="Tagged"):
        np.testing.assert_array_equal(boltzkit.load(tmp_path / "model").weights_, model.weights_)


def test_a_history_too_long_for_the_header_comes_back(tmp_path):
    model = RBM(3).partial_fit(np.eye(4))
    model._model.history[:] = [{"stage": "x" * 10**6, "update": i} for i in range(110)]
    model.save(tmp_path / "model")
    assert boltzkit.load(tmp_path / "model").history_ == model.history_


def rewritten(path, change):
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["boltzkit"])
    change(header)
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(path), path, {"boltzkit": json.dumps(header)}
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x55"), "altered"),
        (lambda path: rewritten(path, lambda x: x["content"].update(kind="DBM")), "altered"),
        (lambda path: safetensors.numpy.save_file({"x": np.zeros(1)}, path), "not a boltzkit"),
        (lambda path: pd.to_pickle([1], path), "not a boltzkit"),
        (lambda path: rewritten(path, lambda x: x.update(format=4)), "Upgrade"),
    ],
)
def test_a_bad_file_is_refused(damage, message, tmp_path):
    RBM(3, n_updates=1).fit(np.eye(4)).save(tmp_path / "model")
    damage(tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        boltzkit.load(tmp_path / "model")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def half_write(tensors, path, metadata):
        path.write_bytes(safetensors.numpy.save(tensors, metadata)[:100])
        raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")

    model = RBM(3, n_updates=1).fit(np.eye(4))
    model.save(tmp_path / "model")
    monkeypatch.setattr(safetensors.numpy, "save_file", half_write)
    with pytest.raises(OSError, match="space"):
        RBM(5, n_updates=1).fit(np.eye(4)).save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    np.testing.assert_array_equal(boltzkit.load(tmp_path / "model").weights_, model.weights_)


def stop_every(monkeypatch, n_updates, stop):
    record, count = Run._record, iter(range(1, 10**9))

    def recording(*arguments):
        if next(count) % n_updates == 0:
            stop()
        record(*arguments)

    monkeypatch.setattr(Run, "_record", recording)


def fit_with_stops(model, X, y, stopped_by):
    """The finished model, and how often it had to be resumed."""
    method = model.fit
    for n_stops in range(50):
        try:
            return method(X, y), n_stops
        except stopped_by:
            method = boltzkit.load(model.checkpoint).resume
    raise AssertionError("The run makes no progress.")


@pytest.mark.parametrize("name", MODELS)
def test_a_resumed_run_equals_an_unbroken_one(name, tmp_path, monkeypatch):
    X, y = task(name)
    wanted = MODELS[name]().fit(X, y)
    stop_every(monkeypatch, 27, lambda: signal.raise_signal(signal.SIGINT))
    model, n_stops = fit_with_stops(
        MODELS[name]().set_params(checkpoint=tmp_path / "run"), X, y, KeyboardInterrupt
    )
    assert n_stops >= 2
    np.testing.assert_array_equal(outputs(model, X), outputs(wanted, X))
    pd.testing.assert_frame_equal(pd.DataFrame(model.history_), pd.DataFrame(wanted.history_))
    np.testing.assert_array_equal(
        outputs(boltzkit.load(tmp_path / "run").resume(X, y), X), outputs(wanted, X)
    )


def test_a_crash_during_the_search_resumes_from_the_last_interval(tmp_path, monkeypatch):
    X = digits()[0][:150, 16:36]
    monkeypatch.setattr(defaults, "n_updates", lambda *_: 400)
    monkeypatch.setattr(penalties, "_LEAST_WORK", 0)
    wanted = RBM(16, n_sweeps=2, random_state=0).fit(X)
    assert len(set(wanted.history_["stage"])) > 4
    monkeypatch.setattr(run, "_SHORTEST_WAIT", 0.01)
    monkeypatch.setattr(run, "_LONGEST_WAIT", 0.01)
    monkeypatch.setattr(run, "_WAIT_A_SECOND_SAVING", 2)
    stop_every(monkeypatch, 300, lambda: 1 / 0)
    model, n_stops = fit_with_stops(
        RBM(16, n_sweeps=2, random_state=0, checkpoint=tmp_path / "run"), X, None, ZeroDivisionError
    )
    assert n_stops >= 2
    np.testing.assert_array_equal(model.weights_, wanted.weights_)


def test_a_copy_never_replaces_a_finished_model(tmp_path):
    X, path = digits()[0][:60, 20:30], tmp_path / "run"
    model = RBM(4, n_updates=5, checkpoint=path).fit(X)
    before = path.read_bytes()
    for estimator in (boltzkit.load(path), model, RBM(4, n_updates=5, checkpoint=path)):
        cross_val_score(estimator, X, cv=2)
    boltzkit.load(path).fit(X[:9])
    copy.deepcopy(model).fit(X[:9])
    assert path.read_bytes() == before
    with pytest.raises(ValueError, match="other data"):
        boltzkit.load(path).resume(X[:9])


def test_a_checkpoint_says_what_it_needs(tmp_path, monkeypatch):
    X = digits()[0]
    stop_every(monkeypatch, 5, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        RBM(4, n_updates=50, checkpoint=tmp_path / "run").fit(X)
    with pytest.raises(ValueError, match="other data"):
        boltzkit.load(tmp_path / "run").resume(X[::-1])
    for setting in ({"n_hidden": 5}, {"optimizer": "adam"}, {"n_updates": 60}):
        with pytest.raises(ValueError, match=f"began with {next(iter(setting))}="):
            boltzkit.load(tmp_path / "run").set_params(**setting).resume(X)
    with pytest.raises(ValueError, match="resume"):
        boltzkit.load(tmp_path / "run").transform(X)
    with pytest.raises(ValueError, match="folder"):
        RBM(checkpoint=tmp_path / "no" / "run").fit(X)
