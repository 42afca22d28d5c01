"""The handwritten digits that come with scikit-learn, and so need no download."""

import numpy as np
from numpy.typing import NDArray

from stressmark.core.seeds import stream

TEST_SIZE = 500
_DARKEST = 16

Part = tuple[NDArray[np.float32], NDArray[np.int64]]


def handwritten_digits() -> tuple[Part, Part]:
    """Return (train x, y), (test x, y), always split alike. Images are float32 (N, 1, 8, 8) in [0, 1]."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[:, None] / _DARKEST).astype(np.float32)
    labels = digits.target.astype(np.int64)
    order = stream(0, "digits").permutation(len(labels))
    test, train = order[:TEST_SIZE], order[TEST_SIZE:]
    return (images[train], labels[train]), (images[test], labels[test])
