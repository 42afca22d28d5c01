"""Scores saved transcripts."""

from typing import Any

import pyarrow as pa

from stressmark.core.errors import InputError, listed
from stressmark.core.intervals import rate, undefined
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Metric, warning
from stressmark.data.transcript_pairs import read_pairs
from stressmark.evaluations.base import Figures
from stressmark.evaluations.findings import about_failures, status_of
from stressmark.evaluations.scoring.settings import ScoreSettings
from stressmark.store.tables import Columns, as_columns
from stressmark.tasks.transcription import meaning
from stressmark.tasks.transcription.text import NORMALISATION, word_count, word_edits
from stressmark.tasks.transcription.wer import error_rates


class SavedTranscripts:
    def __init__(self, settings: ScoreSettings) -> None:
        self.settings, self.pairs = settings, read_pairs(settings.predictions, settings.truth)
        self.count = len(self.pairs.truth)
        if not any(word_count(text) for text in self.pairs.truth.values()):
            raise InputError(f"{settings.truth or settings.predictions}: the references hold no words. Check the file.")
        if settings.rater:
            meaning.load_inference_model(settings.rater)

    def truth_identity(self) -> Any:
        return [*self.pairs.truth.items()]

    def figures(self) -> Figures:
        table = pa.Table.from_pylist([self._row(at, *pair) for at, pair in enumerate(self.pairs.truth.items())])
        samples = as_columns(table)
        findings = [*about_failures(samples["evaluated"], samples["error"]), *self.pairs.findings]
        if len(table) > 1 and (samples["reference"] == samples["text"]).all():
            message = "Every prediction is its reference, to the letter. Check that they are not the same column."
            findings.append(warning("same_texts", message))
        if extra := [name for name in self.pairs.heard if name not in self.pairs.truth]:
            message = (
                f"{counted(len(extra), 'prediction has', 'predictions have')} no reference, and "
                f"{agreeing(len(extra), 'was', 'were')} left out: {listed(extra)}."
            )
            findings.append(warning("unmatched_predictions", message))
        status = status_of(findings)
        lacking = int((~samples["evaluated"]).sum())
        return Figures({}, status, self.count, lacking, transcript_scores(samples), findings, self.facts(), table)

    def undefined(self, reason: str) -> dict[str, Metric]:
        return {"wer": undefined(reason, better="lower")}

    def _row(self, index: int, name: str, reference: str) -> dict[str, Any]:
        text, rater = self.pairs.heard.get(name), self.settings.rater
        row = {"index": index, "id": name, "reference": reference, "text": text or "", "evaluated": text is not None}
        row |= {"words": word_count(reference), "edits": word_edits(reference, text or "")}
        row |= {"error": "it has no prediction" if text is None else ""}
        return row | ({"relation": meaning.relation(rater, reference, text or "")} if rater else {})

    def facts(self) -> dict[str, Any]:
        return {"task": self.settings.task, "normalisation": NORMALISATION, "nli_model": self.settings.rater}


def transcript_scores(samples: Columns) -> dict[str, Metric]:
    edits = samples["edits"].astype(float)
    metrics = error_rates("wer", edits, samples["words"], "lower", "neither")
    metrics["sentence_error_rate"] = rate(int((edits > 0).sum()), len(edits), better="lower")
    if "relation" in samples:
        metrics["entailment_rate"] = rate(int((samples["relation"] == "entailment").sum()), len(edits), better="higher")
    return metrics
