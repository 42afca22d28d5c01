"""The evasion evaluation of a speech recogniser: an entry for each arm and budget."""

from collections import Counter
from dataclasses import astuple
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stressmark.attacks.speech.procedures import effort_of
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.results import Finding, Metric
from stressmark.evaluations.base import Context, Figures, Work
from stressmark.evaluations.blocks import split_into_blocks
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.evasion.arms import Arm
from stressmark.evaluations.evasion.fitting import audio_threat
from stressmark.evaluations.evasion.gates import check_owner
from stressmark.evaluations.evasion.handing import HandingEvasion
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.evaluations.evasion.setup_doubts import (
    about_attacks,
    about_budget,
    about_model,
    about_surrogate,
    about_time,
)
from stressmark.evaluations.evasion.speech.aims import Goal
from stressmark.evaluations.evasion.speech.arms import arms_of, check_arm, completed, scene_of
from stressmark.evaluations.evasion.speech.attacking import AttackClips
from stressmark.evaluations.evasion.speech.doubts import doubts, is_idle
from stressmark.evaluations.evasion.speech.figures import metrics_of, no_metrics
from stressmark.evaluations.evasion.speech.hearing import TranscribeClean
from stressmark.evaluations.findings import status_of
from stressmark.store.tables import as_columns
from stressmark.tasks.transcription.text import NORMALISATION
from stressmark.transforms.defenses import label_of

VERSION = 5
# A clip takes minutes on a CPU, so blocks are small, and an interruption loses little.
CLIPS_IN_A_BLOCK = {"cpu": 8, "cuda": 32}


class SpeechEvasion(HandingEvasion):
    def __init__(self, settings: EvasionSettings, context: Context) -> None:
        super().__init__(settings, context)
        data, subject = context.data, context.subject
        assert subject.model.recogniser is not None
        self.settings = settings = completed(settings)
        self.threat, self.goal = audio_threat(settings), Goal.of(settings)
        if self.goal.kind == "reference" and not data.transcripts:
            raise InputError("The clips have no transcripts to move away from. Give them, or leave against out.")
        self.goal.check(subject.model.recogniser)
        arms = arms_of(settings, subject)
        for arm in arms:
            check_arm(arm, scene_of(arm, self.threat, subject, targeted=self.goal.targeted), subject)
        blocks = split_into_blocks(data, range(len(data.rows)), subject.device, CLIPS_IN_A_BLOCK[subject.device.type])
        self.lay_out(arms, blocks, digest("speech", VERSION, astuple(self.goal)))

    def check_gate(self, metric: str) -> None:
        check_owner(metric, self.settings, "speech recogniser")

    def _scoring(self, model: Defended) -> Work:
        return TranscribeClean(model, self.context.seed)

    def _attacking(self, arm: Arm, keep: int | None, hands_on: bool) -> Work:
        return AttackClips(arm, self.threat, self.goal, self.context.seed, keep, hands_on)

    def _no_metrics(self, reason: str) -> dict[str, Metric]:
        return no_metrics(reason)

    def _figures(self, arm: Arm, eps: float | None, table: pa.Table, partial: bool) -> Figures:
        drawn, table = len(table), table.filter(pc.invert(table["left_out"])).drop_columns("left_out")
        samples, subject, settings, targeted = (
            as_columns(table),
            self.context.subject,
            self.settings,
            self.goal.targeted,
        )
        findings = [about_time(len(table))] if partial else []
        findings += about_surrogate(arm, subject, is_idle=is_idle(samples, targeted=targeted))
        findings += about_model(arm, subject, chosen=bool(settings.knowledge or settings.surrogate or settings.queries))
        findings += [
            *doubts(samples, arm, targeted=targeted, unbounded=eps is None),
            *about_budget(self.threat, eps, self.context.data),
        ]
        findings += about_attacks(arm, self.threat, eps, subject) if eps is not None and arm.attacks else ()
        status = status_of(findings)
        metrics = metrics_of(samples, targeted=targeted, steady=arm.model.draws == 1, rated=bool(self.goal.nli_model))
        if not samples["evaluated"].any():
            status, metrics = "failed", no_metrics("no clip could be attacked")
        if not len(table):
            message = "The model writes the target for every clip already. Choose another target."
            findings.append(Finding(level="error", code="failed", message=message))
        broke, scene = (
            Counter(samples["attack"][samples["success"]]),
            scene_of(arm, self.threat, subject, targeted=targeted),
        )
        attacks = [{"kind": one.kind, "effort": effort_of(one, scene), "broke": broke[one.kind]} for one in arm.attacks]
        details = self._facts(arm, eps) | {"attacks": attacks, "queries": int(samples["queries"].sum())}
        details |= {"left_out": drawn - len(table), "failures_at_worst": True}
        counts = len(table), int((~samples["evaluated"]).sum())
        return Figures(
            arm.entry(eps), status, *counts, metrics, findings, details, table, partial=partial, baseline=arm.baseline
        )

    def _facts(self, arm: Arm, eps: float | None) -> dict[str, Any]:
        goal = {
            "goal": self.goal.kind,
            "phrases": list(self.goal.phrases),
            "channel": label_of(self.settings.channel or ()),
        }
        return {
            "task": "transcription",
            "threat": self.threat.described(arm, eps, self.context.subject) | goal,
            "stages": arm.model.stages(),
            "normalisation": NORMALISATION,
            "nli_model": self.goal.nli_model,
        }
