"""Baseline architectures, named as `builtin:NAME`. They come untrained."""

from torch import nn

from stressmark.core.registry import MODELS


@MODELS.register("digits_cnn")
def digits_cnn(classes: int = 10) -> nn.Module:
    """A small convolutional net for 8 by 8 grey digits, (N, 1, 8, 8)."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 64),
        nn.ReLU(),
        nn.Linear(64, classes),
    )
