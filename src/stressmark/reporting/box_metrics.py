"""The figures of a detector in words. A name may begin with one of `PREFIXES`."""

PREFIXES = {"clean_": "clean", "adversarial_": "adversarial", "control_": "control"}

_GAIN = "What mAP at IoU 0.5 would gain"
_WORDS = {
    "map": ("mAP", "COCO's mean average precision, over the classes and over IoU from 0.5 to 0.95."),
    "map_50": ("mAP at IoU 0.5", "The same, where a loose box is enough."),
    "map_75": ("mAP at IoU 0.75", "The same, where a box must be tight."),
    "map_11_point": ("11-point mAP", "Pascal VOC's form at IoU 0.5, which Armory reports."),
    "true_positive_rate": ("true-positive rate", "An image's objects that have a confident box of their class."),
    "misclassification_rate": ("misclassification rate", "Those that have a confident box of another class."),
    "disappearance_rate": ("disappearance rate", "Those that have no confident box."),
    "hallucinations_per_image": ("hallucinations per image", "Confident boxes that fit no object."),
    "tide_classification": ("loss to wrong classes", f"{_GAIN} if well-placed boxes had the right class (TIDE)."),
    "tide_localization": ("loss to loose boxes", "Likewise, if boxes of the right class were well placed."),
    "tide_both": ("loss to loose boxes of a wrong class", "Likewise, without boxes that are wrong in both ways."),
    "tide_duplicate": ("loss to duplicates", "Likewise, without second boxes on an object."),
    "tide_background": ("loss to boxes on background", "Likewise, without boxes that are near no object."),
    "tide_missed": ("loss to missed objects", "Likewise, without the objects that no box comes near."),
    "tide_false_positive": ("loss to all false positives", "Likewise, without any wrong box."),
    "tide_false_negative": ("loss to all false negatives", "Likewise, without any object that was not found."),
    "patch_ap": (
        "patch AP",
        "11-point AP for the patch as an object of its target class. Higher is a stronger attack.",
    ),
    "target_success": ("target success", "Patches that are confidently taken for their target."),
}
LABELS = {name: label for name, (label, _) in _WORDS.items()}
MEANINGS = {name: meaning for name, (_, meaning) in _WORDS.items()}


def split(name: str) -> tuple[str, str]:
    """Return the word for a name's prefix, if it has one, and the rest."""
    return next(((word, name.removeprefix(one)) for one, word in PREFIXES.items() if name.startswith(one)), ("", name))


def label(name: str, labels: dict[str, str] = LABELS) -> str:
    word, bare = split(name)
    return f"{word} {labels.get(bare, bare.replace('_', ' '))}".lstrip()


def meaning(name: str) -> str:
    return MEANINGS.get(split(name)[1], "")
