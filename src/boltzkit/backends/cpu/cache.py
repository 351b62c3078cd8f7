"""Keep compiled kernels on disk. Whatever is wrong with the disk costs only a compilation.

Numba's own cache numbers its files and lists them in an index. Two processes that write at once
can take the same number, and one then loads code for the other's processor or argument types.
Here each file is named after all that its code depends on, and begins with a checksum.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from ...atomic import replacing

# A kernel inlines code from other files, so a change in any of them makes it stale.
_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


class _Files:
    """They hold one function's compiled forms. Numba's key names the types and the processor."""

    def __init__(self, folder: str, stem: str) -> None:
        self._folder, self._stem = Path(folder), stem

    def _path(self, key: object) -> Path:
        depends_on = repr((key, _SOURCES, numba.__version__, llvmlite.__version__))
        digest = hashlib.sha256(depends_on.encode()).hexdigest()[:20]
        return self._folder / f"{self._stem}.{digest}.nbc"

    def load(self, key: object) -> object:
        """Return the saved code, or None if it is missing or damaged."""
        path = self._path(key)
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(code) if checksum == _checksum(path, code) else None

    def save(self, key: object, compiled: object) -> None:
        path, code = self._path(key), dumps(compiled)
        with replacing(path) as temporary:
            temporary.write_bytes(_checksum(path, code) + code)


class _Cache(FunctionCache):
    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base)

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError, ValueError):  # The disk is full, or may no longer be written to.
            super().save_overload(signature, compiled)


def cache_for(function: Callable) -> FunctionCache | NullCache:
    """Return what a Numba dispatcher or C callback of this function takes as its `_cache`."""
    try:
        return _Cache(function)
    except RuntimeError:  # No folder is writable, so each process compiles.
        return NullCache()
