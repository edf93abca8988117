"""Warns, and raises what a program that was written for ONNX Runtime catches."""

import sys
import warnings
from functools import cache
from typing import Any

from .. import _errors
from .capi import onnxruntime_pybind11_state as own

_BY_KIND: dict[type[Exception], type[Exception]] = {
    _errors.InvalidArgumentError: own.InvalidArgument,
    _errors.UnsupportedError: own.NotImplemented,
    _errors.BadFileError: own.InvalidProtobuf,
    _errors.NoDeviceError: own.EPFail,
    _errors.DeviceLostError: own.EPFail,
    _errors.OutOfMemoryError: own.RuntimeException,
}


def warn(message: str) -> None:
    """From the line that called this package."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__package__") == __package__:
        level += 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


@cache
def _both(kind: type, real: type) -> type[Exception]:
    # It has no name to be found by, so a pickled one is made anew.
    def reduce(self: Exception) -> tuple[object, ...]:
        return exception, (kind, str(self))

    return type(kind.__name__, (kind, real), {"__module__": kind.__module__, "__reduce__": reduce})


def exception(kind: Any, message: str) -> Exception:
    """If the program has imported the real package's class of that name, it is one of those too."""
    real = getattr(
        sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state"), kind.__name__, kind
    )
    made: Exception = (kind if real is kind else _both(kind, real))(message)
    return made


def invalid(message: str) -> Exception:
    return exception(own.InvalidArgument, message)


def translated(error: Exception) -> Exception:
    """Takes one of Backplane's, or one of the real package's."""
    kind = _BY_KIND.get(type(error)) or getattr(own, type(error).__name__, own.Fail)
    return exception(kind, str(error))


def is_translatable(error: Exception) -> bool:
    return isinstance(error, _errors.Error) or type(error).__module__.startswith("onnxruntime.capi")
