"""PGD beside the peers' PGD: a whole evaluation, and one gradient step."""

import statistics
from functools import partial

import torch
from torch import nn

import stressmark
from benchmarks import samples
from benchmarks.peers import PEERS, best_batch, run_peer, survivors
from benchmarks.timing import header, row, timed
from stressmark.attacks.climbing import climb
from stressmark.attacks.optimisers.rules import FixedSteps
from stressmark.attacks.search import Search
from stressmark.attacks.threats.balls import Linf
from stressmark.core.packing import pack
from stressmark.evaluations.subject import Hardware, Setup, Subject
from stressmark.models.loading import load_model
from stressmark.models.spec import ModelSpec
from stressmark.tasks.classification.goal import Goal
from stressmark.tasks.classification.objectives import cross_entropy

EPS = 8 / 255
SMALL_IMAGE_BATCHES, PHOTO_BATCHES = (32, 64, 128, 256), (2, 4, 8)
ROUNDS = 5


def whole_evaluation() -> None:
    header("PGD-40 on ResNet-20 at 8/255, 1,000 images", "Tool", "Batch", "Robust accuracy", "Seconds", "Ours", "Ratio")
    model, data = samples.checkpoint("resnet20", "cifar10_resnet20"), samples.cifar10(1000)
    ours = partial(stressmark.attack, model, data, eps=EPS, attack="pgd", steps=40, device="cpu", quiet=True)
    for name in PEERS:
        batch = best_batch(name, model, data, SMALL_IMAGE_BATCHES)
        before = [timed(ours)[0] for _ in range(2)]
        peer_seconds, examples = timed(partial(run_peer, name, model, data, EPS, 40, batch))
        seconds = statistics.median([*before, *(timed(ours)[0] for _ in range(2))])
        accuracy = survivors(model, examples, data).float().mean()
        row(name, batch, f"{accuracy:.1%}", f"{peer_seconds:.1f}", f"{seconds:.2f}", f"{peer_seconds / seconds:.1f}x")
    print(f"\nOur robust accuracy: {ours().metrics['robust_accuracy'].value:.1%}")


def one_step() -> None:
    header("One gradient step, in milliseconds for each image", "Model", "Peer", "Batch", "Peer's", "Ours", "Ratio")
    resnet20 = samples.checkpoint("resnet20", "cifar10_resnet20")
    _steps("ResNet-20", resnet20, samples.cifar10(256), SMALL_IMAGE_BATCHES, count=128, steps=20)
    _steps("ResNet-18", samples.resnet18(), samples.photos(8), PHOTO_BATCHES, count=4, steps=20)
    _steps("ViT-B/16", samples.vision_transformer(), samples.photos(4), PHOTO_BATCHES[:2], count=4, steps=4)


def _steps(
    title: str, model: nn.Module, data: samples.Labelled, sizes: tuple[int, ...], count: int, steps: int
) -> None:
    """Time each tool's loop with no early exit, in turns, and take the median of the turns' ratios."""
    batches = {name: best_batch(name, model, data, sizes) for name in PEERS}
    count = max(count, *batches.values())
    data, passes = (data[0][:count], data[1][:count]), count * steps
    ours: list[float] = []
    theirs: dict[str, list[float]] = {name: [] for name in PEERS}
    for _ in range(ROUNDS):
        ours.append(our_loop(model, data, steps))
        for name, seconds in theirs.items():
            seconds.append(timed(partial(run_peer, name, model, data, EPS, steps, batches[name]))[0])
    for name, seconds in theirs.items():
        ratio = statistics.median(peer / own for peer, own in zip(seconds, ours, strict=True))
        milliseconds = (f"{1000 * statistics.median(times) / passes:.2f}" for times in (seconds, ours))
        row(title, name, batches[name], *milliseconds, f"{ratio:.2f}x")


def our_loop(model: nn.Module, data: samples.Labelled, steps: int) -> float:
    """Return the seconds of the attack with its judging, but without the one-off preparation."""
    images, labels = data
    hardware = Hardware(torch.device("cpu"), torch.get_num_threads())
    subject = Subject(load_model(ModelSpec(source=model)), Setup(list(images[:3].numpy()), 0.0, 1.0, hardware))
    with subject.in_use():
        points, packing = pack(images.unbind())
        scores, everyone = subject.original.scores(points, packing), torch.arange(len(images))
        threat, ids = Linf(points, packing, EPS), everyone.tolist()
        search = Search(subject.prepared(), threat, Goal(labels), scores, ids=ids, seed=0, lanes=subject.lanes)
        start, rule = search.random_points(everyone, "pgd"), FixedSteps(steps, EPS / 4)
        return timed(lambda: climb(search, everyone, cross_entropy, rule, start=start, early_exit=False))[0]
