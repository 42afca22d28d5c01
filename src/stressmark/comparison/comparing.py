"""Compares each pair of entries, and says what it left out."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from stressmark.comparison.matching import Pair, pair_up
from stressmark.comparison.outcomes import OUTCOMES, Side
from stressmark.comparison.paired import Change
from stressmark.core.errors import InputError, listed
from stressmark.core.plurals import counted
from stressmark.core.results import Entry
from stressmark.reporting import wording
from stressmark.reporting.naming import told_apart
from stressmark.reporting.withholding import reported_results
from stressmark.runner.objections import is_beaten, unfit_warning
from stressmark.store.folder import RunFolder
from stressmark.store.tables import Columns, as_columns

# Columns that say what a sample is, and not how a model did on it.
OF_SAMPLE = ("digest", "reference", "file")


@dataclass(frozen=True)
class Compared:
    """`worse` and `better` have the ids of the samples that changed in B, the most changed first.

    Where samples are withheld, each id is replaced by the sample's row in B's table, as in "row 12".
    """

    a: Entry
    b: Entry
    differences: list[str]
    cautions: list[str]
    samples: int = 0
    changes: list[Change] = field(default_factory=list)
    harmed: str = ""
    worse: list[str] = field(default_factory=list)
    better: list[str] = field(default_factory=list)
    title: str = ""

    @property
    def is_usable(self) -> bool:
        return all(wording.state(entry) == "done" for entry in (self.a, self.b))


@dataclass(frozen=True)
class Comparison:
    """Two runs, A and B. `left_out` has a sentence for each entry that was not compared."""

    runs: tuple[str, str]
    pairs: list[Compared]
    left_out: list[str]
    shows_samples: bool = True

    @property
    def is_worse(self) -> bool:
        """Whether B is clearly worse in any figure."""
        return any(change.verdict == "worse" for pair in self.pairs for change in pair.changes)

    @property
    def is_usable(self) -> bool:
        """Whether each entry that was compared is done, and not partial."""
        return all(pair.is_usable for pair in self.pairs)

    @property
    def is_complete(self) -> bool:
        """Whether every entry of both runs had a partner and a test, and no figure of B is in doubt."""
        tested = (pair.changes and all(one.low is not None for one in pair.changes) for pair in self.pairs)
        weak = (_unfit(pair.b, pair.changes) or is_beaten(pair.b) for pair in self.pairs)
        return not self.left_out and all(tested) and not any(weak)

    def as_json(self) -> dict[str, Any]:
        return {"runs": self.runs, "pairs": [*map(_plain, self.pairs)], "left_out": self.left_out}


def compare_runs(first: RunFolder, second: RunFolder, *, allow_different: bool, samples: bool = True) -> Comparison:
    runs = [reported_results(folder, samples=samples) for folder in (first, second)]
    entries = [results.evaluations for results in runs]
    titles = {
        id(entry): wording.title(shown)
        for results in runs
        for entry, shown in zip(results.evaluations, told_apart(results).evaluations, strict=True)
    }
    found, refused = list[Compared](), list[Compared]()
    for pair in pair_up(*entries):
        title = " against ".join(dict.fromkeys(titles[id(entry)] for entry in (pair.a, pair.b)))
        compared = replace(_compare(first, second, pair, allow_different, samples), title=title)
        (refused if compared.differences and not allow_different else found).append(compared)
    unlike = [f"{one.title} is not the same test: {listed(one.differences, most=4)}." for one in refused]
    if not found:
        advice = "Run both with the same settings and data, or add --allow-different." if refused else ""
        raise InputError(" ".join([*unlike, advice]).strip() or "The two runs have no kind of evaluation in common.")
    paired = {id(entry) for one in (*found, *refused) for entry in (one.a, one.b)}
    alone = [
        f"{titles[id(entry)]} is only in {side}."
        for side, some in zip("AB", entries, strict=True)
        for entry in some
        if id(entry) not in paired and not entry.baseline
    ]
    return Comparison((str(first.path), str(second.path)), found, [*unlike, *alone], samples)


def _compare(first: RunFolder, second: RunFolder, pair: Pair, allow_different: bool, samples: bool) -> Compared:
    a, b, differences, topic = pair.a, pair.b, pair.differences, wording.topic(pair.a)
    if differences and not allow_different:
        return Compared(a, b, differences, [])
    if unusable := [f"{side} is {one.status}" for side, one in zip("AB", (a, b), strict=True) if one.status != "done"]:
        return Compared(a, b, differences, [f"{' and '.join(unusable)}, so no figure is compared."])
    if topic not in OUTCOMES:
        return Compared(a, b, differences, ["There is no paired test for this kind of evaluation."])
    tables = as_columns(first.read_table(a)), as_columns(second.read_table(b))
    ids, *rows = _common(*tables)
    differences = [*differences, *_unlike_tests(a, b, *tables)]
    sides = [
        Side(entry, {name: column[some] for name, column in table.items()})
        for entry, table, some in zip((a, b), tables, rows, strict=True)
    ]
    differences = [*differences, *_unlike_samples(*sides)] if ids else [*differences, "they have no sample in common"]
    if not ids or (differences and not allow_different):
        return Compared(a, b, differences, [])
    try:
        outcome = OUTCOMES[topic](*sides)
    except KeyError:
        return Compared(a, b, differences, ["The two do not have the same figures."])
    rise = np.where(
        outcome.harm[0] == outcome.harm[1], 0, np.subtract(*np.nan_to_num(np.array(outcome.harm[::-1], float)) / 2)
    )
    order = np.argsort(-np.abs(rise), kind="stable")
    names = ids if samples else [f"row {row}" for row in rows[1]]
    worse, better = ([names[at] for at in order[chosen[order]]] for chosen in (rise > 0, rise < 0))
    return Compared(
        a,
        b,
        differences,
        list(_cautions(a, b, len(ids), outcome.changes)),
        len(ids),
        outcome.changes,
        outcome.harmed,
        worse,
        better,
    )


def _common(first: Columns, second: Columns) -> tuple[list[str], list[int], list[int]]:
    """Return the common samples' ids, and their rows in each table."""
    own, others = ({key: row for row, key in enumerate(_keys(table))} for table in (first, second))
    common = [key for key in own if key in others]
    return [key[0] for key in common], [own[key] for key in common], [others[key] for key in common]


def _keys(table: Columns) -> Iterator[tuple[str, bool, int]]:
    # Members and non-members are numbered apart, and a list may name one file twice.
    ids, seen = table.get("id", table["index"]), collections.Counter[tuple[str, bool]]()
    for key in zip(map(str, ids), table.get("member", np.zeros(len(ids), bool)).tolist(), strict=True):
        seen[key] += 1
        yield (*key, seen[key])


def _unlike_tests(a: Entry, b: Entry, first: Columns, second: Columns) -> Iterator[str]:
    # Files that are sorted by score would pair records of like rank, and so hide any difference.
    if a.kind == "privacy" and not ("id" in first and "id" in second):
        if not np.array_equal(first["member"], second["member"]):
            yield "their records are not in one order, and have no id column"
    elif a.kind == "poisoning":
        counts = [one.details["planted"]["count"] for one in (a, b)]
        if 2 * min(counts) < max(counts):
            yield f"{counts[0]:,} records were planted in A, and {counts[1]:,} in B"


def _unlike_samples(a: Side, b: Side) -> Iterator[str]:
    unlike = np.zeros(len(a.samples["index"]), bool)
    for name in (name for name in OF_SAMPLE if name in a.samples and name in b.samples):
        unlike |= a.samples[name] != b.samples[name]
    if unlike.any():
        yield (
            f"{counted(unlike.sum(), 'sample has', 'samples have')} the same id and another content (other data, "
            "size, frames or corners)"
        )
    elif "label" in a.samples and (count := int((_labels(a, b) != _labels(b, a)).sum())):
        yield f"{counted(count, 'sample has', 'samples have')} another label"
    elif a.entry.kind == "score" and "truth" in a.samples and a.entry.data["size"] == b.entry.data["size"]:
        yield from ["the truth differs"] if str(a.samples["truth"].tolist()) != str(b.samples["truth"].tolist()) else ()


def _labels(side: Side, other: Side) -> np.ndarray:
    """By name where both have names, since two models may order their classes differently."""
    names, labels = side.entry.details.get("class_names"), side.samples["label"]
    is_reordered = names and sorted(names) == sorted(other.entry.details.get("class_names") or ())
    return np.array([*names, ""])[labels] if names and is_reordered else labels


def _unfit(entry: Entry, changes: Sequence[Change]) -> str | None:
    return next(filter(None, (unfit_warning(entry, name) for name in ("", *(one.metric for one in changes)))), None)


def _cautions(a: Entry, b: Entry, common: int, changes: Sequence[Change]) -> Iterator[str]:
    if common < max(a.samples, b.samples):
        yield (
            f"These figures are for the {counted(common, 'sample')} in common, of {a.samples:,} in A and "
            f"{b.samples:,} in B."
        )
    for side, entry in zip("AB", (a, b), strict=True):
        if entry.partial:
            yield f"{side} is partial: its time ran out, so its attack may be the weaker."
        if code := _unfit(entry, changes):
            yield f"The figure of {side} may be far too good: see {code}."
    said = {side: {one.message for one in entry.findings} for side, entry in zip("AB", (a, b), strict=True)}
    for message in dict.fromkeys(one.message for entry in (a, b) for one in entry.findings if one.level != "note"):
        sides = (side for side in said if message in said[side])
        yield f"In {' and '.join(sides)}: {message}"


def _plain(pair: Compared) -> dict[str, Any]:
    entries = {
        side: entry.model_dump(mode="json", include={"name", "kind", "variant", "status", "partial"})
        | {"model": entry.model.get("hash")}
        for side, entry in (("a", pair.a), ("b", pair.b))
    }
    changes = [asdict(one) | {"difference": one.difference, "verdict": one.verdict} for one in pair.changes]
    others = ("title", "differences", "cautions", "samples", "worse", "better")
    return entries | {"changes": changes} | {name: getattr(pair, name) for name in others}
