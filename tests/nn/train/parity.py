"""Compares training on a Backplane device with PyTorch's, from the same weights and batches.

    parity.py BUILD_DIRECTORY [DEVICE...]

It needs only PyTorch and NumPy. Each check gives its worst error as a share of what is allowed.
The networks mirror those in driver.cpp, down to the names of their weights.
"""

import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

sys.path.insert(0, str(Path(__file__).parents[2] / "models"))
from nets import digits


def conv_norm(inputs: int, channels: int, window: int, stride: int, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, channels, window, stride, window // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


class Residual(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        self.skip = nn.Identity() if stride == 1 else conv_norm(inputs, channels, 1, stride)
        self.body = nn.Sequential(
            conv_norm(inputs, channels, 3, stride),
            nn.ReLU(),
            conv_norm(channels, channels, 3, 1, groups=stride),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet() -> nn.Module:
    stem = (conv_norm(3, 16, 3, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    head = (nn.AvgPool2d(4), nn.Flatten(), nn.Linear(32, 10))
    return nn.Sequential(*stem, Residual(16, 16, 1), Residual(16, 32, 2), *head)


class SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(32, 96)
        self.out = nn.Linear(32, 32)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (4, 8)).transpose(1, 2) for part in self.qkv(x).chunk(3, 2))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(32), SelfAttention())
        self.feed = nn.Sequential(
            nn.LayerNorm(32), nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        return x + self.feed(x)


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(50, 32)
        self.place = nn.Parameter(torch.randn(12, 32))
        self.layers = nn.Sequential(Block(), Block(), nn.LayerNorm(32), nn.Linear(32, 50))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(self.embed(tokens) + self.place)


Batch = tuple[Tensor, Tensor]
NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[], Batch]]] = {
    "digits": (digits, lambda: (torch.randn(16, 1, 28, 28), torch.randint(10, (16,)))),
    "resnet": (resnet, lambda: (torch.randn(8, 3, 16, 16), torch.randint(10, (8,)))),
    "transformer": (Transformer, lambda: (torch.randint(50, (6, 12)), torch.randint(50, (6, 12)))),
}
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, 0.05),
    "momentum": (partial(torch.optim.SGD, momentum=0.9, weight_decay=0.01), 0.05),
    "adamw": (partial(torch.optim.AdamW, weight_decay=0.05), 0.01),
    "adadelta": (partial(torch.optim.Adadelta, weight_decay=0.01), 1.0),
}


def loss_of(net: nn.Module, batch: Batch) -> Tensor:
    x, labels = batch
    scores = net(x.to(next(net.parameters()).dtype) if x.is_floating_point() else x)
    return nn.functional.cross_entropy(scores.flatten(0, -2), labels.flatten())


def relative_error(found: Tensor, expected: Tensor) -> float:
    """NaN counts as infinite, so that no maximum hides it."""
    error = (found.double().flatten() - expected.flatten()).norm() / expected.norm()
    return error.nan_to_num(torch.inf).item()


@dataclass
class Run:
    """A network and its batches, in a directory where the driver trains it."""

    directory: Path
    name: str
    net: nn.Module
    batches: list[Batch]
    optimizer: str
    rates: list[float]

    @staticmethod
    def make(directory: Path, name: str, optimizer: str = "sgd", steps: int = 1) -> "Run":
        torch.manual_seed(0)
        make_net, make_batch = NETWORKS[name]
        net = make_net()
        for layer in net.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        rates = [OPTIMIZERS[optimizer][1] * 0.95**step for step in range(steps)]
        return Run(directory, name, net, [make_batch() for _ in rates], optimizer, rates)

    def train(self, build: Path, device: str, model: Path | None = None) -> "Run":
        shapes = (" ".join(map(str, tensor.shape)) for tensor in self.batches[0])
        (self.directory / "shapes").write_text("\n".join(shapes))
        for step, (x, labels) in enumerate(self.batches):
            x.numpy().tofile(self.directory / f"input.{step}")
            labels.numpy().tofile(self.directory / f"labels.{step}")
            np.array(self.rates[step]).tofile(self.directory / f"rate.{step}")
        for name, tensor in self.net.state_dict().items() if model is None else ():
            tensor.numpy().tofile(self.directory / f"start.{name}")
        driver = build / "tests" / "train_driver"
        subprocess.run(
            [driver, device, model or self.name, self.optimizer, self.directory], check=True
        )
        return self

    def read(self, name: str) -> Tensor:
        return torch.from_numpy(np.fromfile(self.directory / name, np.float32))

    def reference(self, dtype: torch.dtype = torch.float64) -> nn.Module:
        return copy.deepcopy(self.net).to(dtype).train()

    def gradient_error(self) -> float:
        """Allows 1e-4, or three times PyTorch's own error in float32."""

        def results(dtype: torch.dtype) -> dict[str, Tensor]:
            net = self.reference(dtype)
            loss = loss_of(net, self.batches[0])
            loss.backward()
            gradients = {f"gradient.0.{name}": p.grad for name, p in net.named_parameters()}
            return {"loss.0": loss.detach(), **gradients}

        exact, single = results(torch.float64), results(torch.float32)
        return max(
            relative_error(self.read(name), expected)
            / max(1e-4, 3 * relative_error(single[name], expected))
            for name, expected in exact.items()
        )

    def update_error(self) -> float:
        """Gives PyTorch's optimizer the driver's gradients, and allows 1e-4 of the change."""
        net = self.reference()
        optimizer = OPTIMIZERS[self.optimizer][0](net.parameters(), lr=1.0)
        for step, rate in enumerate(self.rates):
            optimizer.param_groups[0]["lr"] = rate
            for name, p in net.named_parameters():
                p.grad = self.read(f"gradient.{step}.{name}").double().view_as(p)
            optimizer.step()
        start = {name: p.detach().double() for name, p in self.net.named_parameters()}
        return 1e4 * max(
            relative_error(self.read(f"split.{name}") - start[name].flatten(), p - start[name])
            for name, p in net.named_parameters()
        )

    def trained(self) -> tuple[nn.Module, list[Tensor]]:
        """PyTorch's network after all the steps, and their losses."""
        net = self.reference()
        optimizer = OPTIMIZERS[self.optimizer][0](net.parameters(), lr=1.0)
        losses = []
        for step, batch in enumerate(self.batches):
            optimizer.param_groups[0]["lr"] = self.rates[step]
            optimizer.zero_grad()
            loss = loss_of(net, batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return net, losses

    def history_error(self) -> float:
        """Allows 1e-3 on each step's loss, and on the running statistics at the end."""
        net, losses = self.trained()
        errors = [
            (self.read(f"loss.{step}") - loss).abs().nan_to_num(torch.inf).item()
            for step, loss in enumerate(losses)
        ]
        for name, statistic in net.named_buffers():
            if statistic.is_floating_point():
                errors.append(relative_error(self.read(f"end.{name}"), statistic))
        return 1e3 * max(errors)


CHECKS: dict[str, tuple[Callable[[Run], float], str, str, int]] = {
    **{f"gradients-{name}": (Run.gradient_error, name, "sgd", 1) for name in NETWORKS},
    **{f"updates-{name}": (Run.update_error, "digits", name, 3) for name in OPTIMIZERS},
    "history-digits": (Run.history_error, "digits", "sgd", 20),
    "history-resnet": (Run.history_error, "resnet", "momentum", 4),
    "history-transformer": (Run.history_error, "transformer", "adamw", 4),
}


def check(name: str, build: Path, device: str) -> float:
    measure, *settings = CHECKS[name]
    with tempfile.TemporaryDirectory() as directory:
        return measure(Run.make(Path(directory), *settings).train(build, device))


def usable_devices(build: Path) -> list[str]:
    report = subprocess.check_output([build / "bin" / "backplane", "doctor", "--json"])
    return sorted(
        {plugin["name"] for plugin in json.loads(report)["plugins"] if plugin["accepted"]}
    )


def main() -> int:
    worst = 0.0
    for device in sys.argv[2:] or usable_devices(Path(sys.argv[1])):
        for name in CHECKS:
            share = check(name, Path(sys.argv[1]), device)
            print(f"{device:12} {name:24} {share:8.3f} of the allowed error", flush=True)
            worst = max(worst, share)
    return int(worst > 1)


if __name__ == "__main__":
    sys.exit(main())
