"""Figures and threats in words, the same in the terminal and in the report."""

import unicodedata

from stressmark.core.results import Check, Entry, Metric
from stressmark.core.settings import format_budget

NORMS = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L∞"}
MEANINGS = {
    "clean_accuracy": "Classified correctly with no change.",
    "robust_accuracy": "Still correct after every attack, out of all samples.",
    "attack_success_rate": "Broken by an attack, out of those that were correct.",
    "target_hit_rate": "Classified as the target after the attack, out of all samples.",
    "flip_rate": "Given a different class after the attack, out of all samples.",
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


def budget(entry: Entry) -> str:
    threat = entry.details.get("threat")
    if threat is None:
        return entry.kind
    aim = "" if threat["target"] is None else f", target {threat['target_name']}"
    return f"{NORMS[threat['norm']]} {format_budget(threat['eps'])}{aim}"


def cost(entry: Entry) -> str:
    if entry.reused:
        return f"Reused from an earlier run, in {entry.cost.seconds:.1f} s."
    return f"{entry.cost.seconds:,.1f} s, {entry.cost.forward:,} forward and {entry.cost.backward:,} backward passes."


def check(checked: Check) -> str:
    found = checked.reason or f"it is {checked.value:.6g}"
    return f"{checked.requirement} ({checked.evaluation}: {found})"


def headline(entry: Entry) -> str:
    """Return the name of the metric that answers the evaluation's question."""
    candidates = ("target_hit_rate", "flip_rate", "robust_accuracy", *entry.metrics)
    return next((name for name in candidates if name in entry.metrics and entry.metrics[name].value is not None), "")


def verdict(entry: Entry) -> str:
    """Return the result in a sentence or two. An evaluation that is not done gets no figure here."""
    if entry.status == "failed":
        return "The evaluation failed, so there is no figure."
    if entry.status == "inconclusive":
        return "Inconclusive: a robust model could not be told from a failed attack. Do not quote these figures."
    name = headline(entry)
    if name not in MEANINGS or "threat" not in entry.details:
        return "Done."
    metric, of_all = entry.metrics[name], f"of {entry.samples:,} samples"
    share = f"{value(name, metric)} {of_all}"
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
    eps, unit = format_budget(threat["eps"]), "feature" if shape and len(shape) == 1 else "pixel value"
    change = f"each {unit} by up to {eps}" if threat["norm"] == "linf" else f"an input by a Euclidean length of {eps}"
    aim = "to make it give any wrong answer" if entry.data.get("labelled") else "to make it change its answer"
    aim = aim if threat["target"] is None else f"to make it answer {threat['target_name']}"
    return (
        f"An attacker who has the model and its gradients may change {change}, within the range "
        f"{threat['low']:g} to {threat['high']:g}, {aim}. Changes are not rounded to 8 bits."
    )
