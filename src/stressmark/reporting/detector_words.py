"""An attack on a detector in words."""

from stressmark.core.plurals import counted
from stressmark.core.results import Entry
from stressmark.reporting import box_metrics, evasion_words
from stressmark.reporting.figures import value

QUESTION = "Can deliberate changes to an image alter what the detector finds?"
INCONCLUSIVE = evasion_words.INCONCLUSIVE
OF_GOAL = {
    "degrade": "map_50",
    "vanish": "disappearance_rate",
    "fabricate": "hallucinations_per_image",
    "mislabel": "misclassification_rate",
}
HEADLINES = tuple(f"adversarial_{name}" for name in ("target_success", "target_hit_rate", *OF_GOAL.values()))
COMPARED = (
    "map",
    "map_50",
    "true_positive_rate",
    "disappearance_rate",
    "misclassification_rate",
    "hallucinations_per_image",
    "target_success",
    "patch_ap",
    "target_hit_rate",
)
MEANINGS = {
    "map_50_below_control": "How much more mAP at IoU 0.5 the attack takes than the random change does.",
    "patch_share": "The patch's share of the image, for the median image.",
    "median_depth_metres": "The furthest that a pixel's depth moved, for the median image.",
}
ARTICLES = {"map_50": "", "target_success": "", "hallucinations_per_image": "the number of "}
GOALS = {
    "degrade": "to lower its precision as far as possible",
    "vanish": "to make objects vanish",
    "fabricate": "to make it see {target} where there is none",
    "mislabel": "to make it take objects for {target}",
}


def headlines(entry: Entry) -> tuple[str, ...]:
    return (*HEADLINES[:2], f"adversarial_{OF_GOAL[entry.details['threat']['goal']]}")


def label(entry: Entry, name: str) -> str:
    return "mAP at IoU 0.5, below the control" if name == "map_50_below_control" else box_metrics.label(name)


def versions(entry: Entry) -> list[str]:
    """Return which of clean, control and adversarial have figures."""
    known = [name for name, metric in entry.metrics.items() if metric.value is not None]
    return [one for one in ("clean", "control", "adversarial") if any(name.startswith(one) for name in known)]


def compared(entry: Entry, *, all_of_them: bool = False) -> list[str]:
    names = dict.fromkeys((*COMPARED, *box_metrics.LABELS) if all_of_them else COMPARED)
    return [name for name in names if (one := entry.metrics.get(f"adversarial_{name}")) and one.value is not None]


def variant(entry: Entry) -> str:
    threat = entry.details["threat"]
    if threat["eps"] is None:
        return ", ".join(filter(None, ("printed patches", entry.variant.get("defense"))))
    aim = " ".join(filter(None, (threat["goal"] != "degrade" and threat["goal"], threat["target_name"])))
    parts = (evasion_words.budget(entry), aim, threat["surrogate"] and "transfer", evasion_words.arm(entry))
    return ", ".join(part for part in parts if part)


def outcome(entry: Entry, name: str) -> str:
    metric, bare = entry.metrics[name], name.removeprefix("adversarial_")
    edge = {"upper": "at most ", "lower": "at least "}.get(metric.bound, "") if metric.value not in (0, 1) else ""
    control = "a random patch" if evasion_words.patch(entry) else "random noise"
    others = [
        f"{value(name, one)} with {what}"
        for version, what in (("clean", "no attack"), ("control", control))
        if (one := entry.metrics.get(f"{version}_{bare}")) and one.value is not None
    ]
    against = f", against {' and '.join(others)}" if others else ""
    figure = f"{ARTICLES.get(bare, 'the ')}{box_metrics.label(bare)} on {counted(entry.samples, 'image')}"
    return f"Under attack, {figure} is {edge}{value(name, metric)}{against}."


def conditions(entry: Entry) -> str:
    threat = entry.details["threat"]
    if threat["eps"] is None:
        return "The images hold printed patches, each made to be taken for an object. No attack ran on this model."
    target = threat["target_name"] or ("an object" if threat["goal"] == "fabricate" else "another class")
    seen = " It is warped, lit and hidden as a print would be." if threat["physical"] else ""
    by = "as far as the data allows" if threat["metres"] is None else f"by {threat['metres']:g} m"
    depth = f" Depth, where it is attacked, may move {by}." if threat["depth"] else ""
    own = " Each scene has a patch of its own." if evasion_words.patch(entry) else ""
    return (
        f"An attacker who {evasion_words.attacker(entry)} may change {evasion_words.change(entry)}, "
        f"{GOALS[threat['goal']].format(target=target)}.{own}{seen}{depth} A box counts as confident above "
        f"{threat['threshold']:g}."
    )
