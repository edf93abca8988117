"""Runs and trains neural networks on the best backend that is safe on this machine."""

from . import layers
from ._command import bench
from ._errors import (
    BadFileError,
    CancelledError,
    DeviceLostError,
    Error,
    ForkedError,
    InvalidArgumentError,
    NoDeviceError,
    OutOfMemoryError,
    ShutDownError,
    UnsupportedError,
)
from ._generator import Generator
from ._model import Model, Port
from ._native import Tensor
from ._native import version as __version__
from ._operators import Operator, Value, node
from ._runtime import Device, DeviceInfo, MemoryStats, Runtime, devices, doctor, open_device
from ._session import Session, Step
from ._training import SGD, Adadelta, AdamW, Evaluation, Trainer

__all__ = [
    "SGD",
    "Adadelta",
    "AdamW",
    "BadFileError",
    "CancelledError",
    "Device",
    "DeviceInfo",
    "DeviceLostError",
    "Error",
    "Evaluation",
    "ForkedError",
    "Generator",
    "InvalidArgumentError",
    "MemoryStats",
    "Model",
    "NoDeviceError",
    "Operator",
    "OutOfMemoryError",
    "Port",
    "Runtime",
    "Session",
    "ShutDownError",
    "Step",
    "Tensor",
    "Trainer",
    "UnsupportedError",
    "Value",
    "__version__",
    "bench",
    "devices",
    "doctor",
    "layers",
    "node",
    "open_device",
]
