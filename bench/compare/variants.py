"""Narrow forms of a float32 model, made with ONNX Runtime's tools as applications make them."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

Feed = dict[str, Any]


def static_int8(
    source: Path, target: Path, feed: Feed, signed: bool = False, **options: Any
) -> None:
    from onnxruntime import quantization as q

    feeds = iter([feed])
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch) / "prepared.onnx"
        q.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        q.quantize_static(
            prepared,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=q.QuantType.QInt8 if signed else q.QuantType.QUInt8,
            **options,
        )


def int8_for_gpus(source: Path, target: Path, feed: Feed) -> None:
    """Symmetric, and only the inputs of layers with weights, as TensorRT wants them."""
    import onnx

    products = ["Conv", "MatMul", "Gemm"]
    graph = onnx.load(source).graph
    weights = {tensor.name for tensor in graph.initializer}
    layers = [x.name for x in graph.node if x.op_type in products and x.input[1] in weights]
    extra = {
        "ActivationSymmetric": True,
        "QuantizeBias": False,
        "OpTypesToExcludeOutputQuantization": products,
    }
    static_int8(source, target, feed, True, nodes_to_quantize=layers, extra_options=extra)


def dynamic_int8(source: Path, target: Path, _feed: Feed) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, ["MatMul", "Gemm", "Gather"], per_channel=True)


def float16(source: Path, target: Path, _feed: Feed) -> None:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def in_blocks(bits: int, accuracy_level: int) -> Callable[[Path, Path, Feed], None]:
    def make(source: Path, target: Path, _feed: Feed) -> None:
        import onnx
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        tool = MatMulNBitsQuantizer(
            onnx.load(source), bits, block_size=32, is_symmetric=True, accuracy_level=accuracy_level
        )
        tool.process()
        tool.model.save_model_to_file(str(target))

    return make


VARIANTS: dict[str, Callable[[Path, Path, Feed], None]] = {
    "u8": static_int8,
    "i8": lambda source, target, feed: static_int8(source, target, feed, signed=True),
    "qdq": int8_for_gpus,
    "dynamic": dynamic_int8,
    "f16": float16,
    "w4": in_blocks(4, 0),
    "w4a8": in_blocks(4, 4),
    "w8a8": in_blocks(8, 4),
}


def write_variant(variant: str, source: Path, target: Path, inputs: list[Any]) -> None:
    import onnx

    names = [port.name for port in onnx.load(source).graph.input]
    VARIANTS[variant](source, target, dict(zip(names, inputs, strict=True)))
