"""Names that tell the evaluations of a plan apart, where a person reads them."""

from collections import Counter
from collections.abc import Sequence


def as_seen(name: str) -> str:
    """Spaces and control characters do not tell two names apart on a page."""
    return " ".join("".join(one if one.isprintable() else " " for one in name).split())


def numbered(names: Sequence[str]) -> list[str]:
    """Add its place in the plan to each name that is not the only one of its spelling."""
    counts, placed = Counter(map(as_seen, names)), [f"{name} #{at}" for at, name in enumerate(names, 1)]
    some = [other if counts[as_seen(name)] > 1 else name for name, other in zip(names, placed, strict=True)]
    # A user's own name may look like a numbered one.
    return some if len(set(map(as_seen, some))) == len(some) else placed
