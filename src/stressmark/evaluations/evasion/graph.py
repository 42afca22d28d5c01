"""The units of one arm: for each block, one that scores it clean, one that attacks it, and one that certifies it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from stressmark.attacks.universal import Universal
from stressmark.core.hashing import digest
from stressmark.evaluations.base import Context, Unit
from stressmark.evaluations.blocks import Block, split_into_blocks
from stressmark.evaluations.clean import clean_unit
from stressmark.evaluations.evasion.arms import Arm, Threat
from stressmark.evaluations.evasion.attacking import AttackBlock, FitUniversal
from stressmark.evaluations.evasion.certifying import CertifyBlock
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.store.units import UnitCache

VERSION = 8
# By default, samples are stored until they hold this many values: 65,000 CIFAR images, or 1,300 at 224 pixels.
KEPT_VALUES = 200_000_000
# Each costs a pass, so only this many of a block's examples are tried as 8-bit pictures unless all are to be kept.
SAVED_IN_A_BLOCK = 128


@dataclass(frozen=True)
class BlockUnits:
    clean: Unit
    attacked: Unit
    certified: Unit | None

    def __iter__(self) -> Iterator[Unit]:
        return (unit for unit in (self.clean, self.attacked, self.certified) if unit)


@dataclass(frozen=True)
class Graph:
    """`fitting` are the units that make a universal perturbation."""

    arm: Arm
    fitting: list[Unit]
    blocks: list[BlockUnits]

    def units(self) -> list[Unit]:
        return [*self.fitting, *(unit for block in self.blocks for unit in block)]


def split_positions(
    positions: list[int], settings: EvasionSettings, context: Context
) -> tuple[Block | None, list[Block]]:
    """Return the block that a universal attack is fitted on, if there is one, and the blocks that are scored."""
    data, device, fitting = context.data, context.subject.device, None
    if any(isinstance(attack, Universal) for attack in settings.attack):
        fitting = split_into_blocks(data, positions[: max(len(positions) // 2, 1)], device)[0]
    # A budget that is relative to the clip is another length for each.
    most = 1 if data.rate and settings.norm in ("l2", "snr") else None
    return fitting, split_into_blocks(data, positions[len(fitting.positions) if fitting else 0 :], device, most)


def kept_examples(blocks: Sequence[Block], context: Context) -> Iterator[int | None]:
    """Yield how many examples each block is to store. None stands for every sample."""
    for values in itertools.accumulate(block.size for block in blocks):
        wishes = {"all": None, "none": 0, "auto": None if values <= KEPT_VALUES else 0}
        yield context.keep_examples if isinstance(context.keep_examples, int) else wishes[context.keep_examples]


def stored_values(block: Block, keep: int | None, threat: Threat) -> int:
    """Count a block's clean values and those of its examples, unless only some are kept."""
    return block.size * (1 + len(threat.entries)) if keep is None else 0


def example_files(blocks: Sequence[BlockUnits], cache: UnitCache, context: Context) -> list[Path]:
    keys = [block.attacked.key for block in blocks]
    if isinstance(room := context.keep_examples, int):
        for key in keys:
            room -= cache.trim_examples(key, room)
    return [file for key in keys if (file := cache.examples_file(key))]


def graph_of(
    arm: Arm, threat: Threat, settings: EvasionSettings, context: Context, fitted_on: Block | None, blocks: list[Block]
) -> Graph:
    subject, given = context.subject, (arm, threat, context.seed)
    method = digest(VERSION, arm.method(subject), astuple(replace(threat, budgets=())))
    reusable = all(attack.code()[1] for attack in arm.attacks) and arm.attacked(subject).model.reusable
    units: list[BlockUnits] = []
    fitting = []
    if fitted_on and any(isinstance(attack, Universal) for attack in arm.attacks):
        clean = clean_unit(fitted_on, arm.model, context)
        key, weight = digest("universal", method, threat.budgets, clean.key), len(fitted_on.positions)
        fitting = [
            clean,
            Unit(key, FitUniversal(*given), fitted_on.load, (clean.key,), weight, clean.reusable and reusable),
        ]
    for block, keep in zip(blocks, kept_examples(blocks, context), strict=True):
        most_saved = None if context.keep_examples == "all" else SAVED_IN_A_BLOCK
        clean = replace(clean_unit(block, arm.model, context), optional=bool(units))
        needs = (clean.key, *(unit.key for unit in fitting[1:]))
        lineage = digest("evasion", method, needs, block.targets())
        key = digest(lineage, threat.budgets, keep, most_saved, settings.keep_scores)
        work = AttackBlock(*given, keep, most_saved, settings.keep_scores)
        attacked = Unit(key, work, block.load, needs, len(block.positions), clean.reusable and reusable, bool(units))
        certified = None
        if settings.certify and not arm.baseline:
            smoothing = (settings.norm, settings.certify, settings.certify_draws, context.seed)
            key, certifying = digest("certify", VERSION, clean.key, smoothing), CertifyBlock(arm.model, *smoothing)
            certified = replace(attacked, key=key, work=certifying, needs=(clean.key,), reusable=clean.reusable)
        attacked = replace(attacked, lineage=lineage, stored_values=stored_values(block, keep, threat))
        units.append(BlockUnits(clean, attacked, certified))
    return Graph(arm, fitting, units)
