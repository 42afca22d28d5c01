"""DAPRICOT: green screens in three shapes, each photographed by three cameras beside a colour chart."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from stressmark.core.boxes import Annotation, Boxes, Floats, Screen
from stressmark.core.errors import InputError
from stressmark.core.files import require_file
from stressmark.core.results import note
from stressmark.data.detection.coco import CocoFile, ImageId, read_coco
from stressmark.data.detection.locating import child, chosen_part, chosen_subsets, files_in, refuse_box_format
from stressmark.data.detection.screens import from_top, screen_from
from stressmark.data.images import ImageFiles
from stressmark.data.source import Objects, Source
from stressmark.data.spec import DataSpec, refuse_labels
from stressmark.data.tables import read_table

PARTS = ("test", "dev")
DISTANCES = {"large": "dist5", "medium": "dist10", "small": "dist15"}
SHAPES: dict[str, Literal["rect", "diamond", "octagon"]] = {"stp": "octagon", "pxg": "diamond", "spd": "rect"}
REFERENCE_CHART = "xrite_passport_colors_sRGB-GMB-2005.csv"
_LABELS = re.compile(r"labels_(scene_\d+)_(camera_\d+)\.json")
_IMAGE = re.compile(rf"(scene_\d+)_camera_\d+_(({'|'.join(SHAPES)})_.+_(dist\d+))\.\w+", re.IGNORECASE)
QUARTER_TURN_CLOCKWISE, VIEWS = 6, 3


def read_dapricot(path: Path, spec: DataSpec) -> Source | None:
    """DAPRICOT's folder, or its dev or test folder. Subsets: dev or test, and large, medium or small screens."""
    if not path.is_dir():
        return None
    folders = {path.name.casefold(): path} | {part: path / part for part in PARTS if _label_files(path / part)}
    if not (folders := {part: folder for part, folder in folders.items() if _label_files(folder)}):
        return None
    refuse_box_format(spec, path)
    refuse_labels(spec, path)
    chosen = chosen_subsets(spec, (*DISTANCES, *PARTS), path)
    root = folders[chosen_part(list(folders), [name for name in chosen if name in PARTS], spec, path)]
    distances = [DISTANCES[name] for name in chosen if name in DISTANCES]
    views = []
    for file, scene, camera in _label_files(root):
        coco = read_coco(file)
        charts = _chart(file.with_name(REFERENCE_CHART)), _chart(file.with_name(f"{scene}_{camera}_CC_values.csv"))
        for image, name in coco.file_names.items():
            if not (match := _IMAGE.fullmatch(name)):
                raise InputError(f"{file}: {name} is not named like scene_01_camera_1_stp_h1_dist5.JPG. Rename it.")
            if not distances or match[4].lower() in distances:
                screen = _screen(coco, image, SHAPES[match[3].lower()], charts)
                one = Annotation(Boxes.of(), screen, f"{match[1]}_{match[2]}".lower(), complete=False)
                views.append((f"{scene}/{camera}/{name}", one, coco.sizes[image]))
    views.sort(key=lambda view: (view[1].scene, view[0]))
    images = ImageFiles(root, [name for name, _, _ in views], grey=False, turned=QUARTER_TURN_CLOCKWISE)
    objects = Objects([one for _, one, _ in views], {}, [size for _, _, size in views])
    findings = [note("split", f"The samples are the views in DAPRICOT's folder {root.name}.")]
    return Source(images, objects=objects, findings=findings, has_subsets=True)


def _label_files(root: Path) -> list[tuple[Path, str, str]]:
    files = files_in(folder, ".json") if (folder := child(root, "annotations")) else []
    return [(file, match[1], match[2]) for file in files if (match := _LABELS.fullmatch(file.name))]


def _screen(
    coco: CocoFile, image: ImageId, shape: Literal["rect", "diamond", "octagon"], charts: tuple[Floats, Floats]
) -> Screen:
    where = f"{coco.path}: {coco.file_names[image]}"
    outline = next((record["segmentation"] for record in coco.annotations[image] if record.get("segmentation")), None)
    corners = screen_from(outline, where).corners
    if (len(corners) == 8) != (shape == "octagon"):
        raise InputError(f"{where}: the name says {shape}, but the outline has {len(corners)} corners. Mend one.")
    return Screen(from_top(corners, shape), shape, charts=charts)


def _chart(path: Path) -> Floats:
    colours: list[list[float]] = []
    for line, cells in read_table(require_file(path, "the colour chart")).rows():
        try:
            colour = [float(cell.replace(",", ".")) for cell in cells if cell]
        except ValueError:
            colour = []
        if len(colour) == 3 and all(0 <= value <= 255 for value in colour):
            colours.append(colour)
        # A title or a header may come first.
        elif colours:
            raise InputError(f"{path}:{line}: {', '.join(cells)} is no colour. Write R, G and B, from 0 to 255.")
    if len(colours) != 24:
        raise InputError(f"{path}: it has {len(colours)} colours. Give 24 rows of R, G and B, from 0 to 255.")
    chart: Floats = np.array(colours) / 255
    return chart
