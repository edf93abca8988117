"""Checks what callers give, so that a wrong argument is told by its name."""

import math
import numbers
import operator
import os
import reprlib
from collections.abc import Iterable
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, get_args

from ._errors import InvalidArgumentError

Path: TypeAlias = str | os.PathLike[str]
Precision: TypeAlias = Literal["f32", "tf32", "f16", "bf16"]

_Item = TypeVar("_Item")


def refuse(name: str, value: object, expected: str) -> NoReturn:
    raise InvalidArgumentError(f"{name} is {reprlib.repr(value)}, but must be {expected}")


def choice(name: str, value: str, choices: Any) -> int:
    """The place of `value` in a Literal type, which lists its choices in the C API's order."""
    names = get_args(choices)
    if not isinstance(value, str) or value not in names:
        raise InvalidArgumentError(f"{name} is {value!r}; choose one of {', '.join(names)}")
    return names.index(value)


def number(name: str, value: Any) -> float:
    is_scalar_array = getattr(value, "ndim", None) == 0
    if not isinstance(value, numbers.Real) and not is_scalar_array:
        refuse(name, value, "a number")
    return float(value)


def unsigned(name: str, value: float, bits: int) -> int:
    number(name, value)
    if not 0 <= value < 2**bits:
        refuse(name, value, f"from 0 to below 2**{bits}")
    return math.ceil(value)


def extent(name: str, value: Any, least: int = 0) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**48:
        refuse(name, value, f"a whole number from {least} to below 2**48")
    return operator.index(value)


def extents(name: str, shape: Any) -> list[int]:
    if not isinstance(shape, Iterable):
        refuse(name, shape, "a shape, such as (1, 3)")
    return [extent(f"an extent of {name}", value) for value in shape]


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        refuse(name, value, "a str")
    if "\0" in value or value.encode(errors="ignore").decode() != value:
        refuse(name, value, "text without a NUL or a lone surrogate")
    return value


def encoded_path(name: str, value: Any) -> bytes:
    if not isinstance(value, str | bytes | os.PathLike):
        refuse(name, value, "a path")
    return os.fsencode(value)


def list_of(name: str, values: Any, kind: type[_Item]) -> list[_Item]:
    items: list[Any] = list(values) if isinstance(values, Iterable) else [None]
    if not all(isinstance(item, kind) for item in items):
        refuse(name, values, f"a list of {kind.__name__}")
    return items
