"""Runtimes and devices."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from . import _native
from ._arguments import Path, unsigned


@dataclass(frozen=True)
class DeviceInfo:
    """A usable device. Its `id`, such as "cpu_avx2:0", is a request for exactly this one."""

    id: str
    plugin: str
    family: str
    name: str
    memory: int


@dataclass(frozen=True)
class MemoryStats:
    """A device's memory in bytes. A `limit` of 0 means none."""

    buffers: int
    constants: int
    scratch: int
    peak: int
    limit: int


class Device:
    """An open device, from `open_device` or `Runtime.open`. Sessions and trainers may share it."""

    def __init__(self, native: _native.Device) -> None:
        self._native = native

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo(*self._native.info())

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def passed_over(self) -> str:
        """Why each plugin that would have been preferred was not used; empty if there is none."""
        return self._native.passed_over()

    def memory(self) -> MemoryStats:
        return MemoryStats(*self._native.memory())

    def __repr__(self) -> str:
        return f"<backplane.Device {self.id}>"


def vendor_directories() -> list[str]:
    """Where pip has put NVIDIA's libraries. PyTorch loads those, and a process has only one set."""
    return [path for path in sys.path if os.path.isabs(path) and os.path.isdir(f"{path}/nvidia")]


class Runtime:
    """A set of plugins and a thread pool. Most programs need none but the default one.

    Leaving a `with` block shuts it down.
    """

    def __init__(
        self,
        plugin_paths: Path | Iterable[Path] = (),
        *,
        threads: int = 0,
        skip_trials: bool = False,
    ) -> None:
        paths = [plugin_paths] if isinstance(plugin_paths, str | os.PathLike) else plugin_paths
        self._native = _native.Runtime(
            [os.fsencode(path) for path in paths],
            [os.fsencode(path) for path in vendor_directories()],
            unsigned("threads", threads, bits=32),
            skip_trials,
        )

    def doctor(self) -> dict[str, Any]:
        """The machine and each plugin's verdict, as `backplane doctor --json` gives them."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report

    def devices(self, request: str = "auto") -> list[DeviceInfo]:
        """The usable devices, best first. With trials, it starts no driver in this process."""
        return [DeviceInfo(*info) for info in self._native.devices(request)]

    def open(
        self,
        request: str | None = None,
        *,
        memory_limit: int = 0,
        tune: bool = False,
        isolated: bool = False,
        deadline: float = 0,
    ) -> Device:
        """Opens "auto", "cpu", "cuda" or a plugin, with an optional ":index".

        An `isolated` device runs in a process of its own, which is killed if a call takes more
        than `deadline` seconds.
        """
        limit = unsigned("memory_limit", memory_limit, bits=64)
        deadline_ms = unsigned("deadline, in milliseconds,", deadline * 1000, bits=63)
        return Device(self._native.open(request or "", limit, tune, isolated, deadline_ms))

    def rescan(self) -> None:
        """Reads the plugin paths again, and forgets earlier verdicts."""
        self._native.rescan()

    def shutdown(self) -> None:
        """Releases all that was made from this runtime, and unloads its plugins. Results stay."""
        self._native.shutdown()

    def __enter__(self) -> "Runtime":
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


@cache
def _default_runtime() -> Runtime:
    return Runtime()


def doctor() -> dict[str, Any]:
    """`Runtime.doctor` of the default runtime."""
    return _default_runtime().doctor()


def devices(request: str = "auto") -> list[DeviceInfo]:
    """`Runtime.devices` of the default runtime."""
    return _default_runtime().devices(request)


def open_device(
    request: str | None = None,
    *,
    memory_limit: int = 0,
    tune: bool = False,
    isolated: bool = False,
    deadline: float = 0,
) -> Device:
    """`Runtime.open` of the default runtime."""
    return _default_runtime().open(
        request, memory_limit=memory_limit, tune=tune, isolated=isolated, deadline=deadline
    )


def native_device(device: Device | DeviceInfo | str | None) -> _native.Device:
    if isinstance(device, Device):
        return device._native
    return open_device(device.id if isinstance(device, DeviceInfo) else device)._native
