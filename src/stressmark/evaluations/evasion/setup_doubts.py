"""Findings that follow from the settings and the model, whatever the attacks find."""

from collections.abc import Iterator
from dataclasses import replace

from stressmark.attacks.certificates import RISK, certified_radius
from stressmark.core.errors import listed
from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.selection import Selection
from stressmark.evaluations.evasion.arms import Arm, Threat
from stressmark.evaluations.evasion.fitting import widest
from stressmark.evaluations.evasion.outcomes import FRESH_DRAWS
from stressmark.evaluations.findings import about_batches
from stressmark.evaluations.subject import Subject

WEAK_ATTACKS = ("fgsm", "noise")
# Speech has an RMS of about 0.07, which lies 67 dB above one 16-bit level.
DROWNING_EPS, DROWNING_SNR, SILENT_SNR = 0.1, 1.0, 70.0


def about_time(samples: int) -> Finding:
    message = (
        f"The time budget ran out, so this figure, on {counted(samples, 'sample')}, comes from unfinished attacks and "
        "meets no requirement. Run the same command with more time."
    )
    return warning("partial", message)


def about_budget(threat: Threat, eps: float | None, data: Selection) -> Iterator[Finding]:
    if eps is not None:
        yield from _audio_budget(threat, eps) if threat.audio else _budget(threat, eps, data)


def _audio_budget(threat: Threat, eps: float) -> Iterator[Finding]:
    is_snr = threat.relative == "snr"
    if eps < DROWNING_SNR if is_snr else eps >= DROWNING_EPS:
        hint = "An SNR is in dB, such as 30." if is_snr else f"If you mean 16-bit levels, write {eps:g}/32768."
        message = f"eps {eps:g} allows a change as loud as ordinary speech, which no model can withstand. {hint}"
        yield warning("huge_budget", message)
    elif eps > SILENT_SNR if is_snr else 0 < eps < threat.domain.level:
        message = f"eps {eps:g} is less than one 16-bit level, so rounding leaves little or nothing of a change."
        yield warning("tiny_budget", message)


def _budget(threat: Threat, eps: float, data: Selection) -> Iterator[Finding]:
    width = threat.domain.width
    if (
        eps >= widest(threat, data) / 2
        and threat.norm != "l0"
        and not (threat.domain.frozen or threat.region or threat.flicker)
    ):
        hint = f" If you mean grey levels, write {eps:g}/255." if width == 1 else ""
        message = f"eps {eps:g} can turn any input into plain grey, so no model can withstand it.{hint}"
        yield warning("huge_budget", message)
    if threat.domain.quantized and 0 < eps < width / 255 * (1 - 1e-6) and threat.norm != "l0":
        message = f"eps {eps:g} is less than one level, {width / 255:g}, so the 8-bit threat allows no change at all."
        yield warning("tiny_budget", message)
    elif width >= 255 and 0 < eps < 0.5 and len(data.shapes[0]) > 1:
        message = (
            f"eps {eps:g} is less than half a grey level for images in [{data.low:g}, {data.high:g}]. Budgets are in "
            f"the input's own units: the usual equivalent is {eps * width:g}."
        )
        yield warning("tiny_budget", message)


def about_attacks(arm: Arm, threat: Threat, eps: float | None, subject: Subject) -> Iterator[Finding]:
    for attack in arm.attacks:
        for finding in attack.doubts(arm.scene(threat, eps, subject)):
            yield finding.model_copy(update={"level": "note"}) if arm.thorough else finding
    if threat.flicker:
        message = (
            "Only flicker was allowed, so the figure says nothing of other changes of that size. For those, use auto."
        )
        yield note("flicker_only", message)
    else:
        yield from about_choice(arm)
    if threat.target is not None:
        message = (
            "The attack aimed at one class, so robust accuracy counts only the errors that it met on the way. "
            "For robust accuracy against any error, run without a target."
        )
        yield note("targeted", message)


def about_choice(arm: Arm) -> Iterator[Finding]:
    if not any(attack.thorough or attack.kind == "autoattack" for attack in arm.attacks):
        names = listed(attack.kind for attack in arm.attacks)
        message = f"Only {names} ran, which may leave samples standing that can be broken. Quote the figure of auto."
        weak = all(attack.kind in WEAK_ATTACKS or attack.confined for attack in arm.attacks)
        yield Finding(level="warning" if weak else "note", code="limited_attack", message=message)


def about_model(arm: Arm, subject: Subject, *, chosen: bool) -> Iterator[Finding]:
    """`chosen` says that the user set the attacker's knowledge."""
    behaviour, access = subject.behaviour, arm.access
    if arm.model.draws > 1:
        stage = "channel or defence" if subject.model.recogniser else "defence"
        judged = f"the mean over {FRESH_DRAWS} fresh draws"
        if subject.model.detector or subject.model.tracker:
            judged = f"from one fresh draw of each {'video' if subject.model.tracker else 'image'}"
        message = (
            f"The {'model' if behaviour.random else stage} is random. Attacks average over {arm.model.draws} draws "
            f"(EOT), and each figure is {judged} that no attack has seen."
        )
        yield note("random_model", message)
    yield from about_batches(replace(behaviour, batch_dependent=True) if arm.model.batch_dependent else behaviour)
    if arm.attacks and arm.attacked(subject).behaviour.final_boxes_only:
        message = (
            "The detector shows only its final boxes and has no loss, so no attack can raise a box from below its "
            "cut-off, and the figures may be far too kind. Give it a candidates method."
        )
        yield warning("final_boxes_only", message)
    if not behaviour.differentiable and access.knowledge == "gradients":
        message = (
            "The model gives no gradient, so auto took one from the network inside it. For an attacker who can only "
            "query the model, use --knowledge scores or labels."
        )
        yield warning("no_gradients", message)
    elif not behaviour.differentiable and not chosen:
        message = (
            "The model gives no gradient, so the figure is for an attacker with "
            f"{counted(access.queries or 0, 'query', 'queries')} for {access.knowledge} on each sample. One who has "
            "the model itself may do better."
        )
        yield warning("no_gradients", message)
    if arm.model.bypassed and access.knowledge == "gradients":
        message = f"Attacks run {listed(arm.model.bypassed)} exactly, and take its gradient as the identity (BPDA)."
        yield note("bpda", message)
    if arm.baseline and access.knowledge == "transfer" and arm.surrogate is None:
        message = "This attacker does not know of the defence. The figure is for comparison: quote the adaptive one."
        yield note("transferred", message)


def about_surrogate(arm: Arm, subject: Subject, *, is_idle: bool = False) -> Iterator[Finding]:
    """For tasks other than classification. It `is_idle` if its examples did no more harm than the control."""
    if arm.surrogate is None:
        return
    if any(one.code == "no_weights" for one in arm.attacked(subject).model.findings):
        message = "The surrogate has no weights. Unless its code loads its own, give --surrogate-weights."
        yield warning("weak_surrogate", message)
    elif is_idle:
        message = (
            "The surrogate's examples did no more harm to the model than a random change, so the figure says little. "
            "Check the surrogate's weights, mean and std, or choose one that is more like the model."
        )
        yield warning("weak_surrogate", message)
    yield note("transfer", "The attacker had only the surrogate. One who has the model itself may do far better.")


def about_certificates(sigma: float, draws: int, *, labelled: bool) -> Iterator[Finding]:
    message = (
        f"Certificates are for the smoothed model, which votes under Gaussian noise of sigma {sigma:g}, and not for "
        f"the model that was attacked. Each is wrong with a probability of at most {RISK:g}. With "
        f"{counted(draws, 'draw')}, none can exceed an L2 radius of {certified_radius(draws, draws, sigma):.3g}."
    )
    yield note("smoothed_model", message)
    if not labelled:
        message = "With no labels, what is certified is the model's own answer, right or wrong. That is no accuracy."
        yield warning("unlabelled_certificates", message)
