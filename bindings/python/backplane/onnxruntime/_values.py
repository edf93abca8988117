"""OrtValue: a tensor in host or GPU memory."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import extents
from .._arrays import dense, is_on_gpu, numpy_type, with_bfloat16_arrays
from .._model import Port
from .._runtime import native_device
from ._exceptions import invalid

_ONNX_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
_BY_NUMBER = {number: name for name, number in _ONNX_NUMBERS.items()}
HOST = -1  # Where a GPU's index may stand.


def element_name(element_type: Any) -> str:
    """Takes one of NumPy's types, or ONNX's number for it."""
    is_number = isinstance(element_type, int)
    name = _BY_NUMBER.get(element_type) if is_number else np.dtype(element_type).name
    if name in _ONNX_NUMBERS:
        return name
    raise invalid(f"Backplane has no tensors of the element type {element_type!r}")


def place_of(device_type: str, device_id: int) -> int:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise invalid(f"device_type is {device_type!r}; choose cpu or cuda")
    return HOST if device_type == "cpu" else device_id


@cache
def _memory_of(gpu: int) -> _native.GpuMemory:
    return _native.GpuMemory(native_device(f"cuda:{gpu}"))


class OrtValue:
    """One on the host shares its NumPy array's memory."""

    def __init__(self, content: Any) -> None:
        """Takes an array, a GPU's tensor, a list for a sequence, or None for no value."""
        self._content = with_bfloat16_arrays(content)
        self._real_twin: Any = None

    @staticmethod
    def _at(address: int, place: int, dtype: str, shape: Sequence[int]) -> "OrtValue":
        """Over memory that the caller keeps alive."""
        shape = extents("shape", shape)
        size = math.prod(shape) * numpy_type(dtype).itemsize
        if size == 0:
            return OrtValue._empty(place, dtype, shape)
        if not address:
            raise invalid("buffer_ptr is null")
        if place != HOST:
            return OrtValue(
                _GpuView(_native.view(address, (dtype, shape), place, 0), address, dtype, shape)
            )
        memory = (ctypes.c_char * size).from_address(address)
        return OrtValue(np.frombuffer(memoryview(memory), numpy_type(dtype)).reshape(shape))

    @staticmethod
    def _empty(place: int, dtype: str, shape: Sequence[int]) -> "OrtValue":
        if place == HOST:
            return OrtValue(np.empty(shape, numpy_type(dtype)))
        return OrtValue(_memory_of(place).allocate((dtype, extents("shape", shape))))

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return OrtValue(np.asarray(numpy_obj, order="C"))._moved_to(
            place_of(device_type, device_id)
        )

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(
        data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        return OrtValue(data.view(numpy_type(element_name(onnx_element_type))))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        return OrtValue._empty(place_of(device_type, device_id), element_name(element_type), shape)

    @staticmethod
    def from_dlpack(data: Any) -> "OrtValue":
        if not is_on_gpu(data):
            return OrtValue(np.from_dlpack(data))
        dtype = str(data.dtype).removeprefix("torch.")
        address = data.data_ptr() if hasattr(data, "data_ptr") else data.data.ptr
        return OrtValue(_GpuView(data, address, dtype, data.shape))

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return self.has_value() and not self.is_tensor_sequence()

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return list(self._content.shape)

    def data_type(self) -> str:
        return Port("", str(self._content.dtype), None).type

    def element_type(self) -> int:
        return _ONNX_NUMBERS[str(self._content.dtype)]

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * numpy_type(str(self._content.dtype)).itemsize

    def device_name(self) -> str:
        return "cpu" if self._place() == HOST else "cuda"

    def data_ptr(self) -> int:
        return int(self._content.ctypes.data if self._place() == HOST else self._content.data_ptr())

    def numpy(self) -> Any:
        """Of a tensor on the GPU, a copy."""
        return self._moved_to(HOST)._content

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source = data if isinstance(data, OrtValue) else OrtValue(np.asarray(data))
        if (source.data_type(), source.shape()) != (self.data_type(), self.shape()):
            raise invalid(
                f"cannot copy {source.data_type()} of shape {source.shape()} "
                f"to {self.data_type()} of shape {self.shape()}"
            )
        gpu = max(self._place(), source._place())
        if gpu == HOST:
            self._content[...] = source._content
        elif self.tensor_size_in_bytes() > 0:
            if HOST not in (self._place(), source._place()) and self._place() != source._place():
                source, gpu = source._moved_to(HOST), self._place()
            _memory_of(gpu).copy([("", dense(end._for_run(), None)) for end in (self, source)])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._for_run().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._for_run().__dlpack_device__()

    def _for_run(self) -> Any:
        return self._content.tensor if isinstance(self._content, _GpuView) else self._content

    def _place(self) -> int:
        if isinstance(self._content, _GpuView | _native.Tensor):
            return int(self.__dlpack_device__()[1])
        return HOST

    def _moved_to(self, place: int) -> "OrtValue":
        if self.is_tensor_sequence():
            return OrtValue([OrtValue(item)._moved_to(place)._content for item in self._content])
        if not self.has_value() or place == self._place():
            return self
        moved = OrtValue._empty(place, str(self._content.dtype), self.shape())
        moved.update_inplace(self)
        return moved

    def _as_real(self, real: ModuleType) -> Any:
        """It lives as long as this one, since the real package's options only borrow it."""
        if self._real_twin is None:
            self._real_twin = real.OrtValue.ortvalue_from_numpy(self.numpy())
        return self._real_twin


class _GpuView:
    """Another library's tensor, described as one of Backplane's is."""

    def __init__(self, tensor: Any, address: int, dtype: str, shape: Sequence[int]) -> None:
        self.tensor, self._address, self.dtype, self.shape = tensor, address, dtype, tuple(shape)

    def data_ptr(self) -> int:
        return self._address
