"""The records that the model was trained on, and those of them that are audited."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stressmark.core.errors import InputError
from stressmark.core.plurals import counted
from stressmark.core.results import Finding, note, warning
from stressmark.core.seeds import stream
from stressmark.data.audio import Hearing
from stressmark.data.likeness import value_digests
from stressmark.data.opening import describe_source, open_data
from stressmark.data.selection import Selection
from stressmark.data.spec import DataSpec
from stressmark.evaluations.base import Context
from stressmark.evaluations.privacy.settings import PrivacySettings
from stressmark.training.overlap import SEARCHED_ROWS, SEARCHED_VALUES

Draw = Callable[[int], NDArray[np.int64]]


@dataclass(frozen=True)
class Members:
    """`rows` are all that the model was trained on, of which a limit may have `drawn` only some."""

    source: str
    drawn: Selection
    rows: NDArray[np.int64]
    findings: Sequence[Finding] = ()

    def undrawn_digests(self) -> set[str]:
        """A copy of a member that the limit left out is no non-member either."""
        rest = stream(0, "undrawn").permutation(np.setdiff1d(self.rows, self.drawn.rows))
        most = min(SEARCHED_VALUES // math.prod(self.drawn.shapes[0]), SEARCHED_ROWS)
        return set(value_digests(self.drawn, rest[:most].tolist()))


def open_members(settings: PrivacySettings, context: Context) -> Members:
    if settings.members:
        return _given(settings.members, context)
    if not (trained := context.trained):
        raise InputError("An audit needs records that the model was trained on. Give --members, or --scores.")
    return _limited(trained.source, trained.members, context.data_spec.limit)


def open_like(spec: DataSpec, context: Context, seed: int | None = None, rows_for: Draw | None = None) -> Selection:
    seed, names = context.seed if seed is None else seed, context.subject.model.class_names
    spec, hearing = context.read_alike(spec), Hearing(context.data.rate)
    data = open_data(spec, seed=seed, class_names=names, rows_for=rows_for, hearing=hearing)
    data.refuse_faults()
    return data


def _given(spec: DataSpec, context: Context) -> Members:
    """Where the weights are our trainer's, leave out what it held out for validation, or never drew."""
    source, limit, record = describe_source(spec), spec.limit or context.data_spec.limit, context.subject.model.record

    def draw(size: int) -> NDArray[np.int64]:
        # Not in the usual order, whose first rows are just those that a training with this seed holds out.
        offered = np.unique(spec.rows.read(size)) if spec.rows else np.arange(size)
        return stream(context.seed, "members").permutation(offered)[:limit]

    drawn = open_like(spec.model_copy(update={"limit": limit}), context, rows_for=draw if limit else None)
    rows = np.arange(len(drawn.samples))
    if spec.rows:
        rows = np.unique(spec.rows.model_copy(update={"among": None}).read(len(rows)))
    if not (counts := record.get("samples")) or (count := counts["trained"]) >= len(drawn.pool):
        return Members(source, drawn, rows)
    again = open_like(spec.model_copy(update={"limit": count + counts["held_out"]}), context, record["course"]["seed"])
    if again.hash == record["course"]["data"]:
        message = (
            f"The model was trained on {count:,} of the {counted(len(drawn.pool), 'record')} of {source}, so only "
            "those are taken as members."
        )
        seen = again.take(range(counts["held_out"], len(again.rows)))
        return _limited(source, seen, limit, note("members_narrowed", message))
    message = (
        f"The weights record a training on {counted(count, 'record')}, but {source} has {len(drawn.pool):,}. Members "
        "that the model never saw make the leak look smaller. Give the training's own data."
    )
    return Members(source, drawn, rows, [warning("members_untrained", message)])


def _limited(source: str, seen: Selection, limit: int | None, *findings: Finding) -> Members:
    return Members(source, seen.take(range(len(seen.rows))[:limit]), seen.rows, findings)
