"""Model files: one safetensors file, with a JSON tree that refers to its tensors.

Nothing in a file names code to run: the tree can only call for records that the reader lists.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from functools import reduce
from itertools import repeat
from operator import attrgetter, is_
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from torch import Tensor

from . import __version__
from .atomic import replacing

FORMAT_VERSION = 3
_KEY = "boltzkit"
# safetensors cannot read a header of over 100 MB, so a long tree is stored as a tensor of bytes.
_LONGEST_IN_HEADER, _LONG_CONTENT = 2**24, "content"
_AS_THEY_ARE = {str, int, float, bool, type(None)}

FilePath = str | os.PathLike[str]
Arrays = dict[str, Any]  # by their names in the file
Records = Mapping[str, type]  # a dataclass for each name that files use


def _are_like_records(items: list[Any], names: dict[type, str]) -> bool:
    """Such a list, as of a wide table's columns, is written field by field."""
    return type(items[0]) in names and len(set(map(type, items))) == 1


def _encode(
    value: Any, where: str, tensors: Arrays, names: dict[type, str], seen: dict[int, Any]
) -> Any:
    def each(items: Any) -> dict[Any, Any]:
        return {
            key: item
            if type(item) in _AS_THEY_ARE
            else _encode(item, f"{where}/{key}", tensors, names, seen)
            for key, item in items
        }

    if type(value) is list and set(map(type, value)) <= _AS_THEY_ARE:
        return value
    if type(value) in names:
        own = each((field.name, getattr(value, field.name)) for field in fields(value))
        return {"record": names[type(value)], "fields": own}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        value = value.tolist()
    if isinstance(value, Tensor | np.ndarray):
        if id(value) in seen:  # Tied weights are stored once.
            return seen[id(value)]
        array = value.detach().cpu().numpy() if isinstance(value, Tensor) else value
        tensors[where] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        seen[id(value)] = {"tensor" if isinstance(value, Tensor) else "array": where}
        return seen[id(value)]
    if isinstance(value, list) and len(value) > 1 and _are_like_records(value, names):
        by_field = ((x.name, list(map(attrgetter(x.name), value))) for x in fields(value[0]))
        own = each((name, x[:1] if all(map(is_, x, repeat(x[0]))) else x) for name, x in by_field)
        return {"records": names[type(value[0])], "count": len(value), "fields": own}
    if isinstance(value, list):
        return list(each(enumerate(value)).values())
    if isinstance(value, tuple):
        return {"tuple": list(each(enumerate(value)).values())}
    if isinstance(value, Mapping):  # Pairs, since JSON would turn every key into text.
        pairs = each(enumerate([key, item] for key, item in value.items()))
        return {"pairs": list(pairs.values())}
    raise TypeError(f"A {type(value).__name__} cannot be saved (at {where}).")


def _decode(node: Any, tensors: dict[str, Tensor], records: Records) -> Any:
    if type(node) in _AS_THEY_ARE:
        return node
    if isinstance(node, list):
        is_plain = set(map(type, node)) <= _AS_THEY_ARE
        return node if is_plain else [_decode(item, tensors, records) for item in node]
    match node:
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
        case {"tuple": items}:
            return tuple(_decode(items, tensors, records))
        case {"pairs": pairs}:
            return dict(_decode(pairs, tensors, records))
        case {"record": name, "fields": own}:
            return records[name](**{key: _decode(x, tensors, records) for key, x in own.items()})
        case {"records": name, "count": count, "fields": own}:
            lists = (_decode(own[x.name], tensors, records) for x in fields(records[name]))
            return list(map(records[name], *(x * count if len(x) == 1 else x for x in lists)))
    return node


def _checked_bytes(tree: Any, arrays: Arrays) -> Iterator[Any]:
    yield json.dumps(tree).encode()
    for name, array in sorted(arrays.items()):
        yield f"{name} torch.{array.dtype.name} {array.shape}".encode()
        yield array.ravel().data


def _crc(parts: Iterator[Any]) -> int:
    return reduce(lambda crc, part: zlib.crc32(part, crc), parts, 0)


def _is_whole(header: dict[str, Any], arrays: Arrays) -> bool:
    parts = _checked_bytes(header["content"], arrays)
    if header["format"] == 1:
        return bool(header["sha256"] == hashlib.sha256(b"".join(parts)).hexdigest())
    return bool(header["crc32"] == _crc(parts))


def write(path: FilePath, content: dict[str, Any], records: Records) -> None:
    tensors: Arrays = {}
    names = {record: name for name, record in records.items()}
    seen: dict[int, Any] = {}
    tree = {key: _encode(value, key, tensors, names, seen) for key, value in content.items()}
    header = {
        "format": FORMAT_VERSION,
        "written_by": __version__,
        "crc32": _crc(_checked_bytes(tree, tensors)),
        "content": tree,
    }
    if len(text := json.dumps(header)) > _LONGEST_IN_HEADER:
        tensors[_LONG_CONTENT] = np.frombuffer(json.dumps(header.pop("content")).encode(), np.uint8)
        text = json.dumps(header)
    data = safetensors.numpy.save(tensors, {_KEY: text})
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def read(path: FilePath, records_of: Callable[[int], Records]) -> dict[str, Any]:
    """`records_of` gives the records of each version of the format."""
    Path(path).open("rb").close()  # for the usual error if it is missing or a folder
    damaged = f"{path} is cut short, altered or not a boltzkit model. Save or copy it again."
    try:
        with safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        newer = header["format"] > FORMAT_VERSION
        if _LONG_CONTENT in arrays:
            header["content"] = json.loads(arrays.pop(_LONG_CONTENT).tobytes())
        if not newer and _is_whole(header, arrays):
            records = records_of(header["format"])
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            return {key: _decode(x, tensors, records) for key, x in header["content"].items()}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError):
        raise ValueError(damaged) from None
    if newer:
        raise ValueError(
            f"{path} has file format {header['format']}, which is newer than this boltzkit "
            f"({__version__}) reads. Upgrade boltzkit."
        )
    raise ValueError(damaged)
