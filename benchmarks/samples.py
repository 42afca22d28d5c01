"""The real samples and public checkpoints under STRESSMARK_TEST_DATA, as plain tensors and modules for any tool."""

import gzip
import json
import os
import runpy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

Labelled = tuple[Tensor, Tensor]


def data_folder() -> Path:
    folder = os.environ.get("STRESSMARK_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        raise SystemExit("Set STRESSMARK_TEST_DATA to the folder of real samples and checkpoints.")
    return Path(folder).resolve()


def nets_file() -> Path:
    return data_folder().parent / "models" / "nets.py"


def resnet4b_block() -> dict[str, Any]:
    """Return the robust CIFAR-10 checkpoint as a plan names it."""
    weights = data_folder() / "weights" / "cifar10_resnet4b_adv.safetensors"
    normalisation = {"mean": "0.4914,0.4822,0.4465", "std": "0.2471,0.2435,0.2616"}
    return {"source": f"{nets_file()}:resnet4b", "weights": str(weights)} | normalisation


def resnet4b_flags() -> list[str]:
    return [f"--{'model' if key == 'source' else key}={value}" for key, value in resnet4b_block().items()]


class Normalise(nn.Module):
    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(std).view(-1, 1, 1))

    def forward(self, batch: Tensor) -> Tensor:
        return (batch - self.mean) / self.std


def checkpoint(factory: str, weights: str) -> nn.Module:
    """Return a public checkpoint that takes images in [0, 1]."""
    path = data_folder() / "weights" / f"{weights}.safetensors"
    network: nn.Module = runpy.run_path(str(nets_file()))[factory]()
    network.load_state_dict(load_file(path))
    with safe_open(path, "pt") as file:
        mean, std = (json.loads(file.metadata()[key]) for key in ("mean", "std"))
    return (network if std == [1.0] else nn.Sequential(Normalise(mean, std), network)).eval()


def resnet18() -> nn.Module:
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return nn.Sequential(Normalise([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), network).eval()


class _Logits(nn.Module):
    def forward(self, output: Any) -> Tensor:
        return output.logits


def vision_transformer() -> nn.Module:
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return nn.Sequential(Normalise([0.5], [0.5]), network, _Logits()).eval()


def cifar10(count: int, file: str = "test") -> Labelled:
    with np.load(data_folder() / "cifar10" / f"{file}.npz") as arrays:
        images, labels = torch.from_numpy(arrays["x"][:count]), torch.from_numpy(arrays["y"][:count])
    return images.permute(0, 3, 1, 2).contiguous() / 255, labels


def mnist(count: int, split: str = "t10k") -> Labelled:
    def read(name: str, header: int) -> Tensor:
        raw = gzip.decompress((data_folder() / "mnist/MNIST/raw" / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(raw[header:]), dtype=torch.uint8)

    return read("images-idx3", 16).view(-1, 1, 28, 28)[:count] / 255, read("labels-idx1", 8)[:count].long()


def photo_files() -> list[Path]:
    return sorted((data_folder() / "imagenet-compatible" / "val").glob("*/*.jpg"))


def photos(count: int) -> Labelled:
    """Return the centres of ImageNet-like photos, 224 pixels wide."""
    from PIL import Image

    wnids = (data_folder() / "imagenet-compatible" / "classes.txt").read_text().split()[::2]
    files = photo_files()[:count]
    images = np.stack([np.asarray(Image.open(file).convert("RGB"))[16:240, 16:240] for file in files])
    labels = torch.tensor([wnids.index(file.parent.name) for file in files])
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255, labels


def correct(model: nn.Module, data: Labelled, count: int) -> Labelled:
    """Return the first samples that the model gets right."""
    with torch.no_grad():
        rows = torch.where(model(data[0]).argmax(1) == data[1])[0][:count]
    return data[0][rows], data[1][rows]
