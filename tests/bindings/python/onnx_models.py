"""Small models for the Python package's tests, in ONNX's text form."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

DEMO = Path(__file__).parents[3] / "examples" / "demo"
CLASSIFIER = DEMO / "classifier.onnx"


def build(graph, **weights):
    model = parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + graph)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.checker.check_model(model)
    return model.SerializeToString()


def identity(element):
    return build(f"g ({element}[n, m] x) => ({element}[n, m] y) {{ y = Identity(x) }}")


def sum_and_product():
    return build("""g (float[n, 3] a, float[n, 3] b) => (float[n, 3] sum, float[n, 3] product) {
        sum = Add(a, b)
        product = Mul(a, b)
    }""")


def power(count):
    """Multiplies a square matrix by itself, for as long as a test needs."""
    nodes = "\n".join(f"x{i + 1} = MatMul(x{i}, x0)" for i in range(count))
    return build(f"g (float[n, n] x0) => (float[n, n] x{count}) {{ {nodes} }}")


def linear(weight, bias):
    graph = "g (float[n, 4] x) => (float[n, 3] y) { y = Gemm(x, weight, bias) }"
    return build(graph, weight=weight, bias=bias)


def pictures():
    records = np.fromfile(DEMO / "test.bin", np.uint8).reshape(-1, 1 + 28 * 28)
    return records[:, 1:].reshape(-1, 1, 28, 28).astype(np.float32) / 255, records[:, 0]
