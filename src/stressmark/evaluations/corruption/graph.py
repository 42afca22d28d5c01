"""The units of a classifier's corruption evaluation: one for each block and corruption."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from stressmark.core.corruption_names import ALL
from stressmark.core.hashing import digest
from stressmark.evaluations.base import Context, Unit
from stressmark.evaluations.blocks import Block, Inputs, split_into_blocks
from stressmark.evaluations.corruption.images import Images, cell_digests, deciding
from stressmark.evaluations.corruption.scoring import ScoreImages
from stressmark.evaluations.corruption.settings import CorruptionSettings
from stressmark.transforms.corruptions import corrupter

VERSION = 2
# By default, so many images are stored with all their corruptions, or fewer if they hold more than so many values.
KEPT_IMAGES, KEPT_VALUES = 8, 2**17
# A video is stored once for each cell, so by default none is above this size.
LARGEST_KEPT_VIDEO = 2**21


@dataclass(frozen=True)
class BlockUnits:
    """`clean` is there where the clean images are those of the block."""

    block: Block
    clean: list[Unit]
    corrupted: list[Unit]

    def __iter__(self) -> Iterator[Unit]:
        return iter((*self.clean, *self.corrupted))


class Graph:
    def __init__(self, settings: CorruptionSettings, context: Context, images: Images) -> None:
        self.settings, self.context, self.images = settings, context, images
        self.blocks = split_into_blocks(images.data, range(len(context.data.rows)), context.subject.device)
        # The units of a block follow one another, so it is read once for them all.
        self._load = lru_cache(1)(lambda number: [self.blocks[number].load()])

    @cached_property
    def by_block(self) -> list[BlockUnits]:
        images, graph, room = self.images, [], self._kept()
        for number, block in enumerate(self.blocks):
            usable = sum(row not in images.data.faults for row in block.rows())
            keep, room, contents = min(room, usable), max(room - usable, 0), block.digest()
            clean, corrupted = [], []
            if images.clean and images.paired:
                own = Block(images.clean, block.positions)
                load = partial(self._load, number) if images.corrupter else partial(_load_as, own, block)
                clean = [self._unit(None, own.digest(), load, block, keep)]
            for name in self.settings.chosen:
                stored = self.contents[name][1][number] if self.contents else None
                load = partial(self._load, number) if images.corrupter else partial(self._load_cells, name, block)
                corrupted.append(self._unit(name, stored or contents, load, block, keep))
            clean, corrupted = ([replace(unit, optional=bool(number)) for unit in some] for some in (clean, corrupted))
            graph.append(BlockUnits(block, clean, corrupted))
        return graph

    @cached_property
    def other_clean(self) -> list[Unit]:
        """The units of a clean set that is not the one that was corrupted."""
        if (clean := self.images.clean) is None or self.images.paired:
            return []
        blocks = split_into_blocks(clean, range(len(clean.rows)), self.context.subject.device)
        return [self._unit(None, block.digest(), partial(_load_as, block, block), block, 0) for block in blocks]

    def _unit(self, name: str | None, contents: str, load: Any, block: Block, keep: int) -> Unit:
        images, model, subject = self.images, self.context.subject.model, self.context.subject
        severities, sized = (self.settings.severities, images.sized) if name else ((0,), images.clean_sized)
        work = ScoreImages(name, severities, images.corrupter if name else None, sized, keep)
        recipe = work.corrupter and [corrupter.VERSION, *deciding(images.origin, name)]
        key = digest(
            "corruption",
            VERSION,
            model.hash,
            subject.classes,
            self.context.seed,
            contents,
            name,
            severities,
            recipe,
            sized,
            keep,
        )
        # No key covers the code of a user's own corruption.
        reusable = model.reusable and (work.corrupter is None or name in ALL)
        return Unit(key, work, load, weight=len(block.positions) * len(severities), reusable=reusable)

    def _kept(self) -> int:
        wish, data = self.context.keep_examples, self.images.data
        size = max(map(math.prod, data.shapes if data.frame_rate else data.shapes[:1]))
        if wish == "auto" and data.frame_rate and size > LARGEST_KEPT_VIDEO:
            return 0
        wishes = {"all": len(self.context.data.rows), "none": 0, "auto": min(max(KEPT_VALUES // size, 1), KEPT_IMAGES)}
        return wish if isinstance(wish, int) else wishes[wish]

    @cached_property
    def contents(self) -> dict[str, tuple[str, list[str]]]:
        """For each corruption of a set that comes corrupted, a digest of all its images, and one for each block."""
        contents = {}
        for name in self.settings.chosen if self.context.data.cells else ():
            digests = cell_digests(self.context.data, name, self.settings.severities)
            contents[name] = digest(digests), [digest([digests[at] for at in one.positions]) for one in self.blocks]
        return contents

    def _load_cells(self, name: str, block: Block) -> list[Inputs]:
        cells = (self.context.data.cell(corrupter.short_name(name), one) for one in self.settings.severities)
        return [Block(cell, block.positions).load() for cell in cells]


def _load_as(block: Block, other: Block) -> list[Inputs]:
    """Read a block, with its images under the row numbers of another."""
    return [replace(block.load(), rows=other.rows())]
