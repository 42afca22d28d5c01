"""From the data's own class ids to a detector's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stressmark.core.classes import BACKGROUND, ClassNames, ObjectClasses
from stressmark.core.errors import InputError, listed, suggest
from stressmark.core.results import Finding, note, warning
from stressmark.data.names import NameIndex, fold

_UNUSED = "n/a"
# Pascal VOC and Darknet, then COCO.
_SPELLINGS = (
    *(("aeroplane", "airplane"), ("motorbike", "motorcycle"), ("sofa", "couch"), ("tvmonitor", "tv")),
    *(("diningtable", "dining table"), ("pottedplant", "potted plant")),
)
_OTHER_SPELLING = {one: other for pair in _SPELLINGS for one, other in (pair, pair[::-1])}
_GIVE_NAMES = "give --class-names FILE, with the model's classes in the order of its labels"


@dataclass
class Matching:
    """`labels` takes each of the data's ids to the model's, and `names` are indexed by the model's."""

    labels: dict[int, int]
    names: ClassNames | None
    findings: list[Finding] = field(default_factory=list)


def number_classes(used: Sequence[int], names: Mapping[int, str], first: int, offset: int | None) -> Matching:
    """Number the classes for a model that is yet to be trained. Those without names are called by their own ids."""
    if not names or offset is not None:
        shift = max(0, first - min(used, default=first)) if offset is None else offset
        labels = {one: one + shift for one in used}
        _check_range(labels, names, ObjectClasses(first), offset)
        shown = [names.get(own, str(own)) for own in range(first - shift, max([*used, *names], default=-1) + 1)]
    else:
        # Listed classes count even where this split has none of them, so that all splits get the same numbers.
        kept = {one for one, name in names.items() if fold(name) != BACKGROUND} | set(used)
        called = {one: names.get(one, str(one)) for one in sorted(kept)}
        shown = list(dict.fromkeys(called.values()))
        labels = {one: first + shown.index(name) for one, name in called.items()}
    return Matching(labels, ClassNames.of([*[BACKGROUND] * first, *shown]))


def match_classes(
    used: Sequence[int],
    names: Mapping[int, str],
    model: ClassNames | None,
    detects: ObjectClasses,
    offset: int | None,
    is_numbered: bool,
) -> Matching:
    """Match the ids in use by name where that can be done, and else by id."""
    by_id = {one: one + (offset or 0) for one in used}
    if not used:
        return Matching({}, model)
    named = _by_name(used, names, model, detects.first) if model else {}
    if len(named) == len(used):
        _check_range(named, names, detects, None)
        return Matching(
            named, model, [note("labels_matched", "The data's classes were matched to the model's by name.")]
        )
    moved = [one for one in named if named[one] != by_id[one]]
    if not (model or is_numbered):
        raise InputError(
            f"the classes are names ({listed(names.values())}), and nothing says which of the model's labels each one "
            f"is. To say it, {_GIVE_NAMES}."
        )
    is_doubtful = named and offset is None and names and (moved or 2 * len(named) <= len(used))
    if model and (is_doubtful or not is_numbered):
        left = [_called(one, names) if is_numbered else f'"{names[one]}"' for one in used if one not in named]
        hint = suggest(names.get(min(set(used) - set(named)), ""), (aliases[0] for aliases in model.aliases))
        raise InputError(
            f"the model has {len(named)} of the data's {len(used)} classes, but not {listed(left)}. "
            f"{hint + ' ' if hint.endswith('?') else ''}Rename or remove them, or {_GIVE_NAMES}."
            f"{' To match by id alone, give --class-offset 0.' if is_numbered else ''}"
        )
    count = min(len(model), detects.count or len(model)) if model else detects.count
    _check_range(by_id, names, ObjectClasses(detects.first, count), offset)
    if unused := [one for one in used if model and fold(model.name(by_id[one])) == _UNUSED]:
        raise InputError(
            f'the class ids {listed(_called(one, names) for one in unused)} fall on labels that the model calls "N/A", '
            "so the two are numbered differently, as YOLO's 80 ids and COCO's 91 are. Name the data's classes as the "
            "model does, or give the right --class-offset."
        )
    how = f"The data's class ids{f', plus {offset},' if offset else ''} were taken as the model's"
    if model and names:
        pairs = (f'{_called(one, names)} is "{model.name(by_id[one])}"' for one in used if named.get(one) != by_id[one])
        return Matching(by_id, model, [warning("label_order", f"{how}, but names differ: {listed(pairs, most=3)}.")])
    example = f': {used[0]} is "{model.name(by_id[used[0]])}"' if model else ""
    finding = note("labels_by_id", f"{how}{example}.")
    return Matching(by_id, model or _shifted(names, detects, offset or 0, max(by_id.values())), [finding])


def _by_name(used: Sequence[int], names: Mapping[int, str], model: ClassNames, first: int) -> dict[int, int]:
    index, found = NameIndex(model), {}
    if not names and not all(aliases[0].isdecimal() for aliases in model.aliases[first:]):
        return {}
    given = {one: names.get(one, str(one)) for one in used}
    matched = index.match(list(given.values()))
    for one, name in given.items():
        label = matched.get(name, index.find([_OTHER_SPELLING.get(fold(name), name)]))
        if label is not None:
            found[one] = label
    return found


def _check_range(labels: dict[int, int], names: Mapping[int, str], detects: ObjectClasses, offset: int | None) -> None:
    first, end = detects.first, detects.count or float("inf")
    if not (outside := [one for one, label in labels.items() if not first <= label < end]):
        return
    lowest, highest = min(labels), max(labels)
    fitting = [shift for shift in (0, 1, -1) if lowest + shift >= first and highest + shift < end and shift != offset]
    fix = f"If the classes are in the model's order, give --class-offset {fitting[0]}. Else " if fitting else ""
    fix += _GIVE_NAMES if names else "check that the data and the model belong together"
    span = f"{first} to {detects.count - 1}" if detects.count else f"from {first}"
    raise InputError(
        f"the class ids {listed(_called(one, names) for one in outside)}{f', plus {offset},' if offset else ''} do "
        f"not fit the model, whose labels are {span}. The data's run from {lowest} to {highest}. "
        f"{fix[0].upper()}{fix[1:]}."
    )


def _shifted(names: Mapping[int, str], detects: ObjectClasses, offset: int, highest: int) -> ClassNames | None:
    if not names:
        return None
    labels = range(detects.count or max(highest, max(names) + offset) + 1)
    shown = (BACKGROUND if label < detects.first else names.get(label - offset, str(label)) for label in labels)
    return ClassNames.of(shown)


def _called(one: int, names: Mapping[int, str]) -> str:
    return f'{one} ("{names[one]}")' if one in names else str(one)
