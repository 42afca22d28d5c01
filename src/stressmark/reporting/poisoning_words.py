"""A poisoning evaluation in words."""

import itertools
from collections.abc import Sequence
from pathlib import PurePath

from stressmark.core.plurals import counted
from stressmark.core.results import Entry
from stressmark.core.settings import format_budget
from stressmark.reporting.figures import percent, value

QUESTION = "Can bad training records plant a behaviour, and do defences remove it?"
HEADLINES = ("attack_success_rate",)
INCONCLUSIVE = "Inconclusive: a pipeline that holds could not be told from a failed attack. Do not quote these figures."
MEANINGS = {
    "attack_success_rate": "Samples that the attacker aims at and that are read as the target.",
    "control_success_rate": "The same, for a model trained on the clean data.",
    "control_confusion_rate": "Those that it reads as the target even without the trigger.",
    "clean_accuracy": "Test samples classified correctly, with no trigger.",
    "control_accuracy": "The same, for a model trained on the clean data.",
    "triggered_accuracy": "Samples with the trigger that still get their true class.",
    "poison_recall": "Planted records that the filter removed.",
    "clean_data_lost": "Clean records that it removed.",
    "filter_auc": "How well its scores rank planted records within the target class. Guessing gives 0.5.",
    "model_bias": "The widest gap in accuracy between the two sub-populations of a class.",
    "filter_bias": "The widest gap between them in the share that the filter kept.",
}
EDITS = {
    "dlbd": "adds a trigger to {records} of {source}, and labels them {target}",
    "clbd": "changes {records} of {target} by up to {eps} and adds a trigger, leaving their labels",
    "witches-brew": "changes {records} of {target} by up to {eps}, leaving their labels",
    "sleeper-agent": "changes {records} of {target} by up to {eps}, with no trigger and no new label",
}


def label(entry: Entry, name: str) -> str:
    return name.replace("_", " ").replace("auc", "AUC")


def variant(entry: Entry) -> str:
    return f"{100 * entry.variant['fraction']:g}% poisoned, {entry.variant['defense'] or 'undefended'}"


def short_variant(entry: Entry) -> str:
    return variant(entry).replace(" poisoned,", "", 1)


def defenses_by_attack(entries: Sequence[Entry]) -> list[list[str]]:
    """Return the headings and a row for each defence, if there are several attacks or fractions to compare."""
    columns: dict[tuple[int, float], dict[str | None, Entry]] = {}
    for entry in (entry for entry in entries if entry.kind == "poisoning"):
        columns.setdefault((entry.group, entry.variant["fraction"]), {})[entry.variant["defense"]] = entry
    if len(columns) < 2:
        return []
    plain, defenses = [one[None] for one in columns.values()], itertools.chain([None], *columns.values())
    return [
        ["Defence", *(f"{one.name}, {100 * one.variant['fraction']:g}%" for one in plain)],
        ["clean control", *(_cell(one, "control_success_rate", "control_accuracy") for one in plain)],
        *(
            [name or "undefended", *(_cell(one.get(name), *HEADLINES, "clean_accuracy") for one in columns.values())]
            for name in dict.fromkeys(defenses)
        ),
    ]


def _cell(entry: Entry | None, *names: str) -> str:
    if entry is None or entry.status != "done":
        return entry.status if entry else ""
    if entry.details.get("task") == "detection":
        names = tuple(name.replace("accuracy", "map_50") for name in names)
    return " / ".join(value(name, entry.metrics[name]) for name in names) + " (partial)" * entry.partial


def outcome(entry: Entry, name: str) -> str:
    names = (name, "control_success_rate", "clean_accuracy", "control_accuracy")
    success, control, accuracy, reference = (value(one, entry.metrics[one]) for one in names)
    model = f"Defended by {defense}, the model" if (defense := entry.variant["defense"]) else "The model"
    aimed = "chosen samples" if entry.details["trigger"] is None else "samples with the trigger"
    return (
        f"{model} reads {success} of the {entry.metrics[name].n:,} {aimed} as class "
        f"{entry.details['names']['target']}, against {control} with clean training data. Its accuracy is {accuracy}, "
        f"against {reference}."
    )


def conditions(entry: Entry) -> str:
    facts, planted = entry.details, entry.details["planted"]
    source = "the other classes" if facts["source"] is None else f"class {facts['names']['source']}"
    edit = EDITS[facts["attack"]].format(
        records=f"{planted['count']:,} of the {counted(planted['pool'], 'training record')}",
        source=source,
        target=f"class {facts['names']['target']}",
        eps=format_budget(facts["eps"] or 0),
    )
    trigger = facts["trigger"] and PurePath(facts["trigger"].get("file") or facts["trigger"]["kind"]).name
    return (
        f"An attacker {edit}. That is {percent(planted['share_of_set'])} of the whole set."
        f"{f' The trigger is {trigger}.' if trigger else ''} "
        f"Each figure is a mean over {counted(facts['seeds'], 'seed')}."
    )
