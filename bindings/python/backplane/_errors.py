"""An exception for each status of the C API that a caller can act on."""

from collections import defaultdict


class Error(RuntimeError):
    """The base of all of Backplane's exceptions."""


class InvalidArgumentError(Error, ValueError):
    """An argument of the wrong name, type, shape or value."""


class UnsupportedError(Error):
    """Well formed, but this device or build cannot do it."""


class OutOfMemoryError(Error, MemoryError):
    """Nothing was changed, and a smaller request may work."""


class CancelledError(Error):
    """Session.cancel ended the run."""


class DeviceLostError(Error):
    """The device has failed for good."""


class NoDeviceError(Error):
    """No plugin can serve the request. The message has every reason."""


class ShutDownError(Error):
    """The runtime was shut down, or the process is exiting."""


class ForkedError(Error):
    """The object belongs to the parent process."""


class BadFileError(Error):
    """A file is missing, unreadable, damaged or past a limit."""


BY_STATUS: defaultdict[int, type[Error]] = defaultdict(
    lambda: Error,
    {
        1: InvalidArgumentError,
        3: UnsupportedError,
        4: OutOfMemoryError,
        6: CancelledError,
        7: DeviceLostError,
        8: NoDeviceError,
        10: ShutDownError,
        11: ForkedError,
        12: BadFileError,
    },
)
