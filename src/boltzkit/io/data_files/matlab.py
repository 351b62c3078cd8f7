"""MATLAB's files: format 7.3 through h5py, and the older ones through SciPy."""

import inspect
import io
import math
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse

from .arrays import checked_rows
from .limits import check_size, size_limit
from .options import Options, pick
from .streams import parsing
from .values import Data, as_numbers

_NUMERIC = re.compile(r"double|single|logical|u?int\d+")
_FIX = "save the array as a sparse matrix, or with '-v6'"
_MOST_COLUMNS_A_ROW = 100
# Format 5 has a file header, and then a tag of two numbers before each variable.
_HEADER, _TAG, _COMPRESSED, _NUMERIC_CLASSES = 128, 8, 15, range(5, 16)
_BYTES_AT_ONCE = 2**14
# SciPy 1.15 added this choice, and newer ones warn if it is not made.
_AS_ARRAYS = (
    {"spmatrix": False} if "spmatrix" in inspect.signature(scipy.io.loadmat).parameters else {}
)


def read_mat(path: Path, options: Options) -> Data:
    with path.open("rb") as file, parsing(".mat"):
        version = scipy.io.matlab.matfile_version(file)[0]
    name, array = (_read_format_4, _read_format_5, _read_format_7_3)[version](path, options.array)
    if array.ndim > 2:
        # MATLAB users put the rows on the last axis as often as on the first.
        raise ValueError(f"{name!r} has shape {array.shape}. Reshape it to one row a case.")
    if not options.transpose and array.shape[-1] > _MOST_COLUMNS_A_ROW * array.shape[0] > 0:
        warnings.warn(
            f"{name!r} has {array.shape[0]:,} rows and {array.shape[-1]:,} columns. If each column "
            "is a case, set the option 'transpose'.", stacklevel=2,
        )  # fmt: skip
    rows = checked_rows(array, path, options)
    return np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows


def encode_mat(data: Data, name: str) -> bytes:
    array = data if scipy.sparse.issparse(data) else as_numbers(data)
    scipy.io.savemat(buffer := io.BytesIO(), {"data": array}, do_compression=True)
    return buffer.getvalue()


def _read_format_4(path: Path, chosen: str | None) -> tuple[str, Any]:
    with parsing(".mat"):
        names = [name for name, _, kind in scipy.io.whosmat(path) if kind != "char"]
    name = pick(names, chosen, "array")
    with parsing(".mat"):
        return name, scipy.io.loadmat(path, variable_names=[name], **_AS_ARRAYS)[name]


def _read_format_5(path: Path, chosen: str | None) -> tuple[str, Any]:
    # SciPy cannot list a file that holds a string object, so it gets one array at a time.
    with parsing(".mat"):
        arrays = {scipy.io.whosmat(io.BytesIO(x.file))[0][0]: x for x in _numeric_variables(path)}
    arrays.pop("__function_workspace__", None)
    name = pick(list(arrays), chosen, "array")
    content, is_compressed = arrays[name]
    if is_compressed:
        with parsing(".mat"):
            size = _expanded_size(content[_HEADER + _TAG :], size_limit(path))
        check_size(size, path, _FIX)
    with parsing(".mat"):
        return name, scipy.io.loadmat(io.BytesIO(content), **_AS_ARRAYS)[name]


class _Variable(NamedTuple):
    file: bytes  # A whole file of this one variable.
    is_compressed: bool


def _numeric_variables(path: Path) -> Iterator[_Variable]:
    with path.open("rb") as file:
        header = file.read(_HEADER)
        pair = struct.Struct("<2I" if header.endswith(b"IM") else ">2I")
        while tag := file.read(_TAG):
            kind, size = pair.unpack(tag)
            top = content = file.read(min(size, path.stat().st_size))
            if kind == _COMPRESSED:
                top = zlib.decompressobj().decompress(content, 3 * _TAG)[_TAG:]
            # The flags follow their own tag, and their lowest byte is the class.
            if pair.unpack_from(top, _TAG)[0] & 0xFF in _NUMERIC_CLASSES:
                yield _Variable(header + tag + content, kind == _COMPRESSED)


def _expanded_size(packed: bytes, limit: int) -> int:
    """Count the bytes of a zlib stream, up to the limit. The sizes that it states may be false."""
    stream, size = zlib.decompressobj(), 0
    for start in range(0, len(packed), _BYTES_AT_ONCE):
        size += len(stream.decompress(packed[start : start + _BYTES_AT_ONCE]))
        if size > limit:
            break
    return size


def _read_format_7_3(path: Path, chosen: str | None) -> tuple[str, Any]:
    import h5py

    with parsing(".mat"):
        file = h5py.File(path, "r", locking=False)
    with file:
        with parsing(".mat"):
            names = [name for name in _members(file) if _NUMERIC.fullmatch(_class_of(file[name]))]
        name = pick(names, chosen, "array")
        with parsing(".mat"):
            item = file[name]
            is_sparse = "MATLAB_sparse" in item.attrs
            parts = {key: item[key] for key in _members(item)} if is_sparse else {"data": item}
            size = sum(math.prod(part.shape) * part.dtype.itemsize for part in parts.values())
            is_elsewhere = any(part.external or part.is_virtual for part in parts.values())
        if is_elsewhere:
            raise ValueError(f"The values of {name!r} are in another file. Save them in this one.")
        check_size(size, path, _FIX)
        with parsing(".mat"):
            if not is_sparse:  # HDF5 lists MATLAB's axes in reverse.
                return name, item[()].T
            # A matrix of zeros has neither values nor row numbers.
            stored = {"data": np.zeros(0), "ir": np.zeros(0, int)}
            stored |= {key: part[()] for key, part in parts.items()}
            shape = int(item.attrs["MATLAB_sparse"]), len(stored["jc"]) - 1
            return name, scipy.sparse.csc_array((stored["data"], stored["ir"], stored["jc"]), shape)


def _members(group: Any) -> list[str]:
    """Return the names in an HDF5 group, without links, which may lead to other files."""
    import h5py

    return [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]


def _class_of(item: Any) -> str:
    kind = "empty" if item.attrs.get("MATLAB_empty") else item.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else str(kind)
