"""An application's own operators."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from . import _native
from ._arguments import extents, refuse, text
from ._errors import InvalidArgumentError


def _packed(array: Any) -> tuple[tuple[str, list[int]], bytes]:
    dense = np.asarray(array)
    dense = dense.astype(dense.dtype.newbyteorder("="), copy=False)
    return (dense.dtype.name, list(dense.shape)), dense.tobytes()


def _unpacked(tensor: Any) -> Any:
    if tensor is None:
        return None
    (dtype, shape), content = tensor
    return np.frombuffer(content, dtype).reshape(shape)


def _keywords(attributes: list[Any]) -> dict[str, Any]:
    return {
        name: _unpacked(tensor) if tensor else values if is_list else values[0]
        for name, is_list, values, tensor in attributes
    }


def _binary(op: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        result: Value = node(op, other, self) if swapped else node(op, self, other)
        return result

    return apply


class Value:
    """A tensor of the graph that an operator's `build`, or a layer, is making."""

    __array_ufunc__ = None  # An array on the left then defers to the methods below.

    def __init__(self, builder: int, index: int, in_layer: bool = False) -> None:
        self._builder, self._index, self._in_layer = builder, index, in_layer
        self.dtype, shape = _native.type_of(builder, index)
        self.shape = tuple(shape)

    def reshape(self, shape: Sequence[int]) -> "Value":
        result: Value = node("reshape", self, shape=extents("shape", shape))
        return result

    def mean(self, axis: int) -> "Value":
        """Without that axis."""
        kept: Value = node("reduce_mean", self, axes=[axis])
        return kept.reshape(np.delete(self.shape, axis).tolist())

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> "Value":
        keys = list(key) if isinstance(key, tuple) else [key]
        if len(keys) > len(self.shape) or not all(isinstance(one, int | slice) for one in keys):
            refuse("the index", key, f"at most {len(self.shape)} numbers and slices")
        keys += [slice(None)] * (len(self.shape) - len(keys))
        taken = [range(length)[one] for length, one in zip(self.shape, keys, strict=True)]
        spans = [one if isinstance(one, range) else range(one, one + 1) for one in taken]
        part: Value = node(
            "slice",
            self,
            starts=[span.start for span in spans],
            shape=[len(span) for span in spans],
            strides=[span.step for span in spans],
        )
        return part.reshape([len(one) for one in taken if isinstance(one, range)])

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __matmul__, __rmatmul__ = _binary("matmul"), _binary("matmul", swapped=True)
    __pow__, __lt__, __gt__ = _binary("pow"), _binary("less"), _binary("less", swapped=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swapped=True)

    def __neg__(self) -> "Value":
        result: Value = node("neg", self)
        return result

    def __bool__(self) -> bool:
        raise InvalidArgumentError("a Value has no elements yet; choose with node('select', ...)")


def node(op: str, *inputs: Any, **attributes: Any) -> Any:
    """Adds one of the operators in backplane/abi/ops.h, such as node("softmax", x, axis=-1).

    One input at least is a Value. An array becomes a constant, and so does a number, with the type
    of the last Value. Gives a Value, or a tuple of them if the operator has several outputs.
    """
    values = [given for given in inputs if isinstance(given, Value)]
    if not values or any(value._builder != values[0]._builder for value in values):
        raise InvalidArgumentError(f"{op} needs one Value or more, all from one call of `build`")
    builder, in_layer = values[0]._builder, values[0]._in_layer

    def index(given: Any) -> int:
        if isinstance(given, Value):
            return given._index
        is_number = type(given) in (bool, int, float)
        array = np.asarray(given, values[-1].dtype if is_number else None)
        if is_number and array.dtype.kind != "f" and array != given:
            raise InvalidArgumentError(f"{given} is no {array.dtype}; cast the Value first")
        if not in_layer:
            return _native.add_constant(builder, *_packed(array))
        if array.ndim > 0:
            raise InvalidArgumentError("a layer takes no arrays; a frozen weight can hold one")
        fill = {"element": array.dtype.name, "shape": [], "value": float(array)}
        if array.dtype.kind != "f":
            fill["value"] = [int(array)]
        return _native.add_node(builder, "fill", [], fill)[0]

    settings = {
        name: value if isinstance(value, float | str) else [int(n) for n in np.ravel(value)]
        for name, value in attributes.items()
    }
    made = _native.add_node(builder, text("op", op), [index(given) for given in inputs], settings)
    outputs = tuple(Value(builder, output, in_layer) for output in made)
    return outputs if len(outputs) > 1 else outputs[0]


def _as_sequence(outputs: Any) -> Sequence[Any]:
    return outputs if isinstance(outputs, tuple | list) else [outputs]


@dataclass(frozen=True)
class Operator:
    """Carries out the nodes of one domain and name. Give `build`, or both `shape` and `compute`.

    Each gets a node's inputs in order, with None for one that is left out, and its attributes as
    keywords. `build` maps Values to Values, and runs on any device. `shape` maps arrays to a
    (dtype, shape) pair, or a list of them, and `compute` to the outputs, as arrays.
    """

    domain: str
    name: str
    _: KW_ONLY
    build: Callable[..., Any] | None = None
    shape: Callable[..., Any] | None = None
    compute: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        text("domain", self.domain)
        text("name", self.name)
        if [self.shape is None, self.compute is None] != [self.build is not None] * 2:
            raise InvalidArgumentError(f"{self.name} needs `build`, or both `shape` and `compute`")

    def _described(self) -> tuple[Any, ...]:
        functions: list[Any] = [self.build, self.shape, self.compute]

        def build(builder: int, inputs: list[int | None], attributes: list[Any]) -> list[int]:
            values = [None if index is None else Value(builder, index) for index in inputs]
            outputs = _as_sequence(functions[0](*values, **_keywords(attributes)))
            if not all(isinstance(y, Value) and y._builder == builder for y in outputs):
                raise InvalidArgumentError("`build` must give Values that it has made")
            return [output._index for output in outputs]

        def shape(inputs: list[Any], attributes: list[Any]) -> list[Any]:
            types = functions[1](*map(_unpacked, inputs), **_keywords(attributes))
            pairs = types if isinstance(types[0], tuple | list) else [types]
            return [(np.dtype(dtype).name, [int(n) for n in extents]) for dtype, extents in pairs]

        def compute(inputs: list[Any], attributes: list[Any]) -> list[Any]:
            outputs = functions[2](*map(_unpacked, inputs), **_keywords(attributes))
            return [_packed(output) for output in _as_sequence(outputs)]

        return self.domain, self.name, build if self.build else None, shape, compute
