"""NumPy's array files, and SciPy's sparse ones."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from .limits import check_size
from .options import Options, pick
from .streams import parsing, unpacked_size
from .values import Data, as_numbers, as_rows, dense_if_small, without_ignored

_FIX = "save the array uncompressed, or as .npy"


def read_npy(path: Path, options: Options) -> Data:
    with parsing(".npy"):
        # Copy-on-write, as PyTorch warns about read-only arrays. This reader never unpickles.
        array = np.lib.format.open_memmap(path, mode="c")
    return checked_rows(array, path, options)


def read_npz(path: Path, options: Options) -> Data:
    with path.open("rb") as file:
        with parsing(".npz"):
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
        sparse = {"format", "shape", "data"} <= set(archive.files)
        name = "" if sparse else pick(archive.files, options.array, "array")
        check_size(unpacked_size(path, ".npz", None if sparse else name), path, _FIX)
        with parsing(".npz"):
            array = scipy.sparse.load_npz(path) if sparse else np.asarray(archive[name])
    return checked_rows(array, path, options)


def encode_npy(data: Data, name: str) -> bytes:
    np.save(buffer := io.BytesIO(), as_numbers(data), allow_pickle=False)
    return buffer.getvalue()


def encode_npz(data: Data, name: str) -> bytes:
    if scipy.sparse.issparse(data):
        scipy.sparse.save_npz(buffer := io.BytesIO(), data)
    else:
        np.savez_compressed(buffer := io.BytesIO(), data=as_numbers(data))
    return buffer.getvalue()


def checked_rows(array: Any, path: Path, options: Options) -> Data:
    """Return a stored array or sparse matrix as the rows that the options ask for."""
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"The array holds {array.dtype}, not real numbers. "
            "Save a table as .csv, and sequences as .fasta."
        )
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if scipy.sparse.issparse(array):
        # Even an empty row or column takes room in an index.
        check_size(8 * max(array.shape), path, "drop the matrix's empty rows and columns")
        with parsing("sparse matrix"):
            if hasattr(array, "check_format"):  # SciPy's compiled code trusts the indices.
                array.check_format(full_check=True)
            array = array.reshape((array.shape[0], math.prod(array.shape[1:])))
        array = dense_if_small(array.T if options.transpose else array)
    elif options.transpose:
        array = as_rows(array).T
    return without_ignored(as_rows(array), options)
