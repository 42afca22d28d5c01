"""Which entries of two runs answer the same question, and how the others differ."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stressmark.core.registry import AUDITS
from stressmark.core.results import Entry
from stressmark.core.settings import format_budget

# The defender's choices, and what the variant or the threat already states.
NOT_OF_THREAT = {
    "evasion": ("eps", "defense", "surrogate", "certify", "certify_draws", "bytetrack", "curve", "draws"),
    "corruption": ("baseline", "frost_dir", "constants"),
    "poisoning": ("fraction", "defense", "recipe", "seeds", "explanatory_model", "majority_masks", "trigger"),
    "privacy": ("attack", "scores", "predictions", "recipe", "reference_model", "delta", "claimed_epsilon"),
    "score": ("predictions", "truth", "predicted_box_format", "predicted_classes", "class_offset"),
}
# These count only where both runs have them: draws of a random model, and a hash that older runs did not record.
WHERE_BOTH = ("draws", "the trigger's file")
OF_MODEL = ("random", "target_name", "surrogate")


@dataclass(frozen=True)
class Pair:
    """`differences` has a phrase for each way in which the two threat models differ."""

    a: Entry
    b: Entry
    differences: list[str]


def pair_up(first: Sequence[Entry], second: Sequence[Entry]) -> list[Pair]:
    """Give each entry that was asked for at most one partner of its kind and task, the likest pairs first."""
    candidates = [
        (at, other, Pair(a, b, list(differences(a, b))))
        for at, a in enumerate(first)
        for other, b in enumerate(second)
        if not (a.baseline and b.baseline) and (a.kind, a.details.get("task")) == (b.kind, b.details.get("task"))
    ]
    taken: tuple[set[int], set[int]] = set(), set()
    pairs = {}
    for at, other, pair in sorted(candidates, key=lambda candidate: _distance(candidate[2])):
        # An attack that one audit only added for comparison is the same attack. A baseline of another kind is not.
        is_fit = not (pair.a.baseline or pair.b.baseline) or (pair.a.kind == "privacy" and not pair.differences)
        if is_fit and at not in taken[0] and other not in taken[1]:
            pairs[at] = pair
            taken[0].add(at)
            taken[1].add(other)
    return [pairs[at] for at in sorted(pairs)]


def differences(a: Entry, b: Entry) -> Iterator[str]:
    first, second = _threat(a), _threat(b)
    for key in dict.fromkeys((*first, *second)):
        if first.get(key) != second.get(key) and (key not in WHERE_BOTH or (first.get(key) and second.get(key))):
            yield f"{key} is {_written(first.get(key))} in A and {_written(second.get(key))} in B"


def _distance(pair: Pair) -> tuple[int, bool, bool]:
    return (
        len(pair.differences),
        pair.a.variant.get("defense") != pair.b.variant.get("defense"),
        pair.a.name != pair.b.name,
    )


def _threat(entry: Entry) -> dict[str, Any]:
    """Return all that decides how hard the test is. The attack's strength is part of it, as a weak one flatters."""
    details, left_out = entry.details, NOT_OF_THREAT.get(entry.kind, ())
    facts = {key: value for key, value in entry.settings.items() if key not in left_out}
    facts |= {key: value for key, value in details.get("threat", {}).items() if key not in OF_MODEL}
    if entry.kind == "evasion":
        facts["attack"] = "+".join(one["kind"] for one in entry.settings["attack"])
        for one in entry.settings["attack"]:
            facts |= {f"{one['kind']}'s {key}": value for key, value in one.items() if key != "kind"}
        surrogate = details["threat"].get("surrogate")
        facts |= {"surrogate": surrogate and (surrogate.get("hash") or surrogate["source"])}
        facts["transferred"] = entry.variant.get("attack") == "transferred" or None
        facts["draws"] = details["threat"].get("random") and entry.settings.get("draws")
        facts.pop("patch", None)
    elif entry.kind == "corruption":
        facts |= {key: value for key, value in details["images"].items() if key not in ("folder", "seed")}
    elif entry.kind == "poisoning":
        trigger = details["trigger"] and {key: value for key, value in details["trigger"].items() if key != "file"}
        facts |= {"fraction": entry.variant["fraction"], "trigger": trigger}
        facts |= {key: details[key] for key in ("source", "target")}
        facts["the trigger's file"] = (details.get("trigger_file") or "")[:12]
    elif entry.kind == "privacy":
        facts |= {"attack": entry.variant["attack"], **_of_audit(entry)}
        facts["reference models"] = (details.get("references") or {}).get("count")
        facts |= {name: one["hash"][:12] for name, one in details.get("sets", {}).items()}
    return _flat(facts)


def _of_audit(entry: Entry) -> dict[str, Any]:
    """Return the attack's settings that are not its defaults, with which an audit runs one that it chose itself."""
    kind = entry.variant["attack"]
    given = next((one for one in entry.settings["attack"] if isinstance(one, dict) and one["kind"] == kind), {})
    usual = AUDITS.get(kind)(kind=kind).model_dump(mode="json") if given and kind in AUDITS.names() else {}
    return {f"{kind}'s {key}": value for key, value in given.items() if value != usual.get(key)}


def _flat(facts: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in facts.items():
        flat |= (
            {f"{key}.{name}": one for name, one in _flat(value).items()} if isinstance(value, dict) else {key: value}
        )
    return flat


def _written(value: Any) -> str:
    if value is None:
        return "not set"
    text = format_budget(value) if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 80 else f"{text[:79]}…"
