"""Checks a recogniser's stored results against their own table, and against the model. Nothing is attacked."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np
import torch

from stressmark.core.packing import pack
from stressmark.evaluations.evasion.rejudging import alike_by_chance, altered_conditions, threat_in
from stressmark.evaluations.evasion.revisiting import Revisiting
from stressmark.evaluations.evasion.speech.aims import Goal
from stressmark.evaluations.evasion.speech.figures import metrics_of
from stressmark.evaluations.evasion.speech.hearing import Scoring
from stressmark.evaluations.evasion.speech.recording import sizes, word_errors
from stressmark.evaluations.rechecking import unlike_figures
from stressmark.store.examples import Example, Values
from stressmark.tasks.transcription.goal import Aim
from stressmark.tasks.transcription.text import word_edits


class Rehearing(Revisiting[Scoring]):
    noun = "clip"

    def altered_figures(self) -> Iterator[str]:
        samples, details = self.samples, self.entry.details
        steady, goal = not details["threat"]["random"], Goal(details["threat"]["goal"])
        rated, at_worst = bool(details["nli_model"]), "failures_at_worst" in details
        metrics = metrics_of(samples, targeted=goal.targeted, steady=steady, rated=rated, at_worst=at_worst)
        yield from unlike_figures(self.entry, samples, metrics, {})
        yield from altered_conditions(self.entry)
        for at in np.flatnonzero(samples["evaluated"]).tolist() if steady else ():
            reference, clean, target, text = (
                samples[name][at] for name in ("reference", "clean_text", "target", "text")
            )
            implied = word_errors(reference, [clean], target, [text])
            implied |= dict.fromkeys(("success", "goal_share"), self._aim(at).met(text))
            for name in (name for name, value in implied.items() if value is not None and value != samples[name][at]):
                yield f"clip {samples['id'][at]}: {name} contradicts its transcripts"

    def unchecked(self) -> str:
        return "Meanings were not rated again." if self.entry.details["nli_model"] else ""

    def _faults(self, at: int, example: Example, values: Values, asker: Scoring, device: torch.device) -> Iterator[str]:
        samples = self.samples
        clean, point = (torch.tensor(one, device=device) for one in (example.clean, values))
        ball = threat_in(self.entry).ball(*pack([clean], device), self.entry.details["threat"]["eps"])
        if not ball.contains(point[None]):
            yield "its example is beyond the budget, or is not 16-bit audio"
        for name, size in sizes(example.clean, values).items():
            if not np.isclose(np.nan if size is None else size, samples[name][at], equal_nan=True):
                yield f"its example's {name} is not the recorded one"
        if asker.draws > 1:
            shares = fmean(map(self._aim(at).met, asker.texts(point, example.index))), samples["goal_share"][at]
            if not alike_by_chance(*shares):
                yield "its example meets the goal far more or less often than is recorded"
        else:
            for what, clip, column in (("the clean clip", clean, "clean_text"), ("its example", point, "text")):
                if word_edits(samples[column][at], asker.texts(clip, example.index)[0]):
                    yield f"the model's transcript of {what} is not the recorded one"

    def _aim(self, at: int) -> Aim:
        kind, samples = self.entry.details["threat"]["goal"], self.samples
        if kind == "reference":
            return Aim(
                samples["reference"][at], (), False, word_edits(samples["reference"][at], samples["clean_text"][at])
            )
        return Aim(samples["clean_text" if kind == "clean" else "target"][at], (), kind != "clean")
