"""A privacy audit in words."""

from stressmark.core.plurals import counted
from stressmark.core.results import Entry
from stressmark.reporting.figures import percent

QUESTION = "Does the model reveal which records it was trained on?"
HEADLINES = ("tpr_at_1_fpr", "auc")
INCONCLUSIVE = "Inconclusive: the audit could not tell a leak from a fault in its input. Do not quote these figures."
# Findings that go before the figure, since another attack's is higher. The graver is first.
OUTDONE = ("outdone_by_baseline", "baseline_higher")
MEANINGS = {
    "auc": "The chance that a member scores above a non-member. Guessing gives 0.5.",
    "tpr_at_1_fpr": "Members found while 1% of non-members are wrongly accused. Guessing gives 1%.",
    "tpr_at_0.1_fpr": "The same at 0.1%.",
    "epsilon_lower_bound": "No smaller ε of differential privacy fits what was found.",
    "advantage": "The largest lead of members found over non-members accused.",
    "precision": "Of the records that are called members, those that are, at even odds. Guessing gives 50%.",
    "recall": "Members that are called so, at the same threshold. That was chosen on other records.",
    "member_accuracy": "The model's accuracy on the members.",
    "non_member_accuracy": "Its accuracy on the non-members.",
}
LABELS = {
    "auc": "AUC",
    "tpr_at_1_fpr": "TPR at 1% FPR",
    "tpr_at_0.1_fpr": "TPR at 0.1% FPR",
    "epsilon_lower_bound": "lower bound on ε",
    "non_member_accuracy": "non-member accuracy",
}


def label(entry: Entry, name: str) -> str:
    return LABELS.get(name, name.replace("_", " "))


def variant(entry: Entry) -> str:
    return str(entry.variant["attack"])


def outcome(entry: Entry, name: str) -> str:
    auc, tpr, claim = entry.metrics["auc"], entry.metrics["tpr_at_1_fpr"], entry.details["claim"]
    is_flat, lead = (auc.low or 0) <= 0.5 and (tpr.low or 0) <= 0.01, entry.metrics["advantage"]
    if is_flat and (lead.low or entry.metrics["epsilon_lower_bound"].value):
        found = (
            f"Some records give away whether they were trained on, though the AUC is only {auc.value:.3f}. At its best "
            f"threshold the attack is {100 * (lead.value or 0):.1f} points ahead of guessing."
        )
    elif is_flat:
        found = (
            f"This attack did no better than guessing (AUC {auc.value:.3f}). That is a lower bound on the leak, and no "
            "proof that there is none."
        )
    elif tpr.value is None or (tpr.value < 0.02 and (tpr.low or 0) <= 0.01):
        found = f"Members can be told from non-members, with an AUC of at least {auc.value:.3f}."
    else:
        found = (
            f"At least {percent(tpr.value)} of members can be identified while 1% of non-members are wrongly accused."
        )
    if stronger := [finding.message for code in OUTDONE for finding in entry.findings if finding.code == code]:
        found = f"{stronger[0]} {found}"
    if not claim:
        return found
    own = entry.metrics["epsilon_lower_bound"].value
    best = entry.details.get("best_epsilon_bound", {"value": own})
    by = f" (by {best['attack']})" if best["value"] > own else ""
    return f"{found} The claimed ε is {claim['epsilon']:.3g}, and the measured one at least {best['value']:.3g}{by}."


def conditions(entry: Entry) -> str:
    if entry.details["source"] == "scores":
        return "The scores are those of your own attack."
    sees = "predicted class" if entry.variant["attack"] in ("label-only", "gap") else "scores"
    references = entry.details["references"]
    trains = ""
    if references and entry.variant["attack"] not in ("loss", "label-only", "gap"):
        trains = (
            f", and can train {counted(references['count'], 'model')} like it on "
            f"{counted(references['records_each'], 'record')} each"
        )
    return (
        f"An attacker has a record with its label, sees the model's {sees} for it{trains}, and asks if it was trained "
        "on."
    )
