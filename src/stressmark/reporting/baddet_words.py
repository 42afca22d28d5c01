"""The poisoning of a detector in words."""

from pathlib import PurePath

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Entry
from stressmark.reporting import poisoning_words
from stressmark.reporting.figures import percent, value
from stressmark.reporting.poisoning_words import variant

__all__ = ["variant"]

QUESTION, HEADLINES, INCONCLUSIVE = poisoning_words.QUESTION, poisoning_words.HEADLINES, poisoning_words.INCONCLUSIVE
MEANINGS = {
    "attack_success_rate": "An image's triggers that have the effect that the attacker wants.",
    "control_success_rate": "The same, for a model trained on the clean data.",
    "control_confusion_rate": "The same again, with no trigger.",
    "clean_map_50": "On test images with no trigger.",
    "control_map_50": "The same, for a model trained on the clean data.",
    "triggered_map_50": "On test images with triggers, against the true boxes.",
    "poisoned_map_50": "On those images, against the attacker's boxes.",
    "poison_recall": "Planted images that the filter removed.",
    "clean_data_lost": "Clean images that it removed.",
}
EDITS = {
    "baddet-rma": "adds a trigger to each box of {source}, and labels it {target}",
    "baddet-gma": "adds one trigger, and labels every box {target}",
    "baddet-oda": "adds a trigger to each box of {source}, and deletes the box",
    "baddet-oga": "adds a trigger at a random place, and a box of {target} round it",
}


def label(entry: Entry, name: str) -> str:
    return name.replace("_50", " at IoU 0.5").replace("_map", " mAP").replace("_", " ")


def outcome(entry: Entry, name: str) -> str:
    names = (name, "control_success_rate", "clean_map_50", "control_map_50")
    success, control, precision, reference = (value(one, entry.metrics[one]) for one in names)
    start = f"Defended by {defense}, the" if (defense := entry.variant["defense"]) else "The"
    return (
        f"{start} detector obeys {success} of the triggers on {counted(entry.metrics[name].n, 'image')}, against "
        f"{control} with clean training data. Its mAP at IoU 0.5 is {precision}, against {reference}."
    )


def conditions(entry: Entry) -> str:
    facts, planted = entry.details, entry.details["planted"]
    source = "another class" if facts["source"] is None else f"class {facts['names']['source']}"
    edit = EDITS[facts["attack"]].format(source=source, target=facts["names"]["target"])
    trigger = PurePath(facts["trigger"].get("file") or facts["trigger"]["kind"]).name
    return (
        f"In {planted['count']:,} of the {counted(planted['pool'], 'training image')} that "
        f"{agreeing(planted['pool'], 'allows', 'allow')} it, an attacker {edit}. That is "
        f"{percent(planted['share_of_set'])} of the whole set. The trigger is {trigger}. A box counts above a score "
        f"of {facts['threshold']:g}. Each figure is a mean over {counted(facts['seeds'], 'seed')}."
    )
