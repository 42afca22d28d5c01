"""The size of a classifier's scores, of which tolerances are shares."""

from torch import Tensor

# A class that is masked with a huge negative score must not set the scale.
BEYOND_THE_BEST = 10


def scale_of(scores: Tensor) -> Tensor:
    """Return each row's largest magnitude, up to some times that of its two best scores."""
    best = scores.topk(min(2, scores.shape[1])).values
    largest, contending = (some.nan_to_num(0.0, 0.0, 0.0).abs().amax(1) for some in (scores, best))
    return largest.minimum(BEYOND_THE_BEST * contending)
