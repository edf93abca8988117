"""ONNX Runtime's Python interface, on Backplane. It needs no ONNX Runtime.

Import it in place of `onnxruntime`, or call `install` so that every `import onnxruntime` gives it.
What it lacks comes from the real package, if that is there.
"""

from typing import Any

from . import _real, capi
from ._binding import IOBinding
from ._install import install
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]


def get_version_string() -> str:
    """That of the real package, or else of the interface that this module follows."""
    return _real.version()


def disable_telemetry_events() -> None:
    """Backplane has no telemetry, so this is for the real package alone."""
    _real.configure("disable_telemetry_events")


def enable_telemetry_events() -> None:
    _real.configure("enable_telemetry_events")


def set_default_logger_severity(severity: int) -> None:
    """For the real package alone. BACKPLANE_LOG sets Backplane's."""
    _real.configure("set_default_logger_severity", severity)


def set_default_logger_verbosity(verbosity: int) -> None:
    _real.configure("set_default_logger_verbosity", verbosity)


def preload_dlls(*arguments: Any, **keywords: Any) -> None:
    """For the real package alone. Backplane finds NVIDIA's libraries by itself."""
    _real.configure("preload_dlls", *arguments, **keywords)


def __getattr__(name: str) -> Any:
    return _real.version() if name == "__version__" else _real.attribute(name)
