"""`saved_samples/`: the first batches as pictures and sounds, under Armory's names."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from stressmark.compat.armory.results.samples import Sample
from stressmark.core.boxes import Boxes
from stressmark.data.audio import encode_audio
from stressmark.data.images import as_picture
from stressmark.data.readers import so2sat
from stressmark.store.boxes import boxes_in
from stressmark.store.examples import Values

SHOWN_SCORE = 0.5
COCO_FILES = {"truth": "ground_truth", "clean": "benign_predicted", "adversarial": "adversarial_predicted"}
ANSWERS = (("label", "clean_prediction", "prediction"), ("reference", "clean_text", "text"))


def export_samples(
    folder: Path, found: Iterable[tuple[int, Values, Values]], rows: dict[int, Sample], size: int, rate: int | None
) -> None:
    """`rows` are those to export, by their index, in the order in which they are batched."""
    folder.mkdir()
    places = {index: place for place, index in enumerate(rows)}
    for index, clean, changed in (one for one in found if one[0] in rows):
        stem, row = "batch_{}_ex_{}_scenario.".format(*divmod(places[index], size)), rows[index]
        for name, values, version in (("x", clean, "clean"), ("x_adv", changed, "adversarial")):
            write_sample(folder, f"{stem}{name}", values, rate)
            if "truth" in row:
                _with_boxes(values, row, version).save(folder / f"{stem}{name}_with_boxes.png")
    _write_answers(folder, list(rows.values()))


def write_sample(folder: Path, stem: str, values: Values, rate: int | None) -> None:
    if rate:
        (folder / f"{stem}.wav").write_bytes(encode_audio(values, rate, "WAV"))
    elif values.ndim == 4:
        (folder / stem).mkdir()
        for at, frame in enumerate(values):
            as_picture(frame).save(folder / stem / f"frame_{at:04d}.png")
    elif values.ndim == 3 and len(values) == len(so2sat.RANGES):
        (folder / stem).mkdir()
        planes = {"vh": np.hypot(*values[:2]), "vv": np.hypot(*values[2:4])}
        for name, plane in (planes | {f"eo{at}": plane for at, plane in enumerate(values[4:])}).items():
            as_picture(plane[None] / (plane.max() or 1)).save(folder / stem / f"{stem}_{name}.png")
    elif values.ndim == 3 and len(values) in (1, 3, 6):
        as_picture(values[:3]).save(folder / f"{stem}.png")
        if len(values) == 6:
            as_picture(values[3:]).save(folder / f"{stem}_depth.png")
    else:
        np.save(folder / f"{stem}.npy", values)


def _with_boxes(values: Values, row: Sample, version: str) -> Image.Image:
    picture, found = as_picture(values[:3]).convert("RGB"), boxes_in(row[version])
    for boxes, colour in ((boxes_in(row["truth"]), "red"), (found[found.scores > SHOWN_SCORE], "white")):
        for corners in boxes.corners.tolist():
            ImageDraw.Draw(picture).rectangle(corners, outline=colour, width=2)
    return picture


def _write_answers(folder: Path, rows: list[Sample]) -> None:
    keys = next((keys for keys in (*ANSWERS, tuple(COCO_FILES)) if rows and keys[1] in rows[0]), None)
    if keys is None:
        return
    answers = {
        at: dict(zip(("y", "y_pred", "y_pred_adv"), map(row.get, keys), strict=True)) for at, row in enumerate(rows)
    }
    (folder / "predictions.json").write_text(json.dumps(answers), encoding="utf-8")
    for column, name in COCO_FILES.items() if "truth" in keys else ():
        listed = [one for row in rows for one in _as_coco(row["index"], boxes_in(row[column]))]
        (folder / f"{name}_boxes_coco_format.json").write_text(json.dumps(listed), encoding="utf-8")


def _as_coco(image: int, boxes: Boxes) -> list[dict[str, Any]]:
    sides = np.hstack([boxes.corners[:, :2], boxes.corners[:, 2:] - boxes.corners[:, :2]])
    return [
        {"image_id": image, "category_id": label, "bbox": box, "score": score}
        for label, box, score in zip(boxes.labels.tolist(), sides.tolist(), boxes.scores.tolist(), strict=True)
    ]
