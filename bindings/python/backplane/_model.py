"""Models, apart from any device."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from . import _native
from ._arguments import Path, encoded_path, list_of, refuse, text, unsigned
from ._errors import InvalidArgumentError
from ._operators import Operator
from ._tracing import Layer, traced

# In the order of bp_model_property.
_PROPERTIES = (
    "producer",
    "producer_version",
    "domain",
    "version",
    "description",
    "graph_name",
    "graph_description",
)


@dataclass(frozen=True)
class Port:
    """An input or output as the model declares it.

    An extent that is not fixed is its name, or None. So is the shape if the model gives no rank.
    """

    name: str
    dtype: str
    shape: list[int | str | None] | None
    is_sequence: bool = False
    is_optional: bool = False

    @property
    def type(self) -> str:
        """As ONNX spells it, such as "tensor(float)"."""
        element = {"float32": "float", "float64": "double"}.get(self.dtype, self.dtype)
        spelled = f"seq(tensor({element}))" if self.is_sequence else f"tensor({element})"
        return f"optional({spelled})" if self.is_optional else spelled


class Model:
    """An ONNX model, given as a path or as its bytes. Its methods give new models."""

    def __init__(
        self, model: Path | bytes | _native.Model, *, operators: Iterable[Operator] = ()
    ) -> None:
        self._native = model if isinstance(model, _native.Model) else native_model(model, operators)

    @property
    def inputs(self) -> list[Port]:
        return [Port(*port) for port in self._native.inputs()]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*port) for port in self._native.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """The entries that its authors added, such as "labels"."""
        return self._native.metadata()

    @property
    def properties(self) -> dict[str, str]:
        """ONNX's own fields, such as "producer" and "description"."""
        return properties_of(self._native)

    def with_metadata(self, entries: Mapping[str, str]) -> "Model":
        if not isinstance(entries, Mapping):
            refuse("entries", entries, "a dict of texts")
        native = self._native
        for key, value in entries.items():
            native = native.with_metadata(text("a key", key), text(f"the entry {key!r}", value))
        return Model(native)

    def cut(self, at: str | None = None) -> "Model":
        """The model up to the named tensor: by default, the input of its last layer."""
        return Model(self._native.cut(text("at", at or "")))

    def replace_head(self, head: Layer, at: str | None = None, *, seed: int = 0) -> "Model":
        """The same cut, with new layers after it. Their weights' names start with "head."."""
        if not callable(head):
            refuse("head", head, "a layer, such as layers.linear(10)")
        arguments = text("at", at or ""), unsigned("seed", seed, bits=64)
        return Model(self._native.replace_head(traced(head), *arguments))

    def save(self, path: Path) -> None:
        self._native.save(encoded_path("path", path))


def properties_of(model: _native.Model) -> dict[str, str]:
    return {name: model.property(number) for number, name in enumerate(_PROPERTIES)}


def native_model(model: Path | bytes | Model, operators: Iterable[Operator]) -> _native.Model:
    described = [operator._described() for operator in list_of("operators", operators, Operator)]
    if isinstance(model, Model):
        if described:
            raise InvalidArgumentError(
                "a Model has been read already; give it the operators itself"
            )
        return model._native
    if isinstance(model, bytes | bytearray | memoryview):
        return _native.Model.parse(bytes(model), described)
    if not isinstance(model, str) and not hasattr(model, "__fspath__"):
        hint = ", from SerializeToString()" if hasattr(model, "SerializeToString") else ""
        expected = f"the path of an ONNX file, or its bytes{hint}"
        raise InvalidArgumentError(f"model is a {type(model).__name__}, but must be {expected}")
    return _native.Model.load(encoded_path("model", model), described)
