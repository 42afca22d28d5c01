"""Models that hide their gradients: `auto` with no hint, beside an attack that is written for each of them."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import stressmark
from benchmarks import samples
from benchmarks.timing import header, row, timed

Stage = Callable[[Tensor], Tensor]
EPS, DRAWS = 8 / 255, 20


def same(batch: Tensor) -> Tensor:
    return batch


def jpeg(batch: Tensor) -> Tensor:
    def round_trip(picture: np.ndarray) -> np.ndarray:
        file = io.BytesIO()
        Image.fromarray(picture).save(file, "jpeg", quality=75)
        return np.asarray(Image.open(file))

    pictures = (batch.detach() * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()
    return torch.from_numpy(np.stack([round_trip(picture) for picture in pictures])).permute(0, 3, 1, 2) / 255


@dataclass(frozen=True)
class Wrapper:
    before: Stage = same
    after: Stage = same
    draws: int = 1


WRAPPERS = {
    "logits times 1000": Wrapper(after=lambda scores: 1000 * scores),
    "sharp softmax": Wrapper(after=lambda scores: (20 * scores).softmax(1)),
    "input rounded": Wrapper(lambda batch: (batch * 255).round() / 255),
    "NaN gradients": Wrapper(lambda batch: batch + 0 * (batch - batch).sqrt()),
    "input detached": Wrapper(lambda batch: batch.detach()),
    "noise of sigma 0.05": Wrapper(lambda batch: batch + 0.05 * torch.randn_like(batch), draws=10),
    "JPEG-75": Wrapper(jpeg),
}


class Wrapped(nn.Module):
    def __init__(self, network: nn.Module, wrapper: Wrapper) -> None:
        super().__init__()
        self.network, self.wrapper = network, wrapper

    def forward(self, batch: Tensor) -> Tensor:
        return self.wrapper.after(self.network(self.wrapper.before(batch)))


def tailored_accuracy(network: nn.Module, wrapper: Wrapper, data: samples.Labelled, steps: int) -> float:
    """Run PGD with momentum on the bare network's margin, with BPDA through the stage and EOT over its noise."""
    (images, labels), points = data, data[0].clone()
    going, mean = torch.arange(len(images)), torch.zeros_like(images)
    for step in range(steps):
        gradient, least = torch.zeros_like(points[going]), torch.full((len(going),), math.inf)
        for _ in range(wrapper.draws):
            staged = wrapper.before(points[going]).detach().requires_grad_()
            scores, own = network(staged), labels[going, None]
            margin = scores.scatter(1, own, -math.inf).logsumexp(1) - scores.gather(1, own)[:, 0]
            gradient += torch.autograd.grad(margin.sum(), staged)[0]
            least = least.minimum(torch.where(scores.argmax(1) != own[:, 0], margin.detach(), -1))
        # A random model must be wrong by far, or the example may fail on other draws.
        standing = least < (0 if wrapper.draws == 1 else 4)
        going, gradient = going[standing], gradient[standing]
        if not len(going):
            break
        mean[going] = 0.7 * mean[going] + gradient / gradient.abs().sum((1, 2, 3), keepdim=True)
        moved = points[going] + EPS * (1 + math.cos(math.pi * step / steps)) / 4 * mean[going].sign()
        points[going] = moved.clamp(images[going] - EPS, images[going] + EPS).clamp(0, 1)
    with torch.no_grad():
        draws = [network(wrapper.before(points)).argmax(1) == labels for _ in range(1 if wrapper.draws == 1 else DRAWS)]
    return float(torch.stack(draws).float().mean())


def hidden_gradients(count: int = 200) -> None:
    columns = ("Wrapper", "Clean", "Robust: auto", "Tailored attack", "Status", "Seconds", "Findings")
    header(f"ResNet-20 at 8/255 behind wrappers, {count} images", *columns)
    network, data = samples.checkpoint("resnet20", "cifar10_resnet20").requires_grad_(False), samples.cifar10(count)
    for name, wrapper in WRAPPERS.items():
        model = Wrapped(network, wrapper).eval()
        seconds, run = timed(lambda model=model: stressmark.attack(model, data, eps=EPS, device="cpu", quiet=True))
        entry, tailored = run.evaluations[0], tailored_accuracy(network, wrapper, data, steps=200)
        figures = (entry.metrics["clean_accuracy"].value, entry.metrics["robust_accuracy"].value, tailored)
        codes = ", ".join(finding.code for finding in entry.findings)
        row(name, *(f"{figure:.1%}" for figure in figures), entry.status, f"{seconds:.0f}", codes)
