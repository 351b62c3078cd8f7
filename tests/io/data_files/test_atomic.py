import errno
import os
import subprocess
import sys

import pytest

from boltzkit.atomic import check_output, replacing


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "model.bin"
    path.write_text("old")
    return path


def test_the_file_changes_only_at_the_end(old):
    with replacing(old) as temporary:
        temporary.write_text("new")
        assert (temporary.parent, temporary.suffix) == (old.parent, ".bin")
        assert old.read_text() == "old"
    assert old.read_text() == "new"
    assert list(old.parent.iterdir()) == [old]


def test_a_full_disk_leaves_the_previous_file(old, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"), replacing(old) as temporary:
        temporary.write_text("ne")
    assert old.read_text() == "old"
    assert list(old.parent.iterdir()) == [old]


def test_sudden_death_leaves_the_previous_file(old):
    script = (
        "import os, sys; from boltzkit.atomic import replacing\n"
        "with replacing(sys.argv[1]) as t: t.write_text('ne'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == 9
    assert old.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="needs modes and links")
def test_modes_and_links_are_kept(old):
    link, new = old.with_name("link"), old.with_name("new")
    link.symlink_to(old)
    usual = old.stat().st_mode
    old.chmod(0o600)
    for path in (link, new):
        with replacing(path) as temporary:
            temporary.write_text("new")
    assert link.is_symlink() and old.read_text() == "new"
    assert old.stat().st_mode & 0o777 == 0o600
    assert new.stat().st_mode == usual


def test_bad_outputs_are_refused(old, monkeypatch):
    check_output(old, [old.with_name("absent")])
    os.link(old, twin := old.with_name("twin"))
    for path, cause in [(old.parent, "a folder"), (old / "x", "not exist"), (twin, "the input")]:
        with pytest.raises(ValueError, match=cause):
            check_output(path, [old])
    # Modes would not stop the superuser.
    monkeypatch.setattr(os, "access", lambda path, mode: path.is_dir())
    with pytest.raises(ValueError, match="read-only"):
        check_output(old)
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(ValueError, match="not writable"):
        check_output(old)
