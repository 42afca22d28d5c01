"""The evasion evaluation of an object detector: an entry for each arm and budget."""

from collections import Counter
from dataclasses import astuple, replace
from typing import Any

import pyarrow as pa

from stressmark.attacks.detection.procedures import effort_of
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.results import Metric
from stressmark.evaluations.base import Context, Figures, Work
from stressmark.evaluations.blocks import Block, split_into_blocks
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.detecting import DetectClean
from stressmark.evaluations.evasion.arms import Arm
from stressmark.evaluations.evasion.detection.attacking import AttackImages
from stressmark.evaluations.evasion.detection.doubts import beats_control, doubts
from stressmark.evaluations.evasion.detection.figures import figures_of, no_metrics
from stressmark.evaluations.evasion.detection.fitting import access_of, check_arm, completed, goal_of
from stressmark.evaluations.evasion.fitting import image_threat
from stressmark.evaluations.evasion.gates import of_detector
from stressmark.evaluations.evasion.handing import HandingEvasion, handing_arms
from stressmark.evaluations.evasion.patching import patch_files
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.evaluations.evasion.setup_doubts import (
    about_attacks,
    about_budget,
    about_model,
    about_surrogate,
    about_time,
)
from stressmark.evaluations.findings import status_of
from stressmark.store.tables import as_columns
from stressmark.tasks.detection.figures import require_library
from stressmark.tasks.tracking.figures import METRICS, SINGLE_METRICS

VERSION = 4
# An image can take a minute on a CPU, so blocks are small, and an interruption loses little.
IMAGES_IN_A_BLOCK = {"cpu": 24, "cuda": 96}


class DetectionEvasion(HandingEvasion):
    def __init__(self, settings: EvasionSettings, context: Context) -> None:
        super().__init__(settings, context)
        require_library()
        data, subject = context.data, context.subject
        self.settings = settings = completed(settings, data)
        self.threat = image_threat(settings, data, context.seed)
        self.goal = goal_of(settings, self.threat, data, subject)
        arms = handing_arms(settings, subject, access_of(settings))
        for arm in arms:
            check_arm(arm, subject)
        self.lay_out(arms, self._blocks(), digest("detection", VERSION, astuple(self.goal)))

    def check_gate(self, metric: str) -> None:
        if metric not in of_detector(self.settings) or metric.partition("_")[2] in (*METRICS, *SINGLE_METRICS):
            raise InputError(f"{metric} is not a detector's figure. Require one such as adversarial_map_50.")

    def _blocks(self) -> list[Block]:
        """The views of a scene stay in one block, since they may share a patch."""
        data, device, scenes = self.context.data, self.context.subject.device, dict[str | int, list[int]]()
        for position, row in enumerate(data.rows.tolist()):
            scene = data.annotations[row].scene if row in data.annotations else None
            scenes.setdefault(scene or position, []).append(position)
        firsts = {positions[0]: positions for positions in scenes.values()}
        most = max(IMAGES_IN_A_BLOCK[device.type] // max(map(len, firsts.values())), 1)
        blocks = split_into_blocks(data, firsts, device, most)
        return [Block(data, [at for first in block.positions for at in firsts[first]]) for block in blocks]

    def _scoring(self, model: Defended) -> Work:
        return DetectClean(model, self.context.seed)

    def _attacking(self, arm: Arm, keep: int | None, hands_on: bool) -> Work:
        return AttackImages(arm, self.threat, self.goal, self.context.seed, keep, hands_on)

    def _no_metrics(self, reason: str) -> dict[str, Metric]:
        return no_metrics(reason)

    def _figures(self, arm: Arm, eps: float | None, table: pa.Table, partial: bool) -> Figures:
        context, facts, pictures = self.context, self._facts(arm, eps), table["patch"].to_pylist()
        samples = as_columns(table := table.drop_columns("patch"))
        metrics, details = figures_of(samples, facts)
        findings = [*([about_time(len(table))] if partial else []), *doubts(samples, metrics, self.goal, eps)]
        if eps is not None:
            findings += [
                *about_model(arm, context.subject, chosen=True),
                *about_surrogate(arm, context.subject, is_idle=not beats_control(metrics, self.goal)),
                *about_budget(self.threat, eps, context.data),
            ]
            findings += about_attacks(arm, self.threat, eps, context.subject) if arm.attacks else ()
        status = status_of(findings)
        if not samples["evaluated"].any():
            status, metrics = "failed", no_metrics("no image could be attacked")
        worst, scene = Counter(samples["attack"]), arm.scene(self.threat, eps, context.subject)
        details["attacks"] = [
            {"kind": one.kind, "effort": effort_of(one, scene), "broke": worst[one.kind]} for one in arm.attacks
        ]
        patches = dict(patch_files(samples["index"].tolist(), pictures, context.keep_examples))
        counts, facts = (len(table), int((~samples["evaluated"]).sum())), facts | details
        figures = Figures(arm.entry(eps), status, *counts, metrics, findings, facts, table)
        return replace(figures, partial=partial, baseline=arm.baseline, patches=patches)

    def _facts(self, arm: Arm, eps: float | None) -> dict[str, Any]:
        goal, names = self.goal, self.context.data.class_names
        labels = names.first(len(names)) if names else None
        aim: dict[str, Any] = {
            "goal": goal.kind,
            "target": goal.target,
            "threshold": goal.threshold,
            "physical": goal.physical,
        }
        aim["target_name"] = None if goal.target is None else labels[goal.target] if labels else str(goal.target)
        threat = (
            self.threat.described(arm, eps, self.context.subject) | aim | {"depth": goal.depth, "metres": goal.metres}
        )
        return {"task": "detection", "threat": threat, "stages": arm.model.stages(), "class_names": labels}
