"""Model files: one safetensors file, with a JSON tree that refers to its tensors.

Nothing in a file names code to run: the tree can only call for records that the reader lists.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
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

from ... import __version__
from ...atomic import replacing
from ...units.names import UnknownUnitsError
from . import migrations
from .records import FORMAT_VERSION, Record, record_of

_KEY = "boltzkit"
# safetensors cannot read a header of over 100 MB, so a long tree is stored as a tensor of bytes.
_LONGEST_IN_HEADER, _LONG_CONTENT = 2**24, "content"
_AS_THEY_ARE = {str, int, float, bool, type(None)}

FilePath = str | os.PathLike[str]
Arrays = dict[str, Any]  # by their names in the file


def _encode(value: Any, where: str, tensors: Arrays, seen: dict[int, Any]) -> Any:
    """A JSON tree for the value. Its arrays are added to `tensors`, named by where they stand."""

    def each(items: Any) -> dict[Any, Any]:
        return {
            key: item
            if type(item) in _AS_THEY_ARE
            else _encode(item, f"{where}/{key}", tensors, seen)
            for key, item in items
        }

    if type(value) is list and set(map(type, value)) <= _AS_THEY_ARE:
        return value
    if record := record_of(value):
        own = each((name, getattr(value, attribute)) for name, attribute in record.fields.items())
        return {"record": record.name, "fields": own}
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
    is_uniform = isinstance(value, list) and len(value) > 1 and len(set(map(type, value))) == 1
    if is_uniform and (record := record_of(value[0])):  # such as the columns of a wide table
        by_field = ((name, list(map(attrgetter(x), value))) for name, x in record.fields.items())
        own = each((name, x[:1] if all(map(is_, x, repeat(x[0]))) else x) for name, x in by_field)
        return {"records": record.name, "count": len(value), "fields": own}
    if isinstance(value, list):
        return list(each(enumerate(value)).values())
    if isinstance(value, tuple):
        return {"tuple": list(each(enumerate(value)).values())}
    if isinstance(value, Mapping):  # Pairs, since JSON would turn every key into text.
        pairs = each(enumerate([key, item] for key, item in value.items()))
        return {"pairs": list(pairs.values())}
    raise TypeError(f"A {type(value).__name__} cannot be saved (at {where}).")


def _decode(node: Any, tensors: dict[str, Tensor], records: Mapping[str, Record]) -> Any:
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
            _, attributes, build = records[name]
            return build(
                **{attributes.get(key, key): _decode(x, tensors, records) for key, x in own.items()}
            )
        case {"records": name, "count": count, "fields": own}:
            _, attributes, build = records[name]
            keywords = [attributes.get(key, key) for key in own]
            lists = (_decode(x, tensors, records) for x in own.values())
            rows = zip(*(x * count if len(x) == 1 else x for x in lists), strict=True)
            return [build(**dict(zip(keywords, row, strict=True))) for row in rows]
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
        return migrations.is_whole_format_1(header, parts)
    return bool(header["crc32"] == _crc(parts))


def write(path: FilePath, content: dict[str, Any]) -> None:
    tensors: Arrays = {}
    seen: dict[int, Any] = {}
    tree = {key: _encode(value, key, tensors, seen) for key, value in content.items()}
    header = {
        "format": FORMAT_VERSION,
        "written_by": __version__,
        "crc32": _crc(_checked_bytes(tree, tensors)),
        "content": tree,
    }
    if len(text := json.dumps(header)) > _LONGEST_IN_HEADER:
        tensors[_LONG_CONTENT] = np.frombuffer(json.dumps(header.pop("content")).encode(), np.uint8)
        text = json.dumps(header)
    with replacing(path) as temporary:
        mode = temporary.stat().st_mode
        try:  # This writes from the tensors' own memory, with no copy of a large model.
            safetensors.numpy.save_file(tensors, temporary, {_KEY: text})
        except safetensors.SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from None
        with suppress(OSError):  # It makes a private file, and some file systems have no modes.
            temporary.chmod(mode)


def _content(header: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    records = migrations.records_of(header["format"])
    content = {key: _decode(x, tensors, records) for key, x in header["content"].items()}
    if header["format"] < FORMAT_VERSION:
        content["state"] = migrations.model_of(content["kind"], content["state"])
    return content


def read(path: FilePath) -> dict[str, Any]:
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
            return _content(header, arrays)
    except UnknownUnitsError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, AttributeError):
        raise ValueError(damaged) from None
    if newer:
        raise ValueError(
            f"{path} has file format {header['format']}, which is newer than this boltzkit "
            f"({__version__}) reads. Upgrade boltzkit."
        )
    raise ValueError(damaged)
