"""Training."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import (
    Path,
    Precision,
    choice,
    encoded_path,
    list_of,
    number,
    refuse,
    text,
    unsigned,
)
from ._arrays import current_streams, dense, is_on_gpu
from ._errors import InvalidArgumentError
from ._model import Model, native_model
from ._operators import Operator
from ._runtime import Device, DeviceInfo, native_device
from ._tracing import Layer, traced

Loss: TypeAlias = Literal["cross_entropy", "mean_squared_error", "output"]
_Floats: TypeAlias = NDArray[np.float32]
_TARGET_NAMES = ["target", "targets", "label", "labels"]


@dataclass(frozen=True)
class SGD:
    rate: float = 0.01
    _: KW_ONLY
    momentum: float = 0
    weight_decay: float = 0


@dataclass(frozen=True)
class AdamW:
    rate: float = 0.001
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    weight_decay: float = 0.01


@dataclass(frozen=True)
class Adadelta:
    rate: float = 1
    _: KW_ONLY
    rho: float = 0.9
    epsilon: float = 1e-6
    weight_decay: float = 0


def _settings(optimizer: SGD | AdamW | Adadelta) -> tuple[int, float, float, float, float, float]:
    """The kind, rate, weight decay, momentum, beta2 and epsilon of bp_trainer_options."""
    match optimizer:
        case SGD(rate=rate, momentum=momentum, weight_decay=decay):
            return 0, rate, decay, momentum, 0, 0
        case AdamW(rate=rate, betas=(beta1, beta2), epsilon=epsilon, weight_decay=decay):
            return 1, rate, decay, beta1, beta2, epsilon
        case Adadelta(rate=rate, rho=rho, epsilon=epsilon, weight_decay=decay):
            return 2, rate, decay, rho, 0, epsilon
    raise InvalidArgumentError(f"optimizer is {optimizer!r}; give SGD(), AdamW() or Adadelta()")


def _names(option: str, names: str | Iterable[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else list_of(option, names, str)
    return [text(f"a name in {option}", name) for name in listed]


@dataclass(frozen=True)
class Evaluation:
    """The mean loss, and the share of labels that were right, or NaN for a loss without labels."""

    loss: float
    accuracy: float


def _type_of(example: Any) -> tuple[str, list[int]]:
    if not hasattr(example, "dtype") or not hasattr(example, "shape"):
        refuse("example", example, "an array like a batch of the layers' input, or a tuple of them")
    return str(example.dtype).removeprefix("torch."), list(example.shape)


class Trainer:
    """Trains the weights of an ONNX model, or of layers. They stay on the device.

    Layers need an `example` of their input, or a tuple of examples. A batch is the inputs in order
    or as a dict, and then the target unless `loss` is "output". `frozen` names the weights to leave
    alone, with * for any text, and `trained` those to learn where the model leaves that unclear.
    `output` is the one that the loss reads.
    """

    def __init__(
        self,
        model: Path | bytes | Model | Layer,
        optimizer: SGD | AdamW | Adadelta,
        device: Device | DeviceInfo | str | None = None,
        *,
        example: Any = None,
        loss: Loss = "cross_entropy",
        class_weights: Iterable[float] | None = None,
        max_gradient_norm: float | None = None,
        precision: Precision = "f32",
        threads: int = 0,
        seed: int = 0,
        frozen: str | Iterable[str] = (),
        trained: str | Iterable[str] = (),
        output: str | None = None,
        operators: Iterable[Operator] = (),
    ) -> None:
        if max_gradient_norm is not None and not number("max_gradient_norm", max_gradient_norm) > 0:
            refuse("max_gradient_norm", max_gradient_norm, "above 0, or None")
        if not isinstance(class_weights, Iterable | None):
            refuse("class_weights", class_weights, "a list with a number for each class")
        kind, *settings = _settings(optimizer)
        rate, decay, momentum, beta2, epsilon = (
            number(f"a setting of {type(optimizer).__name__}", value) for value in settings
        )
        options = _native.TrainerOptions(
            kind,
            rate,
            decay,
            momentum,
            beta2,
            epsilon,
            choice("loss", loss, Loss),
            choice("precision", precision, Precision),
            unsigned("seed", seed, bits=64),
            _names("frozen", frozen),
            text("output", output or ""),
            _names("trained", trained),
            [] if class_weights is None else [number("a class weight", w) for w in class_weights],
            float(max_gradient_norm or 0),
        )
        if callable(model):
            types = [
                _type_of(one) for one in (example if isinstance(example, tuple) else [example])
            ]
            # These are the names that the exported model has.
            names = ["input"] if len(types) == 1 else [f"input_{i}" for i in range(len(types))]
            self._inputs = {name: dtype for name, (dtype, _) in zip(names, types, strict=True)}
            opened = native_device(device, threads)
            self._native = _native.Trainer(opened, traced(model), types, options)
        else:
            parsed = native_model(model, operators)
            self._inputs = {port[0]: port[1] for port in parsed.inputs()}
            self._native = _native.Trainer(native_device(device, threads), parsed, options)
        self._loss = loss
        self._shared_gradients: _native.Tensor | None = None
        weights = self._native.weights()
        self._shapes = {name: tuple(shape) for name, shape, _ in weights}
        self._trainable = [name for name, _, trainable in weights if trainable]

    def step(self, *batch: Any) -> float:
        """Forward, backward and update. Gives the loss before the update.

        A step that meets NaN, infinity or an index out of range raises, and changes nothing.
        """
        return self._native.step(self._pairs(batch))

    def backward(self, *batch: Any) -> float:
        """The first half of a step, after which the gradients can be read and replaced."""
        self._wait_for_shared_gradients()
        return self._native.backward(self._pairs(batch))

    def update(self) -> None:
        """The second half of a step."""
        self._wait_for_shared_gradients()
        self._native.update()

    def scale_gradients(self, factor: float) -> None:
        """Multiplies those of the latest `backward` on the device, as by a rank's share."""
        self._wait_for_shared_gradients()
        self._native.scale_gradients(number("factor", factor))

    def gradient_buffer(self) -> _native.Tensor:
        """All the gradients of the latest `backward`, as one float32 vector on the device.

        It is the trainer's own memory, with zeros between the gradients. Give it to `from_dlpack`
        after each `backward`, and reduce it in place. `update` waits for the current CUDA stream.
        """
        self._shared_gradients = self._native.gradient_buffer()
        return self._shared_gradients

    def evaluate(self, *batch: Any) -> Evaluation:
        """Runs the model as for inference, and changes nothing."""
        return Evaluation(*self._native.evaluate(self._pairs(batch)))

    @property
    def device(self) -> Device:
        """The best device of the request that has taken every step so far."""
        return Device(self._native.device())

    @property
    def steps(self) -> int:
        """The updates so far."""
        return self._native.steps()

    @property
    def rate(self) -> float:
        """The learning rate, which may be set between steps."""
        return self._native.rate()

    @rate.setter
    def rate(self, rate: float) -> None:
        self._native.set_rate(number("rate", rate))

    @property
    def loss_scale(self) -> float:
        """The factor that keeps small gradients within float16's range; 1 where none is needed."""
        return self._native.loss_scale()

    def weights(self) -> dict[str, _Floats]:
        """Copies of all the weights."""
        return self._read(self._native.read_weight, self._shapes)

    def gradients(self) -> dict[str, _Floats]:
        """Copies of the trainable weights' gradients from the latest `backward`."""
        self._wait_for_shared_gradients()
        return self._read(self._native.read_gradient, self._trainable)

    def set_weights(self, weights: Mapping[str, ArrayLike]) -> None:
        self._write(self._native.write_weight, self._shapes, weights)

    def set_gradients(self, gradients: Mapping[str, ArrayLike]) -> None:
        self._wait_for_shared_gradients()
        self._write(self._native.write_gradient, self._trainable, gradients)

    def save(self, path: Path, note: str = "") -> None:
        """Writes a checkpoint, with a note of the caller's such as its place in the data."""
        self._native.save(encoded_path("path", path), text("note", note))

    def load(self, path: Path) -> str:
        """Goes on from a checkpoint, and gives its note."""
        return self._native.load(encoded_path("path", path))

    def model(self) -> Model:
        """The model with its present weights, for inference."""
        return Model(self._native.model())

    def export_onnx(self, path: Path) -> None:
        """Writes the model with its present weights, as ONNX."""
        self._native.export(encoded_path("path", path))

    def _wait_for_shared_gradients(self) -> None:
        if self._shared_gradients is not None and is_on_gpu(self._shared_gradients):
            self._native.wait_for(self._shared_gradients._streams() + current_streams())

    def _pairs(self, batch: tuple[Any, ...]) -> list[tuple[str, Any]]:
        if batch and isinstance(batch[0], Mapping):
            batch = self._in_order(batch[0], batch[1:])
        dtypes = list(self._inputs.values())
        pairs = [("", dense(value, dtype)) for value, dtype in zip(batch, dtypes, strict=False)]
        target = "int64" if self._loss == "cross_entropy" else "float32"
        return pairs + [("", dense(value, target)) for value in batch[len(dtypes) :]]

    def _in_order(self, named: Mapping[str, Any], rest: tuple[Any, ...]) -> tuple[Any, ...]:
        others = [name for name in named if name not in self._inputs]
        if not rest and self._loss != "output" and len(others) == 1 and others[0] in _TARGET_NAMES:
            rest = (named[others.pop()],)
        missing = [name for name in self._inputs if name not in named]
        if others or missing:
            fault = f"has {others[0]!r}" if others else f"lacks {missing[0]!r}"
            target = f", and the target as one of {_TARGET_NAMES}" if self._loss != "output" else ""
            raise InvalidArgumentError(
                f"the batch {fault}; it takes the inputs {list(self._inputs)}{target}"
            )
        return (*(named[name] for name in self._inputs), *rest)

    def _read(
        self, read: Callable[[str, _Floats], None], names: Iterable[str]
    ) -> dict[str, _Floats]:
        arrays = {name: np.empty(self._shapes[name], np.float32) for name in names}
        for name, array in arrays.items():
            read(name, array)
        return arrays

    def _write(
        self,
        write: Callable[[str, _Floats], None],
        names: Iterable[str],
        values: Mapping[str, ArrayLike],
    ) -> None:
        known = set(names)
        try:
            arrays = {
                name: np.require(value, np.float32, ["C", "A", "W"])
                for name, value in values.items()
            }
        except (AttributeError, TypeError, ValueError):
            refuse("the argument", values, "a dict of arrays of numbers, by the weights' names")
        for name, array in arrays.items():
            if name not in known:
                kind = "trainable weight" if name in self._shapes else "weight"
                raise InvalidArgumentError(f"the model has no {kind} {name!r}")
            if array.shape != self._shapes[name]:
                raise InvalidArgumentError(
                    f"{name!r} has the shape {self._shapes[name]}, but got {array.shape}"
                )
        for name, array in arrays.items():
            write(name, array)
