"""Evasion for the tasks whose attacks are dear. The undefended arm hands its examples on to the defended ones."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence, Set
from dataclasses import astuple, replace
from typing import Any

import pyarrow as pa

from stressmark.attacks.access import Access
from stressmark.core.hashing import digest
from stressmark.core.results import Cost, Finding, Metric
from stressmark.evaluations.base import Evaluation, EvaluationSettings, Figures, Unit, Work, least_prepared
from stressmark.evaluations.blocks import Block
from stressmark.evaluations.clean import Defended, clean_unit
from stressmark.evaluations.evasion.arms import Arm, Threat, variant_of
from stressmark.evaluations.evasion.graph import BlockUnits, Graph, example_files, kept_examples, stored_values
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.evaluations.subject import Companion, Subject
from stressmark.store.units import UnitCache


def handing_arms(settings: EvasionSettings, subject: Subject, access: Access, *, filmed: bool = False) -> list[Arm]:
    """Return the arms that were asked for, and then those that are added for comparison. The undefended one is last."""
    channel, surrogate = settings.channel or (), Companion.of(settings.surrogate) if settings.surrogate else None
    plain = Arm(Defended.of(subject, channel, settings.draws), settings.attack, access, surrogate)
    if not settings.defense:
        return [plain]
    arms, compared = [], []
    for chain in settings.defense:
        model = Defended.of(subject, (*channel, *chain), settings.draws, filmed=filmed)
        arms.append(replace(plain, model=model, variant=variant_of(chain, "adaptive"), also_transferred=True))
        compared.append(Arm(model, (), Access("transfer"), None, variant_of(chain, "transferred"), True, True))
    return [*arms, *compared, replace(plain, variant=(("defense", None),), baseline=True)]


class HandingEvasion(Evaluation):
    """An attack's unit has a row for each budget and sample, and notes `costs`, `partial` and `preparation`."""

    settings: EvasionSettings
    threat: Threat

    def lay_out(self, arms: Sequence[Arm], blocks: list[Block], method: str, scoring: Sequence[object] = ()) -> None:
        """`method` digests what the arms share, apart from the threat. `scoring` are settings of the clean units."""
        self._scoring_method = scoring
        self.blocks, self._method = blocks, digest(method, astuple(replace(self.threat, budgets=())))
        undefended = self._graph(arms[-1], None)
        self.graphs = [*(self._graph(arm, undefended) for arm in arms[:-1]), undefended]

    def method(self, settings: EvaluationSettings) -> dict[str, Any]:
        return self.settings.method()

    def units(self) -> list[Unit]:
        # Block by block, the undefended arm first, since the others try its examples.
        by_block = zip(*(graph.blocks for graph in reversed(self.graphs)), strict=True)
        return list({unit.key: unit for blocks in by_block for unit in itertools.chain(*blocks)}.values())

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        return [figures for graph in self.graphs for figures in self._reduce(graph, cache, skipped)]

    def failure(self, finding: Finding) -> list[Figures]:
        count, metrics = len(self.context.data.rows), self._no_metrics("the evaluation failed")
        return [
            Figures(
                arm.entry(eps), "failed", count, count, metrics, [finding], self._facts(arm, eps), baseline=arm.baseline
            )
            for arm in (graph.arm for graph in self.graphs)
            for eps in self.threat.entries
        ]

    @abstractmethod
    def _scoring(self, model: Defended) -> Work: ...

    @abstractmethod
    def _attacking(self, arm: Arm, keep: int | None, hands_on: bool) -> Work: ...

    @abstractmethod
    def _figures(self, arm: Arm, eps: float | None, table: pa.Table, partial: bool) -> Figures: ...

    @abstractmethod
    def _facts(self, arm: Arm, eps: float | None) -> dict[str, Any]: ...

    @abstractmethod
    def _no_metrics(self, reason: str) -> dict[str, Metric]: ...

    def _graph(self, arm: Arm, undefended: Graph | None) -> Graph:
        context, units = self.context, list[BlockUnits]()
        hands_on = undefended is None and bool(self.settings.defense)
        method = digest(self._method, arm.method(context.subject), hands_on)
        for at, (block, keep) in enumerate(zip(self.blocks, kept_examples(self.blocks, context), strict=True)):
            clean = clean_unit(block, arm.model, context, self._scoring(arm.model), self._scoring_method)
            clean = replace(clean, optional=at > 0)
            needs = (clean.key, *([undefended.blocks[at].attacked.key] if undefended else []))
            reusable = clean.reusable and arm.attacked(context.subject).model.reusable
            weight, work = len(block.positions) * bool(arm.attacks), self._attacking(arm, keep, hands_on)
            key = digest(method, self.threat.budgets, needs, keep)
            attacked = Unit(key, work, block.load, needs, weight, reusable, at > 0, lineage=digest(method, clean.key))
            attacked = replace(attacked, stored_values=stored_values(block, keep, self.threat) * bool(arm.attacks))
            units.append(BlockUnits(clean, attacked, None))
        return Graph(arm, [], units)

    def _reduce(self, graph: Graph, cache: UnitCache, skipped: Set[str]) -> Iterator[Figures]:
        arm, blocks = graph.arm, [block for block in graph.blocks if skipped.isdisjoint(unit.key for unit in block)]
        clean, tables, notes = [cache.load(block.clean.key) for block in blocks], [], []
        for attacked in (cache.load(block.attacked.key) for block in blocks):
            tables.append(attacked.table.select([name for name in attacked.table.column_names if name != "point"]))
            notes.append(attacked.notes)
        partial = len(blocks) < len(graph.blocks) or any(one["partial"] for one in notes)
        files, timed = example_files(blocks, cache, self.context), arm.model.described(clean)
        for place, eps in enumerate(self.threat.entries):
            counts = (len(output.table) for output in clean)
            parts = (table.slice(place * count, count) for table, count in zip(tables, counts, strict=True))
            costs = {block.clean.key: Cost() for block in blocks}
            costs |= {block.attacked.key: Cost(**one["costs"][place]) for block, one in zip(blocks, notes, strict=True)}
            figures = self._figures(arm, eps, pa.concat_tables(parts).sort_by("index"), partial)
            defense = timed and dict(arm.variant).get("defense") and timed | {"name": dict(arm.variant)["defense"]}
            details = figures.details | {"defense": defense or None, "preparation": least_prepared(notes)}
            details["clean_seconds"] = sum(output.notes.get("seconds", 0) for output in clean)
            yield replace(figures, details=details, example_files=files, costs=costs)
