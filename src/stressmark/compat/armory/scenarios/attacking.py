"""Our attacks and targeters behind Armory's `generate`. A batch is a small evaluation, with its judge and checks."""

import copy
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stressmark.attacks.threats.domain import Domain
from stressmark.compat.armory.attacks import stated_norm
from stressmark.compat.armory.scenarios.batches import as_classes, as_selection
from stressmark.compat.armory.scenarios.target import Target
from stressmark.core.boxes import Boxes
from stressmark.core.errors import InputError
from stressmark.core.meters import Meter
from stressmark.core.plain import strict
from stressmark.core.probes import get_hub
from stressmark.core.results import Cost, Finding
from stressmark.core.seeds import seeded_globals
from stressmark.data.selection import Selection
from stressmark.evaluations.evasion.arms import Threat
from stressmark.evaluations.evasion.evaluation import Evasion
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.evaluations.evasion.targeting import Targeter
from stressmark.evaluations.replaying import as_batch, channels_last
from stressmark.store.boxes import boxes_in
from stressmark.store.examples import read_examples
from stressmark.store.units import Stamp, UnitCache

# From a number of samples to their rows in the data.
Rows = Callable[[int], list[int]]


class Attack:
    """`strengths` run from weak to strong, and a sample keeps the first example that works.
    They hold the `stated` arguments of `generate` already.

    `made` is the last batch, and `broken` says which of it works. `doubts` gathers, by code, the failed checks.
    `wanted` has, by row, the box that a detector is to see on a patch.
    """

    def __init__(self, target: Target, strengths: list[EvasionSettings], rows: Rows, stated: dict[str, Any]) -> None:
        self.target, self.strengths, self._rows, self._stated = target, strengths, rows, copy.deepcopy(stated)
        self.targeted = not (target.loaded.detector or target.loaded.recogniser) and any(
            one.target is not None or one.targeter for one in strengths
        )
        self.threat: Threat | None = None
        self.cost, self.wanted = Cost(), dict[int, Boxes]()
        self.made, self.broken, self.doubts = list[Any](), list[bool](), dict[str, Finding]()

    def generate(self, x: Any, y: Any = None, **kwargs: Any) -> Any:
        """`y` is the truth, or for a classifier under a targeted attack, the targets."""
        for key in (key for key, value in kwargs.items() if strict(value) != self._stated.get(key)):
            raise InputError(f"Our attack takes {key} only from the config. Set it there, before load_attack.")
        if self.targeted and y is None:
            raise InputError("The attack is targeted. Give generate the targets as y.")
        rows, aim = self._rows(len(x)), {}
        if self.targeted:
            targets = as_classes(y)
            # The true classes are not known here, and the goal does not depend on them.
            y, values = (targets + 1) % self.target.subject.classes, targets[np.argsort(rows)].tolist()
            aim = {"target": None, "targeter": Targeter(kind="list", values=tuple(values))}
        data = self._selection(x, y, rows)
        made, broken = dict(zip(rows, x, strict=True)), dict.fromkeys(rows, False)
        for settings in self.strengths:
            for row, (example, works) in self._examples(settings.model_copy(update=aim), data).items():
                if not broken[row]:
                    made[row], broken[row] = example, works
            if all(broken.values()):
                break
        self.made, self.broken = [np.array(one) for one in made.values()], list(broken.values())
        return as_batch([one.copy() for one in self.made])

    def _selection(self, x: Any, y: Any, rows: list[int]) -> Selection:
        return as_selection(self.target.tested, x, y, rows)

    def _examples(self, settings: EvasionSettings, data: Selection) -> dict[int, tuple[Any, bool]]:
        subject, evaluation = self.target.subject, self.target.evasion(settings, data)
        if isinstance(evaluation, Evasion):
            # The others are only there for comparison.
            evaluation.graphs = evaluation.graphs[:1]
        self.threat = evaluation.threat
        with tempfile.TemporaryDirectory(prefix="stressmark-") as scratch, get_hub().within(), subject.in_use():
            cache = UnitCache(Path(scratch))
            with _nearest_misses() as nearest:
                for unit in evaluation.units():
                    with seeded_globals(0, unit.key):
                        output = unit.work.run(subject, unit.load_inputs(), list(map(cache.load, unit.needs)))
                    cache.save(unit.key, output, Stamp())
                    self.cost += output.cost
            return nearest | self._read(evaluation, cache)

    def _read(self, evaluation: Any, cache: UnitCache) -> dict[int, tuple[Any, bool]]:
        figures = evaluation.reduce(cache, set())[0]
        assert figures.table is not None
        self.doubts |= {one.code: one for one in figures.findings if one.level == "error"}
        stored = {one.index: one for file in figures.example_files for one in read_examples(file)}
        examples = {}
        for row in figures.table.to_pylist():
            if row.get("wanted"):
                self.wanted[row["index"]] = boxes_in(row["wanted"])
            if not row["evaluated"]:
                self._failed(row["error"])
            elif row.get("example", -1) >= 0:
                example = torch.tensor(stored[row["index"]].changed[row["example"]])
                examples[row["index"]] = channels_last(example), bool(row.get("success", row.get("goal_met")))
        return examples

    def _failed(self, error: str) -> None:
        message = f"The attack failed on a sample, which was left as it is: {error}."
        self.doubts["not_attacked"] = Finding(level="error", code="not_attacked", message=message)


@contextmanager
def _nearest_misses() -> Iterator[dict[int, tuple[Any, bool]]]:
    """A classifier's survivors are not among the stored examples, so theirs are taken from its probe."""

    def keep(rows: list[int], examples: list[torch.Tensor]) -> None:
        found.update({row: (channels_last(one), False) for row, one in zip(rows, examples, strict=True)})

    found: dict[int, tuple[Any, bool]] = {}
    meter = Meter("nearest", keep, "evasion.index", "evasion.examples")
    get_hub().connect_meter(meter, use_default_writers=False)
    try:
        yield found
    finally:
        get_hub().disconnect_meter(meter)


class LabelTargeter:
    def __init__(self, target: Target, settings: EvasionSettings, rows: Rows) -> None:
        self._target, self._settings, self._rows = target, settings, rows

    def generate(self, y: Any) -> np.ndarray:
        target, labels, rows = self._target, as_classes(y), self._rows(len(y))
        if (targeter := self._settings.targeter) is None:
            return np.full_like(labels, self._settings.target)
        data = replace(target.tested, rows=np.array(rows), labels=labels)
        chosen = targeter.targets(data, target.subject.classes, target.seed)
        return np.array([chosen[row] for row in rows])


def stated_threat(block: dict[str, Any], data: Selection) -> Threat:
    """Return the budget that the block of a user's own attack states. Without one, only the range binds it."""
    kwargs = block.get("kwargs") or {}
    eps, norm = kwargs.get("eps"), stated_norm(kwargs)
    is_stated = isinstance(eps, int | float) and norm is not None and block.get("type") != "patch"
    domain = Domain(-1.0, 1.0) if data.rate else Domain(data.low, data.high, data.ranges)
    return Threat(norm, (float(eps),), domain, None) if is_stated else Threat("linf", (), domain, None)  # type: ignore[arg-type]
