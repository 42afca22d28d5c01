"""A network that a command loads by its file. It imports nothing from here, as a peer installs a `benchmarks` too."""

from torch import nn


def build() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 16, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(256, 10))
