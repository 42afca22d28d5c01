"""Results in words, the same in the terminal and in the report."""

import unicodedata
from collections.abc import Sequence

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import LEVELS, Check, Cost, Entry, Finding, Metric, Results, Training
from stressmark.core.settings import format_budget
from stressmark.reporting import (
    baddet_words,
    corruption_words,
    detector_corruption_words,
    detector_words,
    evasion_words,
    extraction_words,
    inversion_words,
    poisoning_words,
    privacy_words,
    score_words,
    speech_words,
    tracker_words,
)
from stressmark.reporting.figures import percent, value

KINDS = {
    "evasion": evasion_words,
    "corruption": corruption_words,
    "poisoning": poisoning_words,
    "privacy": privacy_words,
    "extraction": extraction_words,
    "inversion": inversion_words,
    "speech": speech_words,
    "detector": detector_words,
    "detector_corruption": detector_corruption_words,
    "baddet": baddet_words,
    "tracker": tracker_words,
    "score": score_words,
}
TOPICS: dict[tuple[str, str | None], str] = {
    ("evasion", "transcription"): "speech",
    ("evasion", "detection"): "detector",
    ("evasion", "tracking"): "tracker",
    ("corruption", "detection"): "detector_corruption",
    ("poisoning", "detection"): "baddet",
}
# The key of a tag that repeats part of an evaluation's variants, to tell it from another of its name.
VARIANT_TAG = " variant"


def topic(entry: Entry) -> str:
    """Return what an entry is about: its kind, unless its task has words of its own."""
    return TOPICS.get((entry.kind, entry.details.get("task")), entry.kind)


def answered(entry: Entry) -> str:
    """Return the kind whose question an entry answers. A user's own scenario says which."""
    return str(entry.details.get("answers", entry.kind)) if entry.kind == "scenario" else entry.kind


def printable(text: str) -> str:
    """Return users' text without the control characters that a terminal would act on."""
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)


def figure(entry: Entry, name: str) -> str:
    metric = entry.metrics.get(name)
    return "" if metric is None or metric.value is None else value(name, metric)


def state(entry: Entry) -> str:
    return "partial" if entry.partial and entry.status == "done" else entry.status


def variant(entry: Entry) -> str:
    return str(KINDS[topic(entry)].variant(entry)) if entry.kind in KINDS else entry.kind


def label(entry: Entry, name: str) -> str:
    return str(KINDS.get(topic(entry), evasion_words).label(entry, name))


def meaning(entry: Entry, name: str) -> str:
    """Explain one of an evaluation's main figures. The others get no words."""
    return str(KINDS[topic(entry)].MEANINGS.get(name, "")) if entry.kind in KINDS else ""


def explained(entry: Entry) -> dict[str, Metric]:
    """Return the main figures that are defined. Those of a user's own kind of evaluation are all main."""
    known = ((name, one) for name, one in entry.metrics.items() if one.value is not None)
    return {name: one for name, one in known if meaning(entry, name) or entry.kind not in KINDS}


def title(entry: Entry) -> str:
    return f"{tagged(entry, beside_variant=True)} ({variant(entry)})"


def tags(entry: Entry, *, beside_variant: bool = False) -> list[str]:
    return [tag for key, tag in entry.tags.items() if not (beside_variant and key == VARIANT_TAG)]


def tagged(entry: Entry, *, beside_variant: bool = False) -> str:
    shown = tags(entry, beside_variant=beside_variant)
    return f"{entry.name} [{', '.join(shown)}]" if shown else entry.name


def cost(entries: Sequence[Entry]) -> str:
    total = sum((entry.cost for entry in entries), Cost())
    if all(entry.reused for entry in entries):
        return f"Reused from an earlier run, in {total.seconds:.1f} s."
    queries = sum(entry.details.get("queries", 0) for entry in entries if not entry.reused)
    asked = f" {queries:,} of them were the attacks' queries." if queries else ""
    return f"{total.seconds:,.1f} s, {total.forward:,} forward and {total.backward:,} backward passes.{asked}"


def defense_times(entries: Sequence[Entry]) -> list[str]:
    times = {one["name"]: one["seconds_per_sample"] for entry in entries if (one := entry.details.get("defense"))}
    return [f"{name} itself takes {1000 * seconds:.3g} ms a sample." for name, seconds in times.items()]


def merged_findings(entries: Sequence[Entry]) -> list[Finding]:
    """Give each kind of finding once, the gravest first, and say where it arose unless that is everywhere."""
    alike: dict[tuple[int, str], list[tuple[Entry, Finding]]] = {}
    for entry in entries:
        for finding in entry.findings:
            alike.setdefault((LEVELS.index(finding.level), finding.code), []).append((entry, finding))
    merged = []
    for _, cases in sorted(alike.items(), key=lambda item: item[0][0]):
        (entry, first), messages = cases[0], dict.fromkeys(finding.message for _, finding in cases)
        if len(entries) == 1 or len(cases) == len(messages) * len(entries):
            merged += [first.model_copy(update={"message": message}) for message in messages]
        else:
            others = f" and {len(cases) - 1} more" if len(cases) > 1 else ""
            merged.append(first.model_copy(update={"message": f"[{variant(entry)}{others}] {first.message}"}))
    return merged


def check(one: Check) -> str:
    found = one.reason or f"it is {one.value:.6g}"
    return f"{one.requirement} ({checked(one)}: {found}){f': {one.caution}' if one.caution and one.met else ''}"


def checked(one: Check) -> str:
    """Name the entry that a requirement was applied to."""
    parts = (
        format_budget(part) if isinstance(part, float) else part for part in one.variant.values() if part is not None
    )
    return ", ".join([one.evaluation, *map(str, parts)])


def headline(entry: Entry) -> str:
    """Return the name of the metric that answers the evaluation's question."""
    words = KINDS.get(topic(entry))
    usual = words.headlines(entry) if words and hasattr(words, "headlines") else words.HEADLINES if words else ()
    candidates = (*usual, *entry.metrics)
    return next((name for name in candidates if name in entry.metrics and entry.metrics[name].value is not None), "")


def baseline_of(entry: Entry) -> str:
    """Return the name of the metric that stands beside the headline."""
    if topic(entry) in ("detector", "tracker"):
        return headline(entry).replace("adversarial", "clean")
    return {"privacy": "auc", "speech": "clean_wer", "baddet": "clean_map_50", "detector_corruption": "clean_map"}.get(
        topic(entry), "clean_accuracy"
    )


def conditions(entry: Entry) -> str:
    return str(KINDS[topic(entry)].conditions(entry)) if entry.kind in KINDS else ""


def compared_speech(results: Results) -> list[Entry]:
    """Return the attacks on recognisers, if several evaluations make them worth a table of their own."""
    entries = [entry for entry in results.evaluations if topic(entry) == "speech"]
    return entries if len({entry.group for entry in entries}) > 1 else []


def common_headline(entries: Sequence[Entry]) -> str:
    return next(filter(None, map(headline, entries)), "robust_accuracy")


def standing(entry: Entry) -> tuple[bool, float]:
    """Order entries from the worst for the model up. One that is not done comes first."""
    metric = entry.metrics.get(headline(entry))
    return entry.status == "done", (metric.value or 0) * (-1 if metric.better == "lower" else 1) if metric else 0


def weakest(entries: Sequence[Entry]) -> Entry:
    """Return the entry to lead with, of those that were asked for."""
    return min((entry for entry in entries if not entry.baseline), key=standing)


def verdict(entry: Entry) -> str:
    """Return the result in a sentence or two. An evaluation that is not done gets no figure here."""
    if entry.status == "failed":
        return "The evaluation failed, so there is no figure."
    words = KINDS.get(topic(entry))
    if entry.status == "inconclusive":
        return str(words.INCONCLUSIVE) if words else "Inconclusive. Do not quote these figures."
    outcome = words.outcome(entry, headline(entry)) if words and headline(entry) in words.HEADLINES else "Done."
    return ("Partial: the time ran out. " if entry.partial else "") + outcome


def training(record: Training) -> str:
    if record.status != "done" or record.best_epoch is None:
        return f"Training stopped after {len(record.epochs)} of {counted(record.settings['epochs'], 'epoch')}."
    trained, best = (
        f"Trained for {counted(len(record.epochs), 'epoch')} on {counted(record.samples, 'sample')}.",
        record.epochs[record.best_epoch - 1],
    )
    if record.privacy:
        trained += f" With DP-SGD, it claims ε = {record.privacy['epsilon']:.3g} at δ = {record.privacy['delta']:g}."
    if best.validation_accuracy is None:
        return f"{trained} The last epoch was evaluated."
    harder = (
        " under the training's own attack or noise" if record.settings["adversary"] or record.settings["noise"] else ""
    )
    return (
        f"{trained} Epoch {best.epoch} was evaluated: it did best on {counted(record.validation_samples, 'sample')} "
        f"that {agreeing(record.validation_samples, 'was', 'were')} held out, at "
        f"{'an mAP@50 of ' * (record.measure == 'map_50')}{percent(best.validation_accuracy)}{harder}."
    )
