"""Scores saved boxes."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from stressmark.core.errors import InputError
from stressmark.core.hashing import digest_file
from stressmark.core.results import Metric
from stressmark.data.detection.coco import read_coco
from stressmark.data.detection.predictions import Reading, read_predictions
from stressmark.evaluations.base import Figures
from stressmark.evaluations.detecting import scenes_in
from stressmark.evaluations.findings import about_threshold
from stressmark.evaluations.scoring.misreadings import check_reading
from stressmark.evaluations.scoring.settings import ScoreSettings
from stressmark.store.boxes import BOXES, boxes_in
from stressmark.store.tables import Columns, as_columns
from stressmark.tasks.detection import figures


class SavedDetections:
    def __init__(self, settings: ScoreSettings) -> None:
        assert settings.truth is not None
        figures.require_library()
        self.settings, self.truth = settings, read_coco(settings.truth, settings.box_format)
        self.count = len(self.truth.image_ids)
        if not self.count:
            raise InputError(f'{settings.truth}: its list of "images" is empty. Check the file.')
        self.scenes = [self.truth.annotation(image).scene for image in self.truth.image_ids]
        saved = read_predictions(settings.predictions, self.truth)
        reading = Reading(settings.predicted_box_format, settings.predicted_classes, settings.class_offset)
        self.findings = [*self.truth.findings, *check_reading(saved, reading)]
        self.predicted = saved.boxes(reading)

    def truth_identity(self) -> Any:
        return digest_file(self.truth.path)

    def figures(self) -> Figures:
        ids, true = self.truth.image_ids, [self.truth.boxes[image] for image in self.truth.image_ids]
        table = pa.table(
            {
                "index": range(self.count),
                "id": [str(image) for image in ids],
                "file": [self.truth.file_names[image] for image in ids],
                "scene": pa.array(self.scenes, pa.string()),
                "evaluated": [True] * self.count,
                "truth": pa.array([boxes.listed() for boxes in true], BOXES),
                "predicted": pa.array([boxes.listed() for boxes in self.predicted], BOXES),
                **figures.image_counts(true, self.predicted, self.settings.threshold),
            }
        )
        metrics, details = detection_scores(as_columns(table), self.facts())
        findings = [*self.findings, *figures.about_rare_classes(true)]
        findings += about_threshold(metrics["true_positive_rate"], self.settings.threshold)
        return Figures({}, "done", self.count, 0, metrics, findings, self.facts() | details, table)

    def undefined(self, reason: str) -> dict[str, Metric]:
        return figures.no_metrics(reason)

    def facts(self) -> dict[str, Any]:
        names = {str(label): name for label, name in self.truth.names.items()}
        return {"task": "detection", "threshold": self.settings.threshold, "class_names": names}


def detection_scores(samples: Columns, facts: Mapping[str, Any]) -> tuple[dict[str, Metric], dict[str, Any]]:
    truth, predicted = ([boxes_in(cell) for cell in samples[column]] for column in ("truth", "predicted"))
    metrics = figures.detection_metrics(truth, predicted, threshold=facts["threshold"], groups=scenes_in(samples))
    classes = [
        {"label": label, "name": facts["class_names"].get(str(label), str(label)), **row}
        for label, row in figures.average_precisions(truth, predicted).items()
    ]
    return metrics, {"classes": classes, "tide_counts": figures.tide_counts(truth, predicted)}
