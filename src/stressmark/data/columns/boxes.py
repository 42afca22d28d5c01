"""A table's column of objects, as annotations. Nothing in such a table says what a box's four numbers are."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stressmark.core.boxes import Annotation, Boxes, Floats
from stressmark.core.errors import InputError, listed
from stressmark.core.results import Finding
from stressmark.data.columns.cells import is_array, is_list
from stressmark.data.columns.tables import Columns
from stressmark.data.detection.conventions import check_convention, is_normalized, to_corners
from stressmark.data.source import Inputs, Objects
from stressmark.data.tables import column_key, first_named

_BOXES = ("bbox", "bboxes", "boxes", "box")
_CLASSES = ("category", "categories", "categoryid", "label", "labels", "class", "classes", "classid")
# Where the table states no sizes, so many images are opened to see whether their boxes fit.
_MEASURED = 100
_LARGEST_ID = 2**31


class _Row(NamedTuple):
    numbers: Floats
    classes: list[Any]
    crowd: list[Any] | None
    areas: list[Any] | None


def objects_column(table: Columns) -> str | None:
    """Return the column that has boxes, as a struct of lists or as a list of structs."""
    found = [field.name for field in table.schema if _box_field(field.type)]
    return next((name for name in found if column_key(name) == "objects"), found[0] if found else None)


def without_format(column: str) -> str:
    return (
        f'the column "{column}" has boxes, and nothing says what their four numbers are. For a detector, give '
        "--box-format: xywh for a corner and the size, as COCO has it, xyxy for two corners, cxcywh or yxyx, with "
        "normalized_ in front for fractions of the image."
    )


def read_objects(
    table: Columns, column: str, rows: Sequence[int], inputs: Inputs, box_format: str
) -> tuple[Objects, list[Finding]]:
    kind = table.schema.field(column).type
    keys = [_box_field(kind), *(first_named(_fields(kind), some) for some in (_CLASSES, ("iscrowd",), ("area",)))]
    if (classes := keys[1]) is None:
        raise InputError(f'none of {listed(_fields(kind))} in "{column}" holds the classes. Call that one "category".')
    cells = table.values(column)
    given = [_row(cells[row], keys, f'row {row} of "{column}"') for row in rows]
    used = {label for one in given for label in one.classes}
    is_numbered = not any(isinstance(label, str) for label in used)
    names = dict(enumerate(map(str, table.class_names_in(column, classes) if is_numbered else sorted(used))))
    ids = {label: label for label in used} if is_numbered else {name: label for label, name in names.items()}
    in_fractions, sizes = is_normalized(box_format), _stated_sizes(table, rows)
    annotations = [
        Annotation(
            Boxes.of(
                to_corners(one.numbers, box_format),
                [ids[label] for label in one.classes],
                crowd=one.crowd,
                areas=None if in_fractions else one.areas,
            )
        )
        for one in given
    ]
    objects = Objects(annotations, names, () if in_fractions else sizes, in_fractions, is_numbered)
    return objects, _misfits(given, sizes or _measured_sizes(inputs), box_format)


def _fields(kind: pa.DataType) -> dict[str, pa.DataType]:
    kind = kind.value_type if is_list(kind) else kind
    return {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}


def _box_field(kind: pa.DataType) -> str | None:
    name = first_named(_fields(kind), _BOXES)
    return name if name and is_array(_fields(kind)[name]) else None


def _row(cell: Any, keys: Sequence[str | None], place: str) -> _Row:
    if cell is None or (isinstance(cell, list) and None in cell):
        raise InputError(f"{place} is empty. Give an image without objects an empty list, or delete the row.")
    parts: list[Any] = [key and (cell[key] if isinstance(cell, dict) else [one[key] for one in cell]) for key in keys]
    boxes, classes, crowd, areas = parts
    if not isinstance(boxes, list) or not all(isinstance(box, list) and len(box) == 4 for box in boxes):
        raise InputError(f"{place} has the boxes {boxes!s:.60}. Give a list with four numbers for each.")
    numbers = np.array(boxes, np.float64)
    if numbers.ndim > 2 or not np.isfinite(numbers).all():
        raise InputError(f"{place} has a box with missing or infinite values, or with more than four. Mend it.")
    for key, values in zip(keys[1:], parts[1:], strict=True):
        if key and (not isinstance(values, list) or len(values) != len(boxes) or None in values):
            raise InputError(f'{place} has {len(boxes)} boxes, but "{key}" is {values!s:.60}. Give one for each box.')
    if not all(isinstance(one, str) or (isinstance(one, int) and abs(one) < _LARGEST_ID) for one in classes):
        raise InputError(f"{place} has the classes {classes!s:.60}. Give whole numbers or names.")
    if not all(isinstance(one, int | float) and 0 <= one < np.inf for one in (*(crowd or ()), *(areas or ()))):
        raise InputError(f"{place} has an area or a mark of a crowd that is negative, or no number. Mend it.")
    return _Row(numbers.reshape(-1, 4), classes, crowd, areas)


def _stated_sizes(table: Columns, rows: Sequence[int]) -> list[tuple[int, int] | None]:
    columns = {column_key(field.name): field.name for field in table.schema if pa.types.is_integer(field.type)}
    if not {"height", "width"} <= columns.keys():
        return []
    sizes = list(zip(table.values(columns["height"]), table.values(columns["width"]), strict=True))
    return [sizes[row] if all(side and side > 0 for side in sizes[row]) else None for row in rows]


def _measured_sizes(inputs: Inputs) -> list[tuple[int, int] | None]:
    sizes: list[tuple[int, int] | None] = [None] * min(len(inputs), _MEASURED)
    for row in range(len(sizes)):
        # A damaged image is refused if it is drawn.
        with suppress(InputError):
            found = inputs.inspect(row, None)
            sizes[row] = (found.shape[0], found.shape[1]) if found.layout == "nhwc" else None
    return sizes


def _misfits(given: Sequence[_Row], sizes: Sequence[tuple[int, int] | None], box_format: str) -> list[Finding]:
    checked = given[: len(sizes)]
    sides = np.array([size or (np.nan, np.nan) for size in sizes], np.float64)
    each = np.repeat(sides, [len(one.numbers) for one in checked], axis=0)
    return check_convention(np.vstack([one.numbers for one in checked]), each, box_format, box_format)
