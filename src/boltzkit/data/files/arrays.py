"""NumPy's and MATLAB's array files."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from boltzkit.data.files.options import Options, pick
from boltzkit.data.files.streams import parsing
from boltzkit.data.files.values import Data, as_numbers, as_rows, without_ignored

_NOT_NUMBERS = {"cell", "struct", "char", "object", "function", "opaque", "unknown"}


def read_npy(path: Path, options: Options) -> np.ndarray:
    with parsing(".npy"):
        # Copy-on-write, as PyTorch warns about read-only arrays. This reader never unpickles.
        array = np.lib.format.open_memmap(path, mode="c")
    return _rows(array, options)


def read_npz(path: Path, options: Options) -> np.ndarray:
    with path.open("rb") as file:
        with parsing(".npz"):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        sparse = {"format", "shape", "data"} <= set(archive.files)
        name = "" if sparse else pick(archive.files, options.array, "array")
        with parsing(".npz"):
            array = scipy.sparse.load_npz(path) if sparse else np.asarray(archive[name])
    return _rows(array, options)


def read_mat(path: Path, options: Options) -> np.ndarray:
    with path.open("rb") as file:
        if file.read(10) == b"MATLAB 7.3":
            raise ValueError("MATLAB's format 7.3 is not supported. Save the file with '-v7'.")
        with parsing(".mat"):
            names = [name for name, _, kind in scipy.io.whosmat(file) if kind not in _NOT_NUMBERS]
        name = pick(names, options.array, "array")
        with parsing(".mat"):
            array = scipy.io.loadmat(file, variable_names=[name])[name]
    if array.ndim > 2:
        # MATLAB users put the rows on the last axis as often as on the first.
        raise ValueError(f"{name!r} has shape {array.shape}. Reshape it to one row a case.")
    return _rows(array if scipy.sparse.issparse(array) else np.ascontiguousarray(array), options)


def encode_npy(data: Data, name: str) -> bytes:
    np.save(buffer := io.BytesIO(), as_numbers(data), allow_pickle=False)
    return buffer.getvalue()


def encode_npz(data: Data, name: str) -> bytes:
    np.savez_compressed(buffer := io.BytesIO(), data=as_numbers(data))
    return buffer.getvalue()


def encode_mat(data: Data, name: str) -> bytes:
    scipy.io.savemat(buffer := io.BytesIO(), {"data": as_numbers(data)}, do_compression=True)
    return buffer.getvalue()


def _rows(array: Any, options: Options) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"The array holds {array.dtype}, not real numbers. "
            "Save a table as .csv, and sequences as .fasta."
        )
    if scipy.sparse.issparse(array):
        array = array.toarray(order="C")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return without_ignored(as_rows(array), options)
