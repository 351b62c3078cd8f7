"""Exchange Potts models with other programs, in the format that the extension names."""

import os
from pathlib import Path

from ...atomic import replacing
from ...fitted.potts import Frequencies, Potts
from ..data_files import streams
from ..data_files.formats import naming
from . import adabm, plmc

_BINARY, _TEXT = (".model", ".model_params", ".params"), (".dat", ".txt")


def is_plmc(path: str | os.PathLike[str]) -> bool:
    suffix = Path(streams.plain_name(Path(path))).suffix.lower()
    if suffix not in _BINARY + _TEXT:
        raise ValueError(
            f"{path}: The extension names no format of parameters. Use .model for plmc and "
            "EVcouplings, or .dat for adabmDCA."
        )
    return suffix in _BINARY


def read(path: str | os.PathLike[str]) -> Potts:
    path, is_binary = Path(path), is_plmc(path)
    path.open("rb").close()  # for the usual error if it is missing or a folder
    with naming(path):
        if is_binary:
            return plmc.decode(streams.read_bytes(path))
        return adabm.decode(streams.read_text(path, "utf-8"))


def write(potts: Potts, frequencies: Frequencies | None, path: str | os.PathLike[str]) -> None:
    content = plmc.encode(potts, frequencies) if is_plmc(path) else adabm.encode(potts)
    with replacing(path) as temporary:
        streams.write_bytes(content, temporary, Path(path))
