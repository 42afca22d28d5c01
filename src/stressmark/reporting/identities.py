"""The models and data of a run, each once, with its hash."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath

from stressmark.core.plurals import counted
from stressmark.core.results import Entry, Results


@dataclass(frozen=True)
class Identity:
    role: str
    what: str
    hash: str
    used_by: list[str]


def identities(results: Results) -> list[Identity]:
    users: dict[tuple[str, str, str], list[str]] = {}
    for entries in results.groups():
        for part in _parts(entries[0]):
            users.setdefault(part, []).append(entries[0].name)
    models_first = sorted(users, key=lambda part: part[0] != "model")
    return [Identity(*part, list(dict.fromkeys(users[part]))) for part in models_first]


def tested(results: Results) -> dict[str, list[str]]:
    """Return each model's short name, with those of its data."""
    sets: dict[str, list[str]] = {}
    for entry in results.evaluations:
        sources = (what for role, what, _ in _parts(entry) if role != "model" and entry.model["source"])
        sets[model_name(entry)] = [*dict.fromkeys((*sets.get(model_name(entry), ()), *map(short, sources)))]
    return sets


def model_name(entry: Entry) -> str:
    if not entry.model["source"]:
        return f"Saved outputs in {short(entry.data['source'])}"
    return " with ".join(short(part) for part in (entry.model["source"], entry.model.get("weights")) if part)


def _parts(entry: Entry) -> Iterator[tuple[str, str, str]]:
    if (model := entry.model)["source"]:
        facts = (
            model["source"] + (f" with {model['weights']}" if model.get("weights") else ""),
            model.get("parameters") and counted(model["parameters"], "parameter"),
            model.get("classes") and f"{model['classes']} classes",
        )
        yield "model", ", ".join(filter(None, facts)), model["hash"] or "It could not be hashed."
    for role, data in entry.details.get("sets", {"data": entry.data}).items():
        yield role.replace("_", "-"), data["source"], data["hash"]


def short(source: str) -> str:
    """Return a path's last part, and any other source whole."""
    return PurePath(source).name if PurePath(source).is_absolute() else source
