"""Turns the arrays that callers give into what the native module takes."""

import sys
from typing import Any

import numpy as np

from . import _native
from ._errors import InvalidArgumentError

_DLPACK_GPUS = (2, 13)  # CUDA memory, plain and managed.
_NO_STREAM, _LEGACY_STREAM = -1, 1


def numpy_type(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def is_bfloat16_array(value: Any) -> bool:
    """One of ml_dtypes, which NumPy can neither export nor describe."""
    return isinstance(value, np.ndarray | np.generic) and value.dtype.type.__name__ == "bfloat16"


def with_bfloat16_arrays(result: Any) -> Any:
    """A run's result, with an array of ml_dtypes for each Tensor that is on the host."""
    if isinstance(result, list):
        return [with_bfloat16_arrays(item) for item in result]
    is_on_host = isinstance(result, _native.Tensor) and not is_on_gpu(result)
    return np.asarray(result) if is_on_host else result


def is_on_gpu(tensor: Any) -> bool:
    return tensor.__dlpack_device__()[0] in _DLPACK_GPUS


def current_streams() -> list[int]:
    """Those on which PyTorch and CuPy would queue work now, if they have begun to."""
    streams = [_LEGACY_STREAM]
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        streams.append(torch.cuda.current_stream().cuda_stream)
    if cupy:
        streams.append(cupy.cuda.get_current_stream().ptr)
    return streams


def dense(value: Any, dtype: str | None) -> Any:
    """The value as a row-major array, copied only if it is not one already. One on the GPU becomes
    a DLPack capsule and the stream to wait for.

    Python's own numbers and lists have no element type, and take `dtype`, the model's.
    """
    if type(value) is _native.Tensor:
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _export_numpy(value)
    if hasattr(value, "__dlpack__"):
        return _export(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError("a list must be numbers, in rows of one length") from error
    if dtype is None or dtype == "unknown" or array.dtype.kind not in "biuf":
        return array
    if dtype == "bfloat16":
        return _export_numpy(array.astype(numpy_type(dtype)))
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    if converted.dtype.kind == "f":
        fits = np.array_equal(np.isinf(converted), np.isinf(array))
    else:
        fits = np.array_equal(converted, array)
    # Left as it is, a 1.5 for an integer or a 1e6 for a float16 gets the usual message on its type.
    return converted if fits else array


def _export_numpy(array: Any) -> Any:
    flags, dtype = array.flags, array.dtype
    if not (
        isinstance(array, np.ndarray) and flags.c_contiguous and flags.aligned and dtype.isnative
    ):
        array = np.array(array, dtype if dtype.isnative else dtype.newbyteorder("="), order="C")
    if dtype.kind == "V" and is_bfloat16_array(array):
        return _native.view(array.ctypes.data, ("bfloat16", list(array.shape)), -1, array)
    return array


def _export(tensor: Any) -> Any:
    """Where a library tells its current stream, the run waits for that one itself. The library
    would order it with the default stream, and any use of that spoils a capture of a blocking one.
    """
    if hasattr(tensor, "resolve_neg"):
        return _export_torch(tensor)
    if hasattr(tensor, "flags") and not tensor.flags.c_contiguous:  # CuPy.
        tensor = tensor.copy(order="C")
    if not is_on_gpu(tensor):
        return tensor
    if hasattr(tensor, "flags"):
        stream = getattr(tensor, "__cuda_array_interface__", {}).get("stream")
        if stream is not None:
            return tensor.__dlpack__(stream=_NO_STREAM), stream
    if hasattr(tensor, "block_until_ready"):  # JAX.
        return tensor.block_until_ready().__dlpack__(), _LEGACY_STREAM
    return tensor.__dlpack__(stream=_LEGACY_STREAM), _LEGACY_STREAM


def _export_torch(tensor: Any) -> Any:
    # PyTorch exports no tensor that needs a gradient.
    if tensor.requires_grad or tensor.is_neg():
        tensor = tensor.detach().resolve_neg()
    tensor = tensor.contiguous()
    if not tensor.is_cuda:
        return tensor
    # Its __dlpack__ is slower, and takes only tensors of the current GPU.
    torch = sys.modules["torch"]
    stream = torch.cuda.current_stream(tensor.get_device()).cuda_stream
    return torch.to_dlpack(tensor), stream or _LEGACY_STREAM
