"""IDX, the format of MNIST: two zero bytes, a type, the number of axes, their sizes, the values."""

import math
import struct
from pathlib import Path

import numpy as np

from .options import Options
from .streams import read_bytes
from .values import Data, as_numbers, as_rows, without_ignored

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BYTE, _DOUBLE = 0x08, 0x0E


def read_idx(path: Path, options: Options) -> np.ndarray:
    raw = read_bytes(path)
    if len(raw) < 4 or raw[:2] != b"\0\0" or raw[2] not in _TYPES or len(raw) < 4 + 4 * raw[3]:
        raise ValueError("The file does not start as IDX does. If it is gzipped, name it .gz.")
    dtype, start = np.dtype(_TYPES[raw[2]]), 4 + 4 * raw[3]
    shape = struct.unpack(f">{raw[3]}I", raw[4:start])
    if len(raw) != (size := start + math.prod(shape) * dtype.itemsize):
        raise ValueError(f"The header promises {size} bytes, not {len(raw)}. Copy the file again.")
    rows = as_rows(np.frombuffer(raw, dtype, offset=start).reshape(shape))
    if raw[2] == _BYTE and len(shape) > 1:
        rows = np.divide(rows, 255, dtype=np.float32)
    else:
        rows = rows.astype(np.int64 if dtype.kind in "iu" else dtype.newbyteorder("="))
    return without_ignored(rows, options)


def encode_idx(data: Data, name: str) -> bytes:
    rows = as_numbers(data)
    if rows.shape[1] == 1 and np.isin(rows, np.arange(256)).all():
        return _pack(rows[:, 0], _BYTE)
    if ((rows >= 0) & (rows <= 1)).all():
        grey = np.rint(rows.astype(np.float64) * 255)
        if name.lower().endswith("ubyte") or np.allclose(grey / 255, rows, rtol=1e-7, atol=0):
            return _pack(grey, _BYTE)
    if name.lower().endswith("ubyte"):
        raise ValueError("A -ubyte file holds labels, or values from 0 to 1. Write to .idx.")
    if rows.dtype.kind in "iu" and np.abs(rows.astype(float)).max() >= 2**53:
        raise ValueError("IDX would round the large integers. Write to .npy.")
    return _pack(rows, _DOUBLE)


def _pack(array: np.ndarray, code: int) -> bytes:
    header = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    return header + array.astype(_TYPES[code]).tobytes()
