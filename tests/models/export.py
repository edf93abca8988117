"""Writes networks as ONNX, each with inputs and PyTorch's float32 outputs beside it.

    NAME.onnx                  from PyTorch's current exporter
    NAME.legacy.onnx           from its TorchScript exporter
    NAME.b<batch>.input<i>.npy and NAME.b<batch>.output<i>.npy

Files that exist are kept, so an interrupted export can be taken up again.
"""

import argparse
import tempfile
import traceback
from pathlib import Path

import numpy as np
import torch
from nets import NETS, Adapter, Net

SUFFIXES = {"dynamo": ".onnx", "legacy": ".legacy.onnx"}


def write_references(name: str, net: Net, module: torch.nn.Module, folder: Path) -> None:
    for batch in net.batches:
        if (folder / f"{name}.b{batch}.output0.npy").exists():
            continue
        torch.manual_seed(batch)
        inputs = tuple(net.inputs(batch).values())
        outputs = module(*inputs)
        tensors = {"input": inputs, "output": outputs if isinstance(outputs, tuple) else (outputs,)}
        for role, values in tensors.items():
            for index, value in enumerate(values):
                np.save(folder / f"{name}.b{batch}.{role}{index}.npy", value.numpy())


def write_model(net: Net, module: torch.nn.Module, exporter: str, path: Path) -> None:
    example = net.inputs(2)
    arguments, names = tuple(example.values()), list(example)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch) / path.name
        if exporter == "legacy":
            torch.onnx.export(
                module, arguments, draft, input_names=names, dynamic_axes=net.axes, dynamo=False
            )
        else:
            shapes = tuple(net.axes[name] for name in names)
            torch.onnx.export(
                module,
                arguments,
                draft,
                input_names=names,
                # An adapter takes all its tensors as one variadic parameter.
                dynamic_shapes=(shapes,) if isinstance(module, Adapter) else shapes,
                external_data=False,
                verbose=False,
            )
        draft.rename(path)


@torch.no_grad()
def export(name: str, folder: Path, exporters: list[str], seeded: bool) -> None:
    missing = [kind for kind in exporters if not (folder / f"{name}{SUFFIXES[kind]}").exists()]
    if not missing:
        return
    torch.manual_seed(0)
    module = NETS[name].make(seeded).eval()
    write_references(name, NETS[name], module, folder)
    for kind in missing:
        write_model(NETS[name], module, kind, folder / f"{name}{SUFFIXES[kind]}")
        print(f"wrote {name}{SUFFIXES[kind]}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(NETS)}")
    parser.add_argument("--exporter", choices=list(SUFFIXES), action="append", help="default: both")
    parser.add_argument("--seeded", action="store_true", help="download no pretrained weights")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in options.names or NETS:
        try:
            export(name, options.folder, options.exporter or list(SUFFIXES), options.seeded)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        print("could not export:", *failed)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
