"""Figures and threats in words, the same in the terminal and in the report."""

import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

from stressmark.core.errors import listed
from stressmark.core.results import LEVELS, Check, Cost, Entry, Finding, Metric
from stressmark.core.settings import format_budget

NORMS = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L∞"}
MEANINGS = {
    "clean_accuracy": "Classified correctly with no change.",
    "robust_accuracy": "Still correct after every attack, out of all samples.",
    "attack_success_rate": "Broken by an attack, out of those that were correct.",
    "target_hit_rate": "Classified as the target after the attack, out of all samples.",
    "flip_rate": "Given a different class after the attack, out of all samples.",
    "median_distance": "The smallest change found, for the median sample of those that were correct.",
    "saved_success_rate": "Examples that still work when saved as 8-bit PNG, out of those tried.",
    "smoothed_accuracy": "The smoothed model, not this one: correct and not abstaining, with no change.",
    "certified_accuracy": "The smoothed model, not this one: proven correct for every change within the budget.",
}
SIZES = NORMS | {"snr_db": "SNR, in dB", "wasserstein": "Wasserstein, in pixels"}
CHANGES = {
    "linf": "each {unit} by up to {eps}",
    "l2": "an input by a Euclidean length of {eps}",
    "l1": "{unit}s by amounts that add up to {eps}",
    "l0": "as many {unit}s as {eps}, each by any amount",
}
ATTACKERS = {
    "gradients": "has the model and its gradients",
    "scores": "can only ask the model for its scores, {queries:,} times for each sample,",
    "labels": "can only ask the model for its answer, {queries:,} times for each sample,",
    "transfer": "has only another model, {surrogate},",
}


def printable(text: str) -> str:
    """Return users' text without the control characters that a terminal would act on."""
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)


def is_rate(name: str) -> bool:
    return name.endswith(("_accuracy", "_rate"))


def percent(share: float) -> str:
    """Round to a tenth of a point, but never to a clean 0% or 100% that the figure has not earned."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def number(name: str, figure: float | None) -> str:
    if figure is None:
        return "none"
    if is_rate(name):
        return percent(figure)
    return f"{figure:,.0f}" if abs(figure) >= 1000 else f"{figure:.4g}"


def value(name: str, metric: Metric) -> str:
    return number(name, metric.value)


def interval(name: str, metric: Metric) -> str:
    if metric.low is None or metric.high is None:
        return metric.reason or ""
    return f"{number(name, metric.low)} to {number(name, metric.high)}"


def figure(entry: Entry, name: str) -> str:
    metric = entry.metrics.get(name)
    return "" if metric is None or metric.value is None else value(name, metric)


def state(entry: Entry) -> str:
    return "partial" if entry.partial and entry.status == "done" else entry.status


def arm(entry: Entry) -> str:
    """Name the defence and how it was attacked, where an evaluation compares defences."""
    if "defense" not in entry.variant:
        return ""
    return (
        "undefended" if entry.variant["defense"] is None else f"{entry.variant['defense']}, {entry.variant['attack']}"
    )


def variant(entry: Entry) -> str:
    threat = entry.details.get("threat")
    if threat is None:
        return entry.kind
    budget = f"{NORMS[threat['norm']]} {'curve' if threat['eps'] is None else format_budget(threat['eps'])}"
    aim = threat["target"] is not None and f"target {threat['target_name']}"
    knowledge = (
        threat["knowledge"] != "gradients" and entry.variant.get("attack") != "transferred" and threat["knowledge"]
    )
    return ", ".join(part for part in (budget, aim, knowledge, arm(entry)) if part)


def title(entry: Entry) -> str:
    return f"{entry.name} ({variant(entry)})"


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
        if len(entries) == 1 or (len(messages) == 1 and len(cases) == len(entries)):
            merged += [first.model_copy(update={"message": message}) for message in messages]
        else:
            others = f" and {len(cases) - 1} more" if len(cases) > 1 else ""
            merged.append(first.model_copy(update={"message": f"[{variant(entry)}{others}] {first.message}"}))
    return merged


def check(checked: Check) -> str:
    found = checked.reason or f"it is {checked.value:.6g}"
    parts = (
        format_budget(part) if isinstance(part, float) else part
        for part in checked.variant.values()
        if part is not None
    )
    return f"{checked.requirement} ({', '.join([checked.evaluation, *map(str, parts)])}: {found})"


def headline(entry: Entry) -> str:
    """Return the name of the metric that answers the evaluation's question."""
    candidates = ("target_hit_rate", "flip_rate", "robust_accuracy", "median_distance", *entry.metrics)
    return next((name for name in candidates if name in entry.metrics and entry.metrics[name].value is not None), "")


def common_headline(entries: Sequence[Entry]) -> str:
    return next(filter(None, map(headline, entries)), "robust_accuracy")


def weakest(entries: Sequence[Entry]) -> Entry:
    """Return the entry to lead with: of those asked for, one that is not done, or else the worst for the model."""

    def standing(entry: Entry) -> tuple[bool, float]:
        metric = entry.metrics.get(headline(entry))
        return entry.status == "done", (metric.value or 0) * (-1 if metric.better == "lower" else 1) if metric else 0

    return min((entry for entry in entries if not entry.baseline), key=standing)


def verdict(entry: Entry) -> str:
    """Return the result in a sentence or two. An evaluation that is not done gets no figure here."""
    if entry.status == "failed":
        return "The evaluation failed, so there is no figure."
    if entry.status == "inconclusive":
        return "Inconclusive: a robust model could not be told from a failed attack. Do not quote these figures."
    return ("Partial: the time ran out. " if entry.partial else "") + _outcome(entry, headline(entry))


def _outcome(entry: Entry, name: str) -> str:
    if (
        name not in ("target_hit_rate", "flip_rate", "robust_accuracy", "median_distance")
        or "threat" not in entry.details
    ):
        return "Done."
    metric = entry.metrics[name]
    share = f"{value(name, metric)} of {entry.samples:,} samples"
    if name == "median_distance":
        return f"Half of the {metric.n:,} samples that the model gets right break within {value(name, metric)}."
    if name == "robust_accuracy":
        clean = value(name, entry.metrics["clean_accuracy"])
        at_most = "At most " if metric.bound == "upper" and metric.value else ""
        return f"{at_most}{share} stay correct under attack, against {clean} with no attack."
    at_least = "At least " if metric.bound == "lower" and metric.value != 1 else ""
    if name == "flip_rate":
        return f"{at_least}{share} can be made to change class. The data has no labels, so accuracy is unknown."
    return f"{at_least}{share} can be made to read as class {entry.details['threat']['target_name']}."


def threat_model(entry: Entry) -> str:
    threat, shape = entry.details["threat"], entry.data.get("shape")
    eps = "any budget" if threat["eps"] is None else format_budget(threat["eps"])
    change = CHANGES[threat["norm"]].format(eps=eps, unit="feature" if shape and len(shape) == 1 else "pixel value")
    surrogate = threat["surrogate"] and PurePath(threat["surrogate"]["source"]).name
    attacker = ATTACKERS[threat["knowledge"]].format(queries=threat["queries"], surrogate=surrogate)
    within = "each feature's own range" if threat["ranges"] else f"the range {threat['low']:g} to {threat['high']:g}"
    aim = "to make it give any wrong answer" if entry.data.get("labelled") else "to make it change its answer"
    aim = aim if threat["target"] is None else f"to make it answer {threat['target_name']}"
    frozen = f" Features {listed(threat['frozen'], most=12)} may not change." if threat["frozen"] else ""
    defense = (
        " The attacker knows the defence."
        if entry.variant.get("defense") and threat["knowledge"] == "gradients"
        else ""
    )
    values = "Every example is an 8-bit input." if threat["quantized"] else "Changes are not rounded to 8 bits."
    return f"An attacker who {attacker} may change {change}, within {within}, {aim}.{frozen}{defense} {values}"
