"""The disk cache of compiled kernels is used when it is whole, and never trusted when it is not."""

import errno
import os
import platform
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from boltzkit.backends.cpu.launch import Kernel


def _double(task, n_tasks, values):
    for i in range(len(values)):
        values[i] *= 2


def is_loaded(dtype=np.float32):
    """Run a kernel as a new process would. Returns whether its code came from the disk."""
    kernel, values = Kernel(_double), np.arange(4, dtype=dtype)
    kernel(1, values)
    assert values.tolist() == [0, 2, 4, 6]
    return bool(kernel._entry.stats.cache_hits)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A function that lists the files of a new cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return lambda: sorted(path for path in tmp_path.rglob("*") if path.is_file())


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "zeros inside": lambda content: content[:600] + bytes(512) + content[1112:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_compiled_again_and_replaced(files, damage):
    assert not is_loaded()
    for path in files():
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert not is_loaded()
    assert is_loaded()


def test_code_that_was_compiled_for_something_else_is_never_run(files):
    is_loaded(np.float32), is_loaded(np.int64)
    first, second = (path for path in files() if path.suffix == ".nbc")
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1]), second.write_bytes(contents[0])
    assert not is_loaded(np.float32)
    assert not is_loaded(np.int64)


def test_a_full_disk_costs_only_the_compilation(files, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fail)
        assert not is_loaded()
    assert not files()
    assert not is_loaded()
    assert is_loaded()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_processors_that_share_a_cache_never_write_the_same_file(tmp_path):
    """Each starts from an empty cache, as two that start at the same moment do."""
    code = "from boltzkit.backends import random; print(random.streams(0, 2).tolist())"

    def run(processor, folder):
        settings = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": ""}
        settings |= {"NUMBA_CACHE_DIR": str(tmp_path / folder)}
        subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)
        return {path.name: path.stat().st_ino for path in (tmp_path / folder).rglob("*.nb?")}

    older, newer = run("x86-64", "first"), run("nehalem", "second")
    assert older
    assert not older.keys() & newer.keys()
    assert run("x86-64", "first") == older  # A later process finds its code, and writes nothing.
