"""What workers, nodes, more samples and a second run cost. Each figure is a whole command, with its start-up."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import stressmark
from benchmarks import samples, two_nodes
from benchmarks.footprint import peak_megabytes, write_images
from benchmarks.timing import header, row, timed
from stressmark.runner.executors import Job
from stressmark.runner.workers.parcels import Packer

BLOCK = 512
COMMAND = [sys.executable, "-m", "stressmark"]


def again(blocks: int = 36) -> None:
    header("An unchanged plan, again", "Images", "Seconds: first", "Again", "Share", "Of 5 minutes", "Passes again")
    with _images(blocks * BLOCK) as data:
        first, second = (_seconds(data, "run") for _ in range(2))
        passes = sum(one.cost.forward + one.cost.backward for one in stressmark.Run(data.parent / "run").evaluations)
        row(blocks * BLOCK, f"{first:.1f}", f"{second:.1f}", f"{second / first:.1%}", f"{second / 300:.1%}", passes)


def two_workers(blocks: int = 64) -> None:
    header("One-core workers", "Images", "Seconds: one", "Two", "Speed-up")
    with _images(blocks * BLOCK) as data:
        one, two = (_seconds(data, f"run-{count}", "--workers", str(count)) for count in (1, 2))
        row(blocks * BLOCK, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x")


def two_ray_nodes(blocks: int = 64) -> None:
    header("One-core Ray nodes", "Images", "Seconds: one", "Two", "Speed-up")
    if reason := two_nodes.why_not():
        row(reason)
    else:
        two_nodes.run_isolated(__name__, blocks)


def ten_times_the_samples(blocks: int = 2) -> None:
    header("Ten times the samples", "Images", "Seconds", "Of which evaluating", "Ratio", "Peak MiB", "Ratio")
    measured = []
    for count in (blocks * BLOCK, 10 * blocks * BLOCK):
        with _images(count) as data:
            seconds, peak = timed(lambda: peak_megabytes(_attack(data, "run")))
            measured.append((stressmark.Run(data.parent / "run").evaluation().cost.seconds, peak))
        ratios = (f"{now / first:.2f}" for now, first in zip(measured[-1], measured[0], strict=True))
        row(count, f"{seconds:.1f}", f"{measured[-1][0]:.1f}", next(ratios), peak, next(ratios))


def unit_costs(count: int = BLOCK, records: int = 2000) -> None:
    """The figures from which docs/scaling.md sizes a cluster."""
    header("Units on one core, for ResNet-4B", "Unit", "Count", "Mean seconds", "MB in", "MB out", "Seconds to pack")
    costs, run = defaultdict(list), Job.run

    def measured(job: Job, *given: Any) -> Any:
        packing, parcel = timed(lambda: Packer().data(job.inputs))
        started, output = time.process_time(), run(job, *given)
        sizes = sum(map(len, parcel.parts.values())), output.table.nbytes + len(output.examples or b"")
        costs[type(job.work).__name__].append([time.process_time() - started, *np.divide(sizes, 1e6), packing])
        return output

    model, (images, labels) = samples.checkpoint("resnet4b", "cifar10_resnet4b_adv"), samples.cifar10(records + count)
    tested, own = (images[:count], labels[:count]), {"threads": 1, "device": "cpu", "quiet": True}
    trained = (images[count:] * 255).round().byte(), labels[count:]
    with patch.object(Job, "run", measured):
        stressmark.attack(model, tested, eps="2/255", **own)
        stressmark.corrupt(model, tested, **own)
        stressmark.poison(
            f"{samples.nets_file()}:resnet4b", trained, tested, source=0, target=2, epochs=2, seeds=1, **own
        )
    for name, units in costs.items():
        row(name, len(units), *(f"{mean:.3f}" for mean in np.mean(units, 0)))
    row("", "", f"A block has {count} images. A training is 2 epochs of {len(trained[1])} images.")


@contextmanager
def _images(count: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield write_images(Path(scratch), count)


def _attack(data: Path, out: str, *flags: str) -> list[Any]:
    where = ["--data", data, "--out", data.parent / out, "--threads", "1", "--device", "cpu", "--quiet"]
    return [*COMMAND, "attack", *samples.resnet4b_flags(), "--eps", "2/255", *where, *flags]


def _seconds(data: Path, out: str, *flags: str) -> float:
    return timed(lambda: subprocess.run(_attack(data, out, *flags), check=True))[0]


def _on_nodes(blocks: int) -> None:
    with two_nodes.cluster() as (nodes, second), _images(blocks * BLOCK) as data:
        two = _seconds(data, "two", "--ray", nodes.address)
        nodes.remove_node(second)
        one = _seconds(data, "one", "--ray", nodes.address, "--workers", "1")
        row(blocks * BLOCK, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x")


if __name__ == "__main__":
    _on_nodes(int(sys.argv[1]))
