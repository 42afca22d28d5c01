"""The report's first screen: an answer to each of the four questions, and what to distrust in them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stressmark.core.results import LEVELS, Entry, Finding, Level, Results, warning
from stressmark.reporting import figures, wording

QUESTIONS = {
    "evasion": ("Adversarial inputs", "Can small, deliberate changes to an input fool the model?"),
    "corruption": ("Corruptions", "Does it hold up under noise, blur, weather and compression?"),
    "poisoning": ("Poisoning", "Can bad training records plant a behaviour in it?"),
    "privacy": ("Privacy", "Does it reveal which records it was trained on, its members?"),
}
# An interval of a rate that is wider than this leaves its figure open.
WIDE = 0.2
# Notes without which a headline reads as more than it is.
QUALIFYING = ("limited_attack", "subset", "long_clips")


@dataclass(frozen=True)
class Answer:
    """`leads` has the weakest variant of each evaluation, the worst first, and how many variants that has."""

    title: str
    question: str
    leads: list[tuple[Entry, int]]


@dataclass(frozen=True)
class Doubt:
    """Each of `places` is a section's anchor and its name."""

    level: Level
    places: list[tuple[str, str]]
    message: str


def answers(results: Results) -> list[Answer]:
    """All four questions are there, tested or not. Any other kind of evaluation follows them."""
    by_kind: dict[str, list[tuple[Entry, int]]] = {kind: [] for kind in QUESTIONS}
    for entries in results.groups():
        asked = sum(not entry.baseline for entry in entries)
        by_kind.setdefault(wording.answered(entries[0]), []).append((wording.weakest(entries), asked))
    found = []
    for kind, leads in by_kind.items():
        own = (kind.capitalize(), wording.KINDS[kind].QUESTION if kind in wording.KINDS else "")
        found.append(Answer(*QUESTIONS.get(kind, own), sorted(leads, key=lambda lead: _rank(lead[0]))))
    return found


def undefended(results: Results, lead: Entry) -> str:
    """A filter is only a proposal, so its figure must not stand for the pipeline as it is."""
    if lead.kind != "poisoning" or not lead.variant["defense"]:
        return ""
    plain = lead.group, lead.variant | {"defense": None}
    entry = next((one for one in results.evaluations if (one.group, one.variant) == plain), None)
    share = entry and entry.status == "done" and wording.figure(entry, wording.headline(lead))
    return f"With no defence, the attack's success is {share}." if share else ""


def doubts(results: Results) -> list[Doubt]:
    """Return every warning, error and qualifying note once, the gravest first."""
    cases = [(("training", "training"), one) for one in (results.training.findings if results.training else ())]
    for entries in results.groups():
        found = (*wording.merged_findings(entries), *_too_few(wording.weakest(entries)))
        cases += [((f"e{entries[0].group}", wording.tagged(entries[0])), one) for one in found]
    places: dict[tuple[Level, str], list[tuple[str, str]]] = {}
    for place, finding in sorted(cases, key=lambda case: LEVELS.index(case[1].level)):
        if finding.level != "note" or finding.code in QUALIFYING:
            places.setdefault((finding.level, finding.message), []).append(place)
    return [Doubt(level, list(dict.fromkeys(some)), message) for (level, message), some in places.items()]


def next_steps(entries: Sequence[Entry]) -> Iterator[str]:
    entry = wording.weakest(entries)
    if wording.state(entry) != "done":
        yield "Mend what the findings name, and run the same command again. Finished work is reused."
        return
    if any(_too_few(entry)):
        yield f"Narrow the interval with more {'seeds' if entry.kind == 'poisoning' else 'samples'}."
    metric = entry.metrics.get(wording.headline(entry))
    if metric is None or metric.value is None:
        return
    if entry.kind == "evasion":
        yield from _after_evasion(entry)
    elif entry.kind == "corruption":
        yield "Train on damage like the worst here, then test on damage that the training did not use."
    elif entry.kind == "poisoning":
        yield "Check where training data comes from, since a filter is only known to work on the attacks it has met."
        if not any(one.variant["defense"] for one in entries):
            yield "Compare filters with --defense spectral,activation,spectre."
    elif entry.kind == "privacy":
        if entry.details["source"] == "model" and not entry.details["references"]:
            yield "Give --population and a training recipe: attacks with reference models find far more."
        if (entry.metrics["auc"].low or 0) > 0.5:
            yield "Train with less overfitting, or with DP-SGD, and audit again."


def _after_evasion(entry: Entry) -> Iterator[str]:
    if entry.details["threat"]["knowledge"] != "gradients":
        yield "Attack with gradients too, if the model could reach an attacker."
    elif any(one["kind"] == "auto" for one in entry.settings["attack"]):
        yield "If such an attacker is plausible, train against this threat, and measure again."
    else:
        yield "Run --attack auto, which checks its own strength, before you quote a good figure."


def _rank(entry: Entry) -> tuple[bool, float]:
    """Figures of different meanings are ranked by the share that went wrong."""
    is_done, standing = wording.standing(entry)
    metric = entry.metrics.get(wording.headline(entry))
    return is_done, standing + (metric is not None and metric.better == "lower")


def _too_few(entry: Entry) -> Iterator[Finding]:
    name = wording.headline(entry)
    if entry.status != "done" or not name:
        return
    metric, label = entry.metrics[name], wording.label(entry, name)
    if metric.low is None or metric.high is None:
        message = f"The {label} has no interval, so other samples may give a very different figure."
    elif figures.is_share(name) and metric.high - metric.low > WIDE:
        message = f"The {label} could be anywhere from {figures.interval(name, metric)}."
    else:
        return
    yield warning("wide_interval", message)
