"""Bytes and text in files that may be compressed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .limits import check_size, size_limit

_BYTES_AT_ONCE, _FIX = 2**20, "unpack it first"
_MODULES: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_MODULES, ".zip")


def plain_name(path: Path) -> str:
    """Return the file's name without the extension of its compression."""
    return path.stem if is_compressed(path) else path.name


def content_name(path: Path) -> str:
    """Return the name of what an existing file holds: `data.zip` may hold `data.csv`."""
    if path.suffix.lower() != ".zip" or Path(path.stem).suffix:
        return plain_name(path)
    with parsing("zip"), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return _only_member(names)


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Report a library's failure on a damaged file, which can take almost any type."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:100] or type(error).__name__
        raise ValueError(
            f"This is not a readable {kind} file ({detail}). "
            "Check its extension, or copy or save it again."
        ) from error


def read_bytes(path: Path) -> bytes:
    if not is_compressed(path):
        return path.read_bytes()
    suffix, limit, content = path.suffix.lower(), size_limit(path), io.BytesIO()
    with ExitStack() as stack:
        if suffix == ".zip":
            with parsing("zip"):
                archive = stack.enter_context(zipfile.ZipFile(path))
            member = archive.getinfo(_only_member(archive.namelist()))
            check_size(member.file_size, path, _FIX)
        with parsing(suffix):
            opened = archive.open(member) if suffix == ".zip" else _MODULES[suffix].open(path)
            stream = stack.enter_context(opened)
            while content.tell() <= limit and (part := stream.read(_BYTES_AT_ONCE)):
                content.write(part)
    check_size(content.tell(), path, _FIX)
    return content.getvalue()


def unpacked_size(path: Path, kind: str, stem: str | None = None) -> int:
    """Return the size of the files in a zip archive, or of the NumPy array named `stem`."""
    with parsing(kind), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    return sum(x.file_size for x in members if stem in (None, x.filename.removesuffix(".npy")))


def read_text(path: Path, encoding: str, zero_bytes: str = "") -> str:
    """Decode a file, with every kind of line end turned into a newline.

    The pattern `zero_bytes` matches those that are part of the file's format.
    """
    advice = (
        "Save it as UTF-8, or set the option 'encoding': "
        "cp1252 for Western Windows, utf-16 for Excel's Unicode text."
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding).read()
    except LookupError:
        raise ValueError(f"There is no text encoding {encoding!r}. {advice}") from None
    except UnicodeError:
        raise ValueError(f"The file is not {encoding} text. {advice}") from None
    if "\0" in text and "\0" in (text := re.sub(zero_bytes, "", text)):
        raise ValueError(f"The file holds zero bytes, so it is not {encoding} text. {advice}")
    return text.removeprefix("\ufeff")


def write_bytes(content: bytes, temporary: Path, path: Path) -> None:
    """Fill `temporary`, compressed as the final name `path` asks."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(path.stem, content)
    elif suffix == ".gz":
        # Without a time stamp, equal data gives equal files.
        temporary.write_bytes(gzip.compress(content, zlib.Z_DEFAULT_COMPRESSION, mtime=0))
    else:
        temporary.write_bytes(_MODULES[suffix].compress(content) if suffix in _MODULES else content)


def _only_member(names: list[str]) -> str:
    # macOS adds hidden entries to every archive.
    files = [name for name in names if not name.endswith("/") and Path(name).name[:1] != "."]
    if len(files) != 1:
        raise ValueError(f"The archive holds {len(files)} files. Unpack it and give one of them.")
    return files[0]
