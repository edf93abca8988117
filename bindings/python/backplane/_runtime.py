"""Runtimes and devices."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar

from . import _native
from ._arguments import Path, encoded_path, number, refuse, text, unsigned
from ._errors import ForkedError, InvalidArgumentError

_Native = TypeVar("_Native")
_Result = TypeVar("_Result")


class _Renewable(Generic[_Native]):
    """A native object, and the way for a forked child to make its own if it cannot use this one."""

    def __init__(self, native: _Native, renew: Callable[[], _Native] | None) -> None:
        self._native = native
        self._renew = renew

    def use(self, action: Callable[[_Native], _Result]) -> _Result:
        try:
            return action(self._native)
        except ForkedError:
            if self._renew is None:
                raise
        self._native = self._renew()
        return action(self._native)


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

    def __init__(
        self, native: _native.Device, reopen: Callable[[], _native.Device] | None = None
    ) -> None:
        self._native = _Renewable(native, reopen)

    @property
    def info(self) -> DeviceInfo:
        return DeviceInfo(*self._native.use(_native.Device.info))

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def passed_over(self) -> str:
        """Why each plugin that would have been preferred was not used; empty if there is none."""
        return self._native.use(_native.Device.passed_over)

    def memory(self) -> MemoryStats:
        return MemoryStats(*self._native.use(_native.Device.memory))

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
        paths = (
            [plugin_paths]
            if isinstance(plugin_paths, str) or not isinstance(plugin_paths, Iterable)
            else plugin_paths
        )
        encoded = [encoded_path("a plugin path", path) for path in paths]
        create = partial(
            _native.Runtime,
            [path and os.path.abspath(path) for path in encoded],
            [os.fsencode(path) for path in vendor_directories()],
            unsigned("threads", threads, bits=32),
            bool(skip_trials),
        )
        self._native = _Renewable(create(), create)

    def doctor(self) -> dict[str, Any]:
        """The machine and each plugin's verdict, as `backplane doctor --json` gives them."""
        report: dict[str, Any] = json.loads(self._native.use(_native.Runtime.report))
        return report

    def devices(self, request: str = "auto") -> list[DeviceInfo]:
        """The usable devices, best first. With trials, it starts no driver in this process."""
        found = self._native.use(lambda runtime: runtime.devices(text("request", request)))
        return [DeviceInfo(*info) for info in found]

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
        than `deadline` seconds. The first time that "auto" passes over a GPU, it warns.
        """
        limit = unsigned("memory_limit", memory_limit, bits=64)
        deadline_ms = unsigned(
            "deadline, in milliseconds,", number("deadline", deadline) * 1000, bits=63
        )

        def open_native(wanted: str) -> _native.Device:
            native, messages = self._native.use(
                lambda runtime: runtime.open(wanted, limit, bool(tune), bool(isolated), deadline_ms)
            )
            for message in messages:
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return native

        native = open_native("" if request is None else text("request", request))
        info = DeviceInfo(*native.info())
        survives_fork = info.family == "cpu" and not isolated
        return Device(native, partial(open_native, info.id) if survives_fork else None)

    def rescan(self) -> None:
        """Reads the plugin paths again, and forgets earlier verdicts."""
        self._native.use(_native.Runtime.rescan)

    def shutdown(self) -> None:
        """Releases all that was made from this runtime, and unloads its plugins. Results stay."""
        self._native.use(_native.Runtime.shutdown)

    def __enter__(self) -> "Runtime":
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


@cache
def shared_runtime(threads: int) -> Runtime:
    """Sessions that ask for the same number of threads share one pool."""
    return Runtime(threads=threads)


def _default_runtime() -> Runtime:
    return shared_runtime(0)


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


def native_device(device: Device | DeviceInfo | str | None, threads: int = 0) -> _native.Device:
    count = unsigned("threads", threads, bits=32)
    if isinstance(device, DeviceInfo | str | None):
        device = shared_runtime(count).open(device.id if isinstance(device, DeviceInfo) else device)
    elif not isinstance(device, Device):
        refuse("device", device, 'a request such as "cpu" or "cuda:0", or an open device')
    elif count != 0:
        raise InvalidArgumentError(
            "an open device has its runtime's threads; use Runtime(threads=...)"
        )

    def if_usable(native: _native.Device) -> _native.Device:
        native.info()
        return native

    return device._native.use(if_usable)
