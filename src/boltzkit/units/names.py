"""Unit types by their names, which column types and model files use."""

from .binary import Binary
from .categorical import Categorical
from .drelu import DReLU
from .family import DEFINED, Units
from .gaussian import Gaussian
from .relu import ReLU
from .spin import Spin

FAMILIES: dict[str, type[Units]] = {
    family.name: family for family in (Binary, Spin, Categorical, Gaussian, ReLU, DReLU)
}


class UnknownUnitsError(ValueError):
    """A model needs a user's own unit type."""


def family_named(name: str) -> type[Units]:
    family = FAMILIES.get(name) or DEFINED.get(name)
    if family is None:
        raise UnknownUnitsError(
            f"The model has units of the type {name!r}. Import or define that class first."
        )
    return family


def name_of(family: type[Units]) -> str:
    """From now on, the name stands for this class and not for another that shares it."""
    if FAMILIES.get(family.name, family) is not family:
        raise ValueError(f"{family.name!r} is a built-in unit type. Give your class another name.")
    DEFINED[family.name] = family
    return family.name
