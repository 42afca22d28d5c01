"""What a run leaves open, in sentences."""

from collections.abc import Iterator, Sequence

from stressmark.core.results import Entry
from stressmark.reporting import evasion_words, wording

LIMITS = {
    "evasion": (
        "An attack can show that a sample breaks, never that it cannot: a survivor is not proven robust. The intervals "
        "cover the choice of samples, not the strength of the attack."
    ),
    "privacy": "An audit can show that a model leaks, never that it does not.",
    "corruption": (
        "The corruptions are synthetic, and a model that was trained with ones like them will do better here than on "
        "real damage."
    ),
}


def untested(entries: Sequence[Entry]) -> Iterator[str]:
    kinds, topics = set(map(wording.answered, entries)), set(map(wording.topic, entries))
    patched = any(evasion_words.patch(entry) for entry in entries if "threat" in entry.details)
    changes = "changes such as echo or speed" if topics == {"speech"} else "changes such as patches or rotations"
    gaps = (
        "Other budgets and norms" if "evasion" in kinds else "Adversarial inputs",
        "other sizes and places of a patch" if patched else changes,
        "other corruptions and their mixtures" if "corruption" in kinds else "common corruptions",
        "other triggers and attacks on the training data" if "poisoning" in kinds else "poisoned training data",
        "and leaks other than of membership" if "privacy" in kinds else "and privacy",
    )
    yield f"{', '.join(gaps)}."
    if "speech" in topics:
        yield "No example was played through the air, or rated by a listener."
    if patched:
        yield "No patch that was made here was printed and photographed."
    yield from (limit for kind, limit in LIMITS.items() if kind in kinds)
