"""Turns what callers give into what the native module takes."""

import math
import os
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from . import _native
from ._errors import InvalidArgumentError

Path: TypeAlias = str | os.PathLike[str]
Precision: TypeAlias = Literal["f32", "tf32", "f16", "bf16"]

_DLPACK_GPUS = (2, 13)  # CUDA memory, plain and managed.
_CUDA_DEFAULT_STREAM = 1


def choice(name: str, value: str, choices: Any) -> int:
    """The place of `value` in a Literal type, which lists its choices in the C API's order."""
    names = get_args(choices)
    if value not in names:
        raise InvalidArgumentError(f"{name} is {value!r}; choose one of {', '.join(names)}")
    return names.index(value)


def unsigned(name: str, value: float, bits: int) -> int:
    if not 0 <= value < 2**bits:
        raise InvalidArgumentError(f"{name} is {value}, but must be from 0 to below 2**{bits}")
    return math.ceil(value)


def read_model(model: Path | bytes) -> _native.Model:
    if isinstance(model, bytes | bytearray | memoryview):
        return _native.Model.parse(bytes(model))
    return _native.Model.load(os.fsencode(model))


def dense(value: Any, dtype: str | None) -> Any:
    """The value as a row-major array or DLPack capsule, copied only if it is not one already.

    Python's own numbers and lists have no element type, and take `dtype`, the model's.
    """
    if isinstance(value, np.ndarray | np.generic):
        flags = value.flags
        if (
            isinstance(value, np.ndarray)
            and flags.c_contiguous
            and flags.aligned
            and value.dtype.isnative
        ):
            return value
        return np.array(value, value.dtype.newbyteorder("="), order="C")
    if hasattr(value, "__dlpack__"):
        return _export(value)
    array = np.asarray(value)
    if dtype in (None, "bfloat16", "unknown") or array.dtype.kind not in "biuf":
        return array
    converted = array.astype(dtype)
    # Left as it is, a 1.5 for an integer input gets the usual message about its type.
    return converted if converted.dtype.kind == "f" or np.array_equal(converted, array) else array


def _export(tensor: Any) -> Any:
    if hasattr(tensor, "resolve_neg"):  # PyTorch, which exports no tensor that needs a gradient.
        tensor = tensor.detach().resolve_neg().contiguous()
    elif hasattr(tensor, "flags") and not tensor.flags.c_contiguous:  # CuPy.
        tensor = tensor.copy(order="C")
    if tensor.__dlpack_device__()[0] in _DLPACK_GPUS:
        # The producer makes that stream wait for its own, and the run waits for that stream.
        return tensor.__dlpack__(stream=_CUDA_DEFAULT_STREAM)
    return tensor
