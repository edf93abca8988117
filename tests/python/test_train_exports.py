"""Which initializers of a model from PyTorch are trained, and under which names."""

import copy
import json
import subprocess

import numpy as np
import pytest
from test_train_command import SIDE, command, samples, write_data

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(SIDE, 2, 16, dropout=0, batch_first=True)
        # The exporter would drop a bias of zeros, or a factor of one.
        nn.init.normal_(self.layer.self_attn.out_proj.bias)
        self.gate = nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        return x + self.gate * self.layer(x)


class Net(nn.Module):
    """Has twin layers, a layer that is used twice, learnt gates, and three kinds of constant."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.rand(SIDE))
        self.spread = torch.rand(SIDE) + 0.5
        block = Block()
        self.body = nn.Sequential(block, copy.deepcopy(block))
        self.twice = nn.Linear(SIDE, SIDE)
        self.norm = nn.GroupNorm(2, SIDE)
        self.head = nn.Linear(SIDE * SIDE, 10)

    def forward(self, x):
        x = (x - self.centre) * self.spread + torch.arange(float(SIDE)).sin()
        x = self.twice(0.5 - self.twice(self.body(x)).tanh())
        return self.head(self.norm(x).flatten(1))


@pytest.fixture
def net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path / "data", count=30)
    torch.manual_seed(0)
    return Net().eval()


def train(net, *words, **options):
    """Each epoch is one step over all the pictures. Gives whether each weight was trained."""
    torch.onnx.export(net, (torch.rand(30, SIDE, SIDE),), "net.onnx", input_names=["x"], **options)
    words = ("net.onnx", "--optimizer", "sgd", "--rate", 0.05, "--decay", 1, *words)
    report = json.loads(subprocess.check_output(command(*words)))
    return {weight["name"]: weight["trained"] for weight in report["weights"]}


@pytest.mark.parametrize("frozen", [None, "body.1."])
def test_the_default_export_learns_what_pytorch_would(net, frozen):
    train(net, "--epochs", 3, *(("--freeze", frozen + "*") if frozen else ()))

    pixels, labels = samples(30)
    x = torch.from_numpy(pixels / np.float32(255))
    free = [p for name, p in net.named_parameters() if not (frozen and name.startswith(frozen))]
    optimizer = torch.optim.SGD(free, lr=0.05, momentum=0.9)
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(x), torch.from_numpy(labels).long()).backward()
        optimizer.step()
    (found,) = onnxruntime.InferenceSession("trained.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), net(x), rtol=1e-4, atol=1e-4)


def test_the_older_exporters_matrices_freeze_with_their_module(net):
    weights = train(net, "--freeze", "body.*", "--freeze", "twice*.weight", dynamo=False)
    matrices = [trained for name, trained in weights.items() if name.startswith("onnx::MatMul")]
    assert len(matrices) >= 7
    assert not any(matrices)
    assert weights["twice.bias"]
