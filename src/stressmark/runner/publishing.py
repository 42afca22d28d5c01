"""Gives an evaluation's figures their entries, and their files in the run folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from stressmark.core.results import LEVELS, Cost, Entry
from stressmark.evaluations.base import Figures
from stressmark.runner.provenance import data_provenance, model_provenance
from stressmark.runner.staging import Staged
from stressmark.store.folder import RunFolder, slug

# These findings say nothing of the models that an evaluation trains for itself.
OF_GIVEN_WEIGHTS = ("no_weights", "onnx_converted")


@dataclass(frozen=True)
class Evaluated:
    """`cost` is this invocation's work, and `ran` has the keys of its units."""

    staged: Staged
    variants: list[Figures]
    cost: Cost
    ran: set[str]

    def costs(self) -> list[Cost]:
        """Share the cost out. Workers' seconds overlap, so they are scaled down to fit the clock's."""
        own = [sum((one.costs[key] for key in self.ran & one.costs.keys()), Cost()) for one in self.variants]
        scale = min(1.0, self.cost.seconds / max(sum(cost.seconds for cost in own), 1e-9))
        later = [cost.model_copy(update={"seconds": round(scale * cost.seconds, 3)}) for cost in own[1:]]
        claimed = sum(later, Cost())
        seconds = round(self.cost.seconds - claimed.seconds, 3)
        return [
            Cost(
                seconds=seconds,
                forward=max(self.cost.forward - claimed.forward, 0),
                backward=max(self.cost.backward - claimed.backward, 0),
            ),
            *later,
        ]


def publish(folder: RunFolder, outcomes: Iterable[Evaluated]) -> list[Entry]:
    """Take each outcome as it comes: the next may store other examples under a key that covers no user's code."""
    entries: list[Entry] = []
    for group, outcome in enumerate(outcomes, 1):
        # The budgets of one evaluation share their examples.
        linked: dict[tuple[Path, ...], dict[str, str]] = {}
        for figures, cost in zip(outcome.variants, outcome.costs(), strict=True):
            stem, sources = (
                f"{len(entries) + 1:02d}-{slug(outcome.staged.settings.title)}",
                tuple(figures.example_files),
            )
            if sources not in linked:
                linked[sources] = {name: folder.digest_of(name) for name in folder.link_examples(stem, sources)}
            table = None if figures.table is None else folder.write_table(stem, _signed(figures.table, outcome.staged))
            patches = folder.write_patches(stem, figures.patches)
            files = linked[sources] | {name: folder.digest_of(name) for name in filter(None, (table, *patches))}
            placed = {"group": group, "cost": cost, "table": table, "examples": list(linked[sources]), "files": files}
            entries.append(_entry(outcome, figures, placed | {"patches": patches}))
    return entries


def _signed(table: pa.Table, staged: Staged) -> pa.Table:
    """Add a digest of each sample's content, by which a comparison knows that two runs saw the same one."""
    if not staged.assignment or "member" in table.column_names or not {"index", "id"} <= set(table.column_names):
        return table
    data = staged.evaluation.context.data
    digests = dict(zip(data.rows.tolist(), (one[:16] for one in data.digests), strict=True))
    return table.append_column("digest", pa.array(map(digests.get, table["index"].to_pylist()), pa.string()))


def _entry(outcome: Evaluated, figures: Figures, placed: dict[str, Any]) -> Entry:
    staged, findings = outcome.staged, [*figures.findings, *outcome.staged.settings._findings]
    if staged.assignment:
        context, model, data = staged.evaluation.context, model_provenance(staged), data_provenance(staged)
        of_model = [*context.subject.model.findings, *context.subject.model.classifier.findings]
        findings += [
            *(one for one in of_model if not (staged.evaluation.trains_model and one.code in OF_GIVEN_WEIGHTS)),
            *context.data.findings,
        ]
    else:
        model, data = staged.evaluation.identity()
    return Entry(
        name=staged.settings.title,
        kind=staged.settings.kind,
        variant=figures.variant,
        tags=staged.settings.tags,
        baseline=figures.baseline,
        status=figures.status,
        partial=figures.partial,
        reused=bool(figures.costs) and outcome.ran & figures.costs.keys() <= figures.restored,
        settings=staged.evaluation.method(staged.settings),
        model=model,
        data=data,
        samples=figures.samples,
        not_evaluated=figures.not_evaluated,
        metrics=figures.metrics,
        gates={name: is_rate for name, is_rate in staged.settings.gated_metrics().items() if name in figures.metrics},
        findings=sorted(findings, key=lambda finding: LEVELS.index(finding.level)),
        details=figures.details,
        meters=figures.meters,
        **placed,
    )
