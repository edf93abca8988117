"""The real ONNX Runtime, if it is installed. It is loaded only when something needs it."""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

INTERFACE_VERSION = "1.32.0"
FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "_for_children")

_lock = threading.RLock()
_module: ModuleType | None = None
_has_stepped_aside = False
_settings: dict[str, Callable[[ModuleType], object]] = {}


@cache
def _spec() -> ModuleSpec | None:
    spec = PathFinder.find_spec("onnxruntime", [path for path in sys.path if path != FOR_CHILDREN])
    # An uninstalled package may leave an empty folder, which has no origin.
    return spec if spec and spec.origin and spec.submodule_search_locations else None


def folders() -> list[str]:
    spec = _spec()
    return list(spec.submodule_search_locations or ()) if spec else []


def step_aside() -> None:
    """Its name is about to become another module's."""
    global _module, _has_stepped_aside
    _module = _module or sys.modules.get("onnxruntime")
    _has_stepped_aside = True


def load() -> ModuleType | None:
    global _module
    with _lock:
        spec = _spec()
        if _module is None and spec and spec.loader:
            if _has_stepped_aside:
                # It imports its own parts through the name, and so comes back here meanwhile.
                _module = importlib.util.module_from_spec(spec)
                try:
                    spec.loader.exec_module(_module)
                except BaseException:
                    _module = None
                    raise
            else:
                _module = importlib.import_module("onnxruntime")
            for apply in _settings.values():
                apply(_module)
        return _module


def configure(function: str, *arguments: Any, **keywords: Any) -> None:
    """Calls one of its global functions: now if it is loaded, and else when it is."""

    def apply(module: ModuleType) -> None:
        if hasattr(module, function):
            getattr(module, function)(*arguments, **keywords)

    with _lock:
        _settings.pop(function, None)
        _settings[function] = apply
        if _module is not None:
            apply(_module)


def version() -> str:
    for name in ("onnxruntime", "onnxruntime-gpu"):
        for distribution in importlib.metadata.distributions(name=name):
            return distribution.version
    return INTERFACE_VERSION


def attribute(name: str) -> Any:
    if not name.startswith("_") and folders():
        if PathFinder.find_spec(f"onnxruntime.{name}", folders()):
            return importlib.import_module(f"onnxruntime.{name}")
        return getattr(load(), name)
    hint = "" if name.startswith("_") else "; ONNX Runtime, which may, is not installed"
    raise AttributeError(f"module 'backplane.onnxruntime' has no attribute {name!r}{hint}")
