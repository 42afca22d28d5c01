"""Corruptions: the speed of generating them, the errors that they cause, and what they add to a run."""

import itertools
import statistics
from functools import partial

import numpy as np
import torch
from torch import Tensor

import stressmark
from benchmarks import samples
from benchmarks.timing import header, row, timed
from stressmark.core.corruption_names import COMMON, SEVERITIES
from stressmark.evaluations.subject import Hardware, Setup, Subject
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.transforms.corruptions.constants import CONSTANTS, benchmark_for
from stressmark.transforms.corruptions.corrupter import Corrupter, to_levels
from tests.corruption import plain

CELLS = [(name, severity) for name in COMMON for severity in SEVERITIES]
# ResNet-20's error in percent on the first 1,000 test images, under one draw of the benchmark's own generator.
ORIGINAL = dict(
    zip(COMMON, (57.9, 45.7, 47.1, 20.6, 53.6, 27.8, 26.8, 23.3, 30.5, 16.0, 10.0, 30.6, 19.9, 32.6, 24.5), strict=True)
) | {"mce": 31.14}


def generation(rounds: int = 5) -> None:
    import cv2
    from imagecorruptions import corrupt

    def ours(levels: Tensor) -> None:
        corrupter = Corrupter(benchmark_for(levels.shape[2]))
        for cell in CELLS:
            corrupter(levels, *cell, range(len(levels)))

    def theirs(levels: Tensor) -> None:
        for image in levels.permute(0, 2, 3, 1).contiguous().numpy():
            for name, severity in CELLS:
                corrupt(image, severity, name)

    header("Generation on one thread, in ms an image, over the 75 cells", "Size", "Ours", "imagecorruptions", "Ratio")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for images, peers_share in ((samples.cifar10(1000)[0], 50), (samples.photos(24)[0], 4)):
        levels = to_levels(images)
        tools = (ours, levels), (theirs, levels[:peers_share])
        for generate, some in tools:
            generate(some[:1])
        # They take turns, so that a change in the machine's pace meets both.
        seconds = [[timed(partial(generate, some))[0] / len(some) for generate, some in tools] for _ in range(rounds)]
        own, peers = 1000 * np.transpose(seconds) / len(CELLS)
        figures = f"{np.median(own):.3g}", f"{np.median(peers):.3g}", f"{np.median(peers / own):.1f}x"
        row(f"{levels.shape[2]} px", *figures)
    torch.set_num_threads(threads)


def grey_levels() -> None:
    header(
        "Deterministic corruptions against their plain definitions", "Size", "Largest difference", "Values that differ"
    )
    for images in (samples.cifar10(100)[0], samples.photos(3)[0]):
        levels = to_levels(images)
        benchmark, gaps = benchmark_for(levels.shape[2]), []
        for name, severity in itertools.product(plain.DETERMINISTIC, SEVERITIES):
            made = Corrupter(benchmark)(levels, name, severity, range(len(levels)))
            for image, ours in zip(*(some.permute(0, 2, 3, 1).numpy() for some in (levels, made)), strict=True):
                exact = getattr(plain, name)(image / 255, None, *CONSTANTS[benchmark].of(name, severity))
                gaps.append(np.abs(ours.astype(int) - plain.eight_bits(exact)))
        row(f"{levels.shape[2]} px", int(np.max(gaps)), f"{np.mean(np.array(gaps) > 0):.1%}")


def errors() -> None:
    header("ResNet-20's error in percent, on 1,000 images", "Corruption", "Ours", "The original", "Difference")
    measure = partial(
        stressmark.corrupt,
        samples.checkpoint("resnet20", "cifar10_resnet20"),
        samples.cifar10(1000),
        device="cpu",
        quiet=True,
    )
    published, drawn = measure(frost_dir=samples.data_folder() / "frost").metrics, measure(corruptions="frost").metrics
    figures = [(name, published[name if name == "mce" else f"{name}_error"], name) for name in ORIGINAL]
    for title, metric, name in (*figures, ("frost, generated", drawn["frost_error"], "frost")):
        row(title, f"{100 * metric.value:.2f}", ORIGINAL[name], f"{100 * metric.value - ORIGINAL[name]:+.2f}")


def overhead(rounds: int = 3) -> None:
    header("A whole run on ResNet-20, 1,000 images", "Seconds: the run", "The prepared model alone", "Added")
    model, data = samples.checkpoint("resnet20", "cifar10_resnet20"), samples.cifar10(1000)
    setup = Setup(
        [image.numpy() for image in data[0][:3]], 0.0, 1.0, Hardware(torch.device("cpu"), torch.get_num_threads())
    )
    subject = Subject(load_model(ModelSpec(source=model)), setup)

    def bare() -> float:
        """Score as many images, already in memory, in the same threads."""
        with subject.in_use():
            engine, lanes = subject.prepared(), subject.lanes
            assert engine.preparation.program is not None
            score = torch.no_grad()(
                lambda images: [engine.preparation.program(part) for part in images.split(engine.batch_size)]
            )
            lanes.map(score, [data[0]] * lanes.count)
            return timed(lambda: lanes.map(score, [data[0]] * (len(CELLS) + 1)))[0]

    pairs = [
        (timed(partial(stressmark.corrupt, model, data, device="cpu", quiet=True))[0], bare()) for _ in range(rounds)
    ]
    whole, alone = np.median(pairs, 0)
    row(f"{whole:.1f}", f"{alone:.1f}", f"{statistics.median(a / b - 1 for a, b in pairs):.0%}")
