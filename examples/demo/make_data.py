"""Makes the demo's files from Fashion-MNIST. Needs torch, onnx, onnxscript and Pillow.

python make_data.py [/usr/share/datasets/fashion-mnist]
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import nn

HERE = Path(__file__).parent
CLASSES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]
SIDE = 28
EPOCHS = 3


def read_split(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    def read(kind: str, header: int) -> NDArray[np.uint8]:
        data = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, SIDE * SIDE), read("labels-idx1", 8)


def train(pixels: NDArray[np.uint8], labels: NDArray[np.uint8]) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 5 * 5, len(CLASSES))),
    )
    images = torch.tensor(pixels).reshape(-1, 1, SIDE, SIDE) / 255
    targets = torch.tensor(labels).long()
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(images)).split(128)]
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(images[batch]), targets[batch]))
        optimizer.step()
        schedule.step()
    return network.eval()


def export(network: nn.Module, path: Path) -> None:
    torch.onnx.export(
        network,
        (torch.zeros(2, 1, SIDE, SIDE),),
        path,
        input_names=["image"],
        output_names=["scores"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        external_data=False,
    )
    # The exporter records stack traces, with this machine's paths.
    model = onnx.load(path)
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
    onnx.save(model, path)


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/datasets/fashion-mnist")
    train_pixels, train_labels = read_split(folder, "train")
    test_pixels, test_labels = read_split(folder, "t10k")
    np.column_stack([train_labels, train_pixels])[:768].tofile(HERE / "train.bin")
    np.column_stack([test_labels, test_pixels])[:200].tofile(HERE / "test.bin")
    Image.fromarray(test_pixels[0].reshape(SIDE, SIDE)).save(HERE / "ankle_boot.png")
    (HERE / "labels.txt").write_text("\n".join(CLASSES) + "\n")
    export(train(train_pixels, train_labels), HERE / "classifier.onnx")


if __name__ == "__main__":
    main()
