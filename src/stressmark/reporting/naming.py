"""Results in which no two evaluations have one name. They are for showing, and are never stored."""

import json
from collections.abc import Iterator, Sequence

from stressmark.core.results import Check, Entry, Results
from stressmark.core.settings import format_budget
from stressmark.core.titles import as_seen, numbered
from stressmark.reporting import wording
from stressmark.reporting.identities import model_name, short

MOST_PARTS, LONGEST_SETTING = 3, 30
# The variant says these already.
OF_VARIANT = ("name", "tags", "eps", "target", "knowledge", "defense", "fraction")


def told_apart(results: Results) -> Results:
    """Give evaluations of one name their places in the plan, and tags that say how they differ."""
    groups = results.groups()
    names = numbered([entries[0].name for entries in groups])
    namesakes: dict[str, list[list[Entry]]] = {}
    for entries in groups:
        namesakes.setdefault(as_seen(entries[0].name), []).append(entries)
    tags = {group: own for alike in namesakes.values() for group, own in _tags(alike).items()}
    shown = [
        entry.model_copy(update={"name": name, "tags": tags[entry.group]})
        for name, entries in zip(names, groups, strict=True)
        for entry in entries
    ]
    checks = [_renamed(check, results.evaluations, shown) for check in results.requirements]
    return results.model_copy(update={"evaluations": shown, "requirements": checks})


def _renamed(check: Check, stored: Sequence[Entry], shown: Sequence[Entry]) -> Check:
    """A run of an earlier version stored no group, and its check is renamed only where one evaluation fits."""
    fitting = {
        other.name
        for entry, other in zip(stored, shown, strict=True)
        if (entry.name, entry.variant) == (check.evaluation, check.variant) and check.group in (None, entry.group)
    }
    return check.model_copy(update={"evaluation": fitting.pop()}) if len(fitting) == 1 else check


def _tags(groups: Sequence[Sequence[Entry]]) -> dict[int, dict[str, str]]:
    """Add each kind of fact that tells more of them apart than those before it."""
    tags = [dict(entries[0].tags) for entries in groups]
    for key, facts in _facts(groups) if len(groups) > 1 else ():
        more = [own | ({key: fact} if fact else {}) for own, fact in zip(tags, facts, strict=True)]
        if len({tuple(own.values()) for own in more}) > len({tuple(own.values()) for own in tags}):
            tags = more
    return {entries[0].group: own for entries, own in zip(groups, tags, strict=True)}


def _facts(groups: Sequence[Sequence[Entry]]) -> Iterator[tuple[str, list[str]]]:
    parts = [
        dict.fromkeys(part for entry in entries if not entry.baseline for part in wording.variant(entry).split(", "))
        for entries in groups
    ]
    unshared = ([part for part in own if not all(part in other for other in parts)] for own in parts)
    yield wording.VARIANT_TAG, [", ".join(own[:MOST_PARTS]) + ", …" * (len(own) > MOST_PARTS) for own in unshared]
    firsts = [entries[0] for entries in groups]
    yield " model", [model_name(entry) for entry in firsts]
    yield " data", [short(entry.data["source"]) for entry in firsts]
    for key in dict.fromkeys(key for entry in firsts for key in ("attack", *entry.settings) if key not in OF_VARIANT):
        yield f" {key}", [_setting(key, entry.settings.get(key)) for entry in firsts]
    attacks = [_of_attacks(entry) for entry in firsts]
    for key in dict.fromkeys(key for own in attacks for key in own):
        yield f" attack's {key}", [_setting(key, own.get(key)) for own in attacks]
    yield " samples", [f"n = {entry.samples:,}" for entry in firsts]


def _of_attacks(entry: Entry) -> dict[str, object]:
    attacks = entry.settings.get("attack")
    blocks = [one for one in attacks if isinstance(one, dict)] if isinstance(attacks, list) else []
    return {key: value for one in blocks for key, value in one.items()}


def _setting(key: str, value: object) -> str:
    """Return a setting in a few words, or nothing if it has no short form."""
    if value is None:
        return ""
    if isinstance(value, list) and all(isinstance(one, dict) and "kind" in one for one in value):
        return "+".join(short(str(one["kind"])) for one in value)
    text = format_budget(value) if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    return f"{key} {text}" if len(text) <= LONGEST_SETTING else ""
