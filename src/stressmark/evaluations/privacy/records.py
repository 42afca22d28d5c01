"""The members, non-members and population of an audit, which must have no record in common."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest
from stressmark.core.packing import pack
from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, note, warning
from stressmark.data.likeness import value_digests
from stressmark.data.opening import describe_source
from stressmark.data.selection import Selection
from stressmark.evaluations.base import Context
from stressmark.evaluations.blocks import split_into_blocks
from stressmark.evaluations.privacy.controls import blind_features
from stressmark.evaluations.privacy.members import Members, open_like, open_members
from stressmark.evaluations.privacy.settings import OTHER_SETS, PrivacySettings
from stressmark.evaluations.privacy.signals import Flags

LEAST_RECORDS = 2


@dataclass(frozen=True)
class Part:
    """One set, with a digest of each record's values, whatever their file, and the blind baseline's features."""

    name: str
    source: str
    data: Selection
    contents: list[bytes]
    features: NDArray[np.float32]

    def without(self, contents: set[bytes]) -> "Part":
        kept = [at for at, content in enumerate(self.contents) if content not in contents]
        return Part(
            self.name, self.source, self.data.take(kept), [self.contents[at] for at in kept], self.features[kept]
        )


@dataclass(frozen=True)
class Records:
    """`parts` are the members, the non-members, and then the population or the two known sets, if there are any."""

    parts: list[Part]
    training_size: int
    duplicates: dict[str, int]
    findings: list[Finding]

    @property
    def audited(self) -> int:
        return len(self.member)

    @cached_property
    def member(self) -> Flags:
        return np.repeat([True, False], [len(part.contents) for part in self.parts[:2]])

    @property
    def known(self) -> Flags | None:
        is_known = self.parts[-1].name == "known_non_members"
        return np.repeat([True, False], [len(part.contents) for part in self.parts[2:]]) if is_known else None

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        return np.concatenate([part.data.labels for part in self.parts if part.data.labels is not None])

    @property
    def hash(self) -> str:
        return digest([part.data.hash for part in self.parts])

    def blind_inputs(self) -> tuple[NDArray[Any], Flags]:
        features = np.concatenate([part.features for part in self.parts[:2]])
        return np.column_stack([features, self.labels[: self.audited]]), self.member

    def described(self) -> dict[str, Any]:
        return {
            part.name: {"source": part.source, "hash": part.data.hash, "records": len(part.contents)}
            for part in self.parts
        }


def open_records(settings: PrivacySettings, context: Context) -> Records:
    members = open_members(settings, context)
    sets = [("members", members.source, members.drawn)]
    sets.append(("non_members", describe_source(context.data_spec), context.data))
    for name in OTHER_SETS[1:]:
        if spec := getattr(settings, name):
            sets.append((name, describe_source(spec), open_like(spec, context)))
    for name, source, data in sets:
        data.refuse_corrupted("an audit")
        if data.labels is None:
            raise InputError(
                f"{name}: {source} has no labels, and an audit needs each record's own. Give labelled data."
            )
        data.check_classes(context.subject.classes)
        shape, are_clips = context.data.shapes[0], data.rate and context.data.rate
        if not are_clips and (len(data.shapes[0]) != len(shape) or data.shapes[0][0] != shape[0]):
            raise InputError(
                f"{name}: {source} has samples of the shape {data.shapes[0]}, and the non-members {shape}. Give "
                "records of one kind."
            )
    parts, duplicates, findings = _kept_apart([_read(*one) for one in sets], members, drop=settings.drop_duplicates)
    for part in parts:
        if len(part.contents) < LEAST_RECORDS:
            raise InputError(f"{part.name}: {part.source} has only {len(part.contents)} records of its own. Give more.")
    known = {finding.code for finding in context.data.findings}
    findings += [
        finding
        for _, _, data in sets
        for finding in data.findings
        if finding.code not in known and finding.level != "note"
    ]
    return Records(parts, len(members.rows), duplicates, [*members.findings, *findings])


def _read(name: str, source: str, data: Selection) -> Part:
    contents, features = [], []
    for block in split_into_blocks(data, range(len(data.rows)), torch.device("cpu")):
        samples = data.samples.read(block.rows())
        # Adding 0 makes one value of -0 and 0.
        contents += [hashlib.blake2b((sample + 0).numpy().data, digest_size=16).digest() for sample in samples]
        points, packing = pack(samples)
        features.append(packing.apply(blind_features, points).numpy())
    return Part(name, source, data, contents, np.concatenate(features))


def _kept_apart(parts: list[Part], trained: Members, *, drop: bool) -> tuple[list[Part], dict[str, int], list[Finding]]:
    members, others = parts[:2]
    own, findings = set(members.contents), []
    if undrawn := trained.undrawn_digests():
        for part in parts[1:]:
            pairs = zip(part.contents, value_digests(part.data, part.data.rows.tolist()), strict=True)
            own.update(content for content, value in pairs if value in undrawn)
    shared = [own.intersection(part.contents) for part in parts[1:]]
    for part, both in zip(parts[1:], shared, strict=True):
        title = part.name.replace("_", "-")
        if both and not drop:
            rows = sorted(
                row for row, content in zip(part.data.rows.tolist(), part.contents, strict=True) if content in both
            )
            raise InputError(
                f"{len(both):,} records are duplicates: they are among both the members ({members.source}) and the "
                f"{title} ({part.source}, rows {listed(rows)}). Give separate sets, or leave those out with "
                "--drop-duplicates."
            )
        if both:
            findings.append(
                warning(
                    "duplicates_dropped",
                    f"{len(both):,} duplicates were among both the members and the {title}, and were left out.",
                )
            )
    members, others = members.without(shared[0]), others.without(shared[0])
    further = [part.without(own.union(others.contents)) for part in parts[2:]]
    for before, part, both in zip(parts[2:], further, shared[1:], strict=True):
        if (count := len(before.contents) - len(part.contents) - len(both)) > 0:
            message = (
                f"{counted(count, 'record')} of the {part.name.replace('_', ' ')} {agreeing(count, 'is', 'are')} "
                f"audited too, and {agreeing(count, 'was', 'were')} left out of it."
            )
            findings.append(note("population_reduced", message))
    repeated = sum(len(part.contents) - len(set(part.contents)) for part in (members, others))
    if repeated:
        findings.append(
            note(
                "repeated_records",
                f"{counted(repeated, 'record repeats another in its', 'records repeat another in their')} own set, so "
                "the intervals are somewhat too narrow.",
            )
        )
    return [members, others, *further], {"across_sets": sum(map(len, shared)), "within_sets": repeated}, findings
