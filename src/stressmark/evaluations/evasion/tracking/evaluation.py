"""The evasion evaluation of a tracker: of one object, or of many by a detector and ByteTrack."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa

from stressmark.attacks.base import Attack
from stressmark.attacks.patches import RobustDPatch
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.plurals import counted
from stressmark.core.results import Metric
from stressmark.evaluations.base import Context, Figures, Work
from stressmark.evaluations.blocks import Block
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.evasion.arms import Arm
from stressmark.evaluations.evasion.detection.fitting import OF_CLASSIFIERS, access_of, check_classes
from stressmark.evaluations.evasion.fitting import image_threat, refuse_rivals
from stressmark.evaluations.evasion.handing import HandingEvasion, handing_arms
from stressmark.evaluations.evasion.patching import patch_files, with_budget
from stressmark.evaluations.evasion.settings import OF_SPEECH, EvasionSettings
from stressmark.evaluations.evasion.setup_doubts import (
    about_attacks,
    about_model,
    about_surrogate,
    about_time,
)
from stressmark.evaluations.evasion.tracking.attacking import AttackVideo, in_steps
from stressmark.evaluations.evasion.tracking.doubts import doubts
from stressmark.evaluations.evasion.tracking.figures import figures_of, no_metrics
from stressmark.evaluations.evasion.tracking.following import FollowClean
from stressmark.evaluations.findings import status_of
from stressmark.store.tables import as_columns
from stressmark.tasks.tracking.bytetrack import ByteTrack

VERSION = 6
ATTACKS = ("auto", "adversarial-texture", "dpatch", "adversarial-patch", "pgd", "bim")
USUAL_PASSES = 30


class TrackingEvasion(HandingEvasion):
    def __init__(self, settings: EvasionSettings, context: Context) -> None:
        super().__init__(settings, context)
        data, subject = context.data, context.subject
        self.single = subject.model.follows
        _check_settings(settings, single=self.single)
        self.settings = settings = with_budget(settings, data).model_copy(
            update={"attack": tuple(map(_in_passes, settings.attacks()))}
        )
        self.threat = image_threat(settings, data, context.seed)
        assert self.threat.region is not None
        self.region, self.linking = self.threat.region, settings.bytetrack or ByteTrack()
        if subject.model.detector and self.linking.track_score is None:
            strong = settings.threshold or subject.model.detector.even_score
            self.linking = self.linking.model_copy(update={"track_score": strong})
        self.physical = self.region.screen if settings.physical is None else settings.physical
        arms = handing_arms(settings, subject, access_of(settings), filmed=True)
        self._check_fit(arms[-1])
        method = digest("tracking", VERSION, self.physical, self.linking.model_dump())
        blocks = [Block(data, [position]) for position in range(len(data.rows))]
        self.lay_out(arms, blocks, method, () if self.single else [self.linking.model_dump()])

    def check_gate(self, metric: str) -> None:
        if metric not in self._no_metrics(""):
            raise InputError(
                f"{metric} is not this tracker's figure. Require adversarial_{'mean_iou' if self.single else 'hota'}."
            )

    def _check_fit(self, arm: Arm) -> None:
        data, attacked = self.context.data, arm.attacked(self.context.subject)
        if attacked.model.follows != self.single or not (self.single or attacked.model.detector):
            raise InputError(f"The surrogate must be a {'tracker' if self.single else 'detector'} too.")
        check_classes(attacked, self.context.subject)
        if not attacked.behaviour.differentiable:
            raise InputError(
                f"The {'surrogate' if arm.surrogate else 'model'} gives no gradient. Attack a --surrogate that does."
            )
        if self.region.picture:
            raise InputError("In a video, a patch is a screen or a size, and no mask. Give --corners, or --patch 5%.")
        for row in (row for row in data.rows.tolist() if self.region.screen and row not in data.faults):
            frames = data.footage[row]().frames
            if not any(map(frames.screen, range(len(frames)))):
                raise InputError(
                    f"{data.samples.sample_id(row)} has no screen. Give its four --corners, or a size: --patch 5%."
                )

    def _scoring(self, model: Defended) -> Work:
        return FollowClean(model, self.linking, self.context.seed)

    def _attacking(self, arm: Arm, keep: int | None, hands_on: bool) -> Work:
        return AttackVideo(
            arm, self.region, self.physical, self.linking, self.context.seed, keep != 0, self.settings.eps == 0
        )

    def _no_metrics(self, reason: str) -> dict[str, Metric]:
        return no_metrics(reason, self.single)

    def _figures(self, arm: Arm, eps: float | None, table: pa.Table, partial: bool) -> Figures:
        facts, pictures = self._facts(arm, eps), table["patch"].to_pylist()
        samples = as_columns((table := table.drop_columns("patch")).drop_columns(["clean_film", "adversarial_film"]))
        metrics, details = figures_of(samples, facts)
        findings = [*([about_time(len(table))] if partial else []), *doubts(samples, metrics)]
        findings += [*about_model(arm, subject := self.context.subject, chosen=True), *about_surrogate(arm, subject)]
        if arm.attacks and eps is not None:
            fewest = min(filter(None, table["clips"].to_pylist()), default=1)
            taken = replace(arm, attacks=tuple(in_steps(one, fewest) for one in arm.attacks))
            findings += about_attacks(taken, self.threat, eps, subject)
        status = status_of(findings)
        if not samples["evaluated"].any():
            status, metrics = "failed", self._no_metrics("no video could be attacked")
        worst = Counter(samples["attack"])
        details["attacks"] = [
            {"kind": one.kind, "effort": _effort(one), "broke": worst[one.kind]} for one in arm.attacks
        ]
        counts, patches = (
            (len(table), int((~samples["evaluated"]).sum())),
            patch_files(samples["index"].tolist(), pictures, self.context.keep_examples),
        )
        parts = (metrics, findings, facts | details, table)
        return Figures(
            arm.entry(eps), status, *counts, *parts, partial=partial, baseline=arm.baseline, patches=dict(patches)
        )

    def _facts(self, arm: Arm, eps: float | None) -> dict[str, Any]:
        threat = self.threat.described(arm, eps, self.context.subject) | {"physical": self.physical}
        linking = None if self.single else self.linking.model_dump(mode="json")
        return {
            "task": "tracking",
            "single": self.single,
            "threat": threat,
            "stages": arm.model.stages(),
            "bytetrack": linking,
        }


def _check_settings(settings: EvasionSettings, *, single: bool) -> None:
    unused = (*OF_CLASSIFIERS, *OF_SPEECH, "eps", "target", "depth_metres", *["threshold", "bytetrack"] * single)
    idle = {key: EvasionSettings.model_fields[key].default for key in unused} | {"eps": 0, "goal": "degrade"}
    for key in (key for key in unused if getattr(settings, key) not in (None, (), idle[key])):
        raise InputError(f"{key} is not for this tracker, which is attacked by a patch of any colours. Leave it out.")
    if settings.threshold and settings.bytetrack and settings.bytetrack.track_score is not None:
        raise InputError("threshold and bytetrack's track_score are one setting. Give only one of them.")
    if settings.patch is None:
        raise InputError("A tracker is attacked by a patch. Give --patch screen, or a size such as --patch 5%.")
    for one in settings.attack:
        if one.kind not in ATTACKS:
            raise InputError(f"{one.kind} is not for trackers. Choose from: {', '.join(ATTACKS)}.")
        refuse_rivals(one)
        if isinstance(one, RobustDPatch) and one.varies:
            raise InputError("In a video, the frames are the views. Leave out brightness, crop and turns.")


def _in_passes(attack: Attack) -> Attack:
    return attack if "steps" in attack.model_fields_set else attack.model_copy(update={"steps": USUAL_PASSES})


def _effort(attack: Any) -> str:
    return f"{counted(attack.steps, 'pass', 'passes')} over the video, with a gradient step on each short clip."
