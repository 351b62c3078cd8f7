"""Write files so that a kill or a full disk leaves the previous one whole."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty temporary file that takes the place of `path` if the block succeeds.

    The temporary name ends as `path` does, for writers that go by the extension.
    """
    check_output(path)
    target = Path(path).resolve()
    # Only the end of the name is kept, so that a long name stays within the system's limit.
    temporary = target.with_name(f".partial-{secrets.token_hex(4)}-{Path(path).name[-48:]}")
    temporary.touch(exist_ok=False)
    try:
        if target.exists():
            # Some file systems have no modes.
            with suppress(OSError):
                shutil.copymode(target, temporary)
        yield temporary
        _sync(temporary, os.O_RDWR)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    # This makes the rename outlast a power cut. Windows cannot open a folder.
    with suppress(OSError):
        _sync(target.parent, os.O_RDONLY)


def check_output(
    path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()
) -> None:
    """Raise ValueError unless `path` can be written without destroying one of `inputs`."""
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"The output {path} is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise ValueError(f"The folder {target.parent} does not exist. Create it, or pick another.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise ValueError(f"The folder {target.parent} is not writable. Pick another.")
    for source in map(Path, inputs):
        if target.exists() and source.exists() and target.samefile(source):
            raise ValueError(f"The output {path} is the input {source}. Give another name.")
    if target.exists() and not target.is_file():
        raise ValueError(f"The output {path} is not a regular file. Give another name.")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"The output {path} is read-only. Give another name.")


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
