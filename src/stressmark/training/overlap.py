"""Finds the test samples that a model is trained on."""

import itertools
import math
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property

from stressmark.core.errors import InputError
from stressmark.core.results import Finding, warning
from stressmark.core.seeds import stream
from stressmark.data.likeness import have_copies, mild_cell, recorded_originals, sketches, value_digests
from stressmark.data.selection import Selection

# If more than this share of either set is in the other, they are one set.
SAME_SET = 0.5
# A source is searched up to so many values, which is most of CIFAR's training set, or so many rows.
SEARCHED_VALUES, SEARCHED_ROWS = 2**27, 100_000
# A search is given up where one set within the other would have given so many finds, and there is none.
EXPECTED_FINDS = 20
PROBES = 256
# Honest sets have a few near copies: CIFAR-10's test set has about 3%.
USUAL_COPIES = 0.05


@dataclass
class Overlap:
    """`source` names the `trained` data."""

    trained: Selection
    source: str

    def check(self, tested: Selection) -> Iterator[Finding]:
        """Refuse to evaluate on the training data, and warn of samples that are in both."""
        recorded, rows = recorded_originals(tested), tested.rows.tolist()
        if recorded or not tested.cells:
            others = {recorded[row] for row in rows} if recorded else set(value_digests(tested, rows))
            if (shared := len(self._own & others)) > SAME_SET * min(len(self._own), len(others)):
                raise self._refusal(f"{shared:,} of the test samples are in the training data")
            if _holds_most(self.trained, others, tested) or (
                len(self._own.intersection(recorded)) > SAME_SET * len(self._own)
                if recorded
                else _holds_most(tested, self._own, self.trained)
            ):
                raise self._refusal("The limits aside, the test samples are those of the training data")
            if shared:
                message = f"{shared:,} of the test samples are also in the training data, which flatters the figures."
                yield warning("train_test_overlap", message)
                return
        if tested.cells:
            yield from self._by_likeness(tested, checked=bool(recorded))

    @cached_property
    def _own(self) -> set[str]:
        return set(value_digests(self.trained, self.trained.rows.tolist()))

    def _by_likeness(self, tested: Selection, *, checked: bool) -> Iterator[Finding]:
        assert tested.cells is not None
        if (mild := mild_cell(tested)) is None or len(self.trained.shapes[0]) != 3:
            if not checked:
                message = (
                    f"{tested.cells.path} has no mild corruption to compare with the training images, so an overlap "
                    "could not be ruled out. Give its originals as --clean-data."
                )
                yield warning("overlap_unchecked", message)
            return
        share = _share_copied(mild, self.trained)
        if max(share, _share_copied(self.trained, mild)) > SAME_SET:
            raise self._refusal(f"The images of {tested.cells.path} are corrupted copies of the training data")
        if share > USUAL_COPIES:
            message = f"About {share:.0%} of the test images look like training images, which flatters the figures."
            yield warning("train_test_overlap", message)

    def _refusal(self, fault: str) -> InputError:
        return InputError(
            f"{fault}, {self.source}, so every figure would be too good. Give separate sets: --train or "
            "training.data, and --data."
        )


def _holds_most(data: Selection, wanted: Set[str], of: Selection) -> bool:
    """Say whether most of `wanted`, the digests `of` another set, are in the source that a limit drew `data` from."""
    if len(data.rows) == (size := len(data.pool)):
        return False
    found = set()
    for count, one in enumerate(value_digests(data, _rows_to_search(data, of))):
        if one in wanted:
            found.add(one)
        if len(found) > SAME_SET * len(wanted):
            return True
        if not found and (count - len(of.rows)) * len(wanted) > EXPECTED_FINDS * size:
            break
    return False


def _share_copied(data: Selection, source: Selection) -> float:
    probes = sketches(data, data.rows[:PROBES].tolist())
    return float(have_copies(probes, sketches(source, _rows_to_search(source, data))).float().mean())


def _rows_to_search(data: Selection, other: Selection) -> Iterator[int]:
    """Return rows of the whole source: first the files that are named like the other's samples, then at random."""
    names = {_file_name(other, row) for row in other.rows[:PROBES].tolist()}
    rows = stream(0, "overlap").permutation(data.pool).tolist()
    rows.sort(key=lambda row: _file_name(data, row) not in names)
    return itertools.islice(rows, min(max(SEARCHED_VALUES // math.prod(data.shapes[0]), PROBES), SEARCHED_ROWS))


def _file_name(data: Selection, row: int) -> str:
    return data.samples.sample_id(row).rpartition("/")[2].partition(".")[0]
