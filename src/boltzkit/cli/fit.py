"""The `fit` command."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

import boltzkit

from ..atomic import check_output
from .options import (
    DataPath,
    Focus,
    Labels,
    Reader,
    Seed,
    labelled_rows,
    pairs,
    read_labels,
    reads_data,
    split_targets,
)

_MOST_NUMBERED_CLASSES = 20
_FOR_ANY_MODEL = {"n_updates", "random_state", "visible", "batch_size"}
_TYPES_OF_TABLES = {"auto", "ordered", "categorical", "ignored"}


class Kind(StrEnum):
    RBM = "rbm"
    BM = "bm"
    DBN = "dbn"
    DBM = "dbm"
    AUTOENCODER = "autoencoder"


class Task(StrEnum):
    CLASSIFY = "classify"
    REGRESS = "regress"


_CLASSES = {
    Kind.RBM: "RBM",
    Kind.BM: "BoltzmannMachine",
    Kind.DBN: "DBN",
    Kind.DBM: "DBM",
    Kind.AUTOENCODER: "DBNAutoencoder",
    Task.CLASSIFY: "DBNClassifier",
    Task.REGRESS: "DBNRegressor",
}


@reads_data
def fit(
    read: Reader,
    data: DataPath,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    model: Annotated[
        Kind | None, Option(help="[default: bm for a table, dbn with a target, else rbm]")
    ] = None,
    hidden: Annotated[
        str | None, Option(metavar="N[,N...]", help="The size of each hidden layer.")
    ] = None,
    updates: Annotated[int | None, Option(help="Updates for each layer.")] = None,
    seed: Seed = None,
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A column to predict. Repeatable.")
    ] = None,
    labels: Labels = None,
    task: Annotated[
        Task | None, Option(help="[default: classify text, or up to 20 whole numbers]")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Finish a run that was stopped.")] = False,
    visible: Annotated[
        list[str] | None,
        Option(
            metavar="[COLUMN=]TYPE",
            help="binary, spin, categorical, ordered or gaussian. Repeatable.",
        ),
    ] = None,
    hidden_type: Annotated[
        str | None, Option(help="binary, spin, gaussian, relu or drelu.")
    ] = None,
    rule: Annotated[
        str | None,
        Option(help="pcd, cd, exact, cross_entropy, mse or pseudo_likelihood; or a list."),
    ] = None,
    fine_tune: Annotated[str | None, Option(help="backprop or wake_sleep.")] = None,
    fine_tune_updates: Annotated[int | None, Option(help="Updates after pre-training.")] = None,
    batch_size: Annotated[int | None, Option(help="Rows for each update.")] = None,
    sweeps: Annotated[int | None, Option(help="Gibbs sweeps for each update.")] = None,
    optimizer: Annotated[str | None, Option(help="preconditioned, sgd, rmsprop or adam.")] = None,
    learning_rate: Annotated[float | None, Option(help="At the start; it falls to zero.")] = None,
    l1: Annotated[float | None, Option(help="The L1 penalty.")] = None,
    l2: Annotated[float | None, Option(help="The L2 penalty.")] = None,
    reweight: Annotated[
        float | None,
        Option(
            metavar="IDENTITY",
            help="Down-weight rows this alike.  [default: 0.8 for an alignment with no target]",
        ),
    ] = None,
    no_reweight: Annotated[
        bool, Option("--no-reweight", help="Give all sequences the same weight.")
    ] = False,
    focus: Focus = None,
    alphabet: Annotated[
        str | None, Option(help="protein, rna, dna, or the letters of an alignment.")
    ] = None,
    max_row_gaps: Annotated[
        float | None, Option(metavar="SHARE", help="Leave out sequences with more gaps.")
    ] = None,
    max_site_gaps: Annotated[
        float | None, Option(metavar="SHARE", help="Then leave out sites with more gaps.")
    ] = None,
    ignore_gaps: Annotated[
        bool, Option("--ignore-gaps", help="Take gaps as unknown residues, not as a letter.")
    ] = False,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Train a model. Settings that are not given are chosen from the data.

    Progress is kept in OUTPUT.checkpoint until the run ends.

    \b
    Examples:
      boltzkit fit penguins.csv -o penguins.safetensors
      boltzkit fit family.a2m -o potts.safetensors --model bm --rule pseudo_likelihood
      boltzkit fit penguins.csv -o species.safetensors --target species
    """
    if no_reweight and reweight is not None:
        raise BadParameter("Give --reweight or --no-reweight, and not both.")
    if labels is not None and max_row_gaps is not None:
        raise BadParameter("--max-row-gaps would part the rows from their --labels. Leave it out.")
    checkpoint = output.with_name(output.name + ".checkpoint")
    for path in (output, checkpoint):
        check_output(path, [data, *([labels] if labels else [])])
    if checkpoint.exists() and not resume:
        raise ValueError(
            f"{checkpoint} holds an unfinished run. Add --resume, or delete it to start afresh."
        )
    if resume and not checkpoint.exists():
        raise ValueError(
            f"There is no {checkpoint} to resume from: the run has finished, or never began. "
            "Leave out --resume to train afresh."
        )
    stopped = _stopped_run(checkpoint, output) if resume else None
    of_family = {
        "focus": focus, "alphabet": alphabet, "max_row_gaps": max_row_gaps,
        "max_site_gaps": max_site_gaps, "ignore_gaps": ignore_gaps or None,
    }  # fmt: skip
    X = read(data) if _began_on_bare_rows(stopped) else read.for_training(data, of_family)
    y = None if labels is None else read_labels(labels)
    if isinstance(X, boltzkit.Alignment):
        if reweight is None and not no_reweight and y is None:
            reweight = X.identity
        X = replace(X, identity=reweight)
    if target:
        X, y = split_targets(X, target)
    if y is not None:
        if model not in (None, Kind.DBN):
            raise ValueError("Only --model dbn predicts a target. Use it, or leave out the target.")
        X, y = labelled_rows(X, y)

    if stopped is not None:
        estimator = stopped
    else:
        given = {
            "n_updates": updates, "random_state": seed, "hidden": hidden_type,
            "fine_tune": fine_tune,
            "rule": rule.split(",") if rule and "," in rule else rule, "visible": _types(visible),
            "n_fine_tune_updates": fine_tune_updates, "batch_size": batch_size, "n_sweeps": sweeps,
            "optimizer": optimizer, "learning_rate": learning_rate, "l1": l1, "l2": l2,
        }  # fmt: skip
        if y is None and model is None and hidden is None and _is_for_table(X, given):
            estimator = _table_estimator(X, given)
        else:
            kind = (model or Kind.RBM) if y is None else (task or _task_for(y))
            estimator = _estimator(kind, hidden, given)
    estimator.set_params(checkpoint=checkpoint, verbose=not quiet, device=device)
    weights = None if reweight is None else boltzkit.sequence_weights(X, reweight)
    with _processes(device) as rank, _stopping_hint(checkpoint):
        estimator.set_params(distributed=rank is not None)
        (estimator.resume if resume else estimator.fit)(X, y, sample_weight=weights)
        estimator._model.identity = reweight
        if not rank:
            estimator.set_params(checkpoint=None, verbose=False, distributed=False).save(output)
            checkpoint.unlink(missing_ok=True)
            print(f"Wrote {output}")


def _stopped_run(checkpoint: Path, output: Path) -> Any:
    """Load a checkpoint. `resume` then checks the data, if the file says what it was."""
    estimator = boltzkit.load(checkpoint, "cpu")
    if estimator.__sklearn_is_fitted__() and not estimator._model.fingerprint:
        raise ValueError(
            f"{checkpoint} holds a finished model that does not record its data. If it is the "
            f"one you want, rename it to {output}. If not, delete it and leave out --resume."
        )
    return estimator


def _began_on_bare_rows(stopped: Any) -> bool:
    """A checkpoint of format 1 or 2 knows no residue numbers, nor weights that nobody asked for."""
    return hasattr(stopped, "_stopped") and stopped._stopped.run.schema is None


def _task_for(y: Any) -> Task:
    if y.ndim == 2:
        return Task.REGRESS
    few = y.dtype.kind not in "iuf" or (
        (y % 1 == 0).all() and y.nunique() <= _MOST_NUMBERED_CLASSES
    )
    return Task.CLASSIFY if few else Task.REGRESS


def _types(visible: list[str] | None) -> str | dict[str, str] | None:
    if not visible:
        return None
    return (
        visible[0] if len(visible) == 1 and "=" not in visible[0] else pairs("--visible", visible)
    )


def _is_for_table(X: Any, given: dict[str, Any]) -> bool:
    """Whether named columns hold more than bits, and no option is one for an RBM."""
    types = given["visible"] or {}
    stated = types.values() if isinstance(types, dict) else [types]
    asks = {name for name, value in given.items() if value is not None}
    if not hasattr(X, "columns") or set(stated) - _TYPES_OF_TABLES or asks - _FOR_ANY_MODEL:
        return False
    counts, is_number = X.nunique().to_numpy(), [dtype.kind in "iuf" for dtype in X.dtypes]
    return bool(((counts > 2) & (is_number | (counts <= len(X) / 2))).any())


def _table_estimator(X: Any, given: dict[str, Any]) -> Any:
    from ..estimators.imputer import model_for

    estimator = model_for(X)
    if isinstance(estimator.visible, dict) and isinstance(given["visible"], dict):
        given = given | {"visible": estimator.visible | given["visible"]}
    return estimator.set_params(**{name: x for name, x in given.items() if x is not None})


def _estimator(kind: Kind | Task, hidden: str | None, given: dict[str, Any]) -> Any:
    estimator = getattr(boltzkit, _CLASSES[kind])()
    known = estimator.get_params()
    if hidden is not None:
        if not all(size.strip().isdecimal() for size in hidden.split(",")):
            raise ValueError(
                f"--hidden takes whole numbers, such as 500 or 500,500, but got {hidden!r}."
            )
        sizes = tuple(map(int, hidden.split(",")))
        if "n_hidden" in known and len(sizes) > 1:
            raise ValueError(
                f"--model {kind} has one hidden layer. Give one size, or use --model dbn or dbm."
            )
        given |= {"n_hidden": sizes[0]} if "n_hidden" in known else {"hidden_sizes": sizes}
    given = {name: value for name, value in given.items() if value is not None}
    if given.keys() - known:
        raise ValueError(
            f"--model {kind} has no fine-tuning. Leave those options out, or use --model dbn."
        )
    return estimator.set_params(**given)


@contextmanager
def _stopping_hint(checkpoint: Path) -> Iterator[None]:
    """A batch system's SIGTERM saves a checkpoint, as Ctrl-C does."""
    # SIGINT itself would not do, since a script's background jobs ignore it.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint.exists():
            print("Stopped. Add --resume to the same command to go on.", file=sys.stderr)
        else:
            print("Stopped, with no progress to keep.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _processes(device: str) -> Iterator[int | None]:
    """Join the other processes under `torchrun`. Yields this one's rank, or None if alone."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "MASTER_ADDR" not in os.environ:
        yield None
        return
    import torch
    import torch.distributed as distributed

    from ..backends import devices

    if device.startswith("cuda"):  # Each process takes its own GPU.
        own = devices.resolve(
            device if ":" in device else f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
        )
        torch.cuda.set_device(own)
    distributed.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    yield distributed.get_rank()
    distributed.destroy_process_group()
