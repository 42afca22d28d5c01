"""Checks that a run folder is what it claims to be. The run may be someone else's, so its code is never trusted."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.api.recorded import Recorded, has_own_task
from stressmark.api.runs import Run, entries_named
from stressmark.api.stored_data import altered_data
from stressmark.core.errors import InputError, describe
from stressmark.core.plurals import counted
from stressmark.core.results import Entry, Metric
from stressmark.evaluations.clean import Defended
from stressmark.evaluations.corruption.detection import figures_of as corrupted_detector_figures
from stressmark.evaluations.corruption.rescoring import Rescoring
from stressmark.evaluations.detecting import Looking
from stressmark.evaluations.evasion.detection.rejudging import Redetecting
from stressmark.evaluations.evasion.recertifying import Recertifying
from stressmark.evaluations.evasion.rejudging import Rejudging, altered_figures
from stressmark.evaluations.evasion.revisiting import Revisiting
from stressmark.evaluations.evasion.speech.hearing import Scoring
from stressmark.evaluations.evasion.speech.rejudging import Rehearing
from stressmark.evaluations.evasion.tracking.figures import figures_of as tracker_figures
from stressmark.evaluations.extraction import extraction_figures
from stressmark.evaluations.inversion import inversion_figures
from stressmark.evaluations.poisoning.detection.figures import figures_of as baddet_figures
from stressmark.evaluations.poisoning.figures import figures_of
from stressmark.evaluations.privacy.figures import Tally as PrivacyTally
from stressmark.evaluations.rechecking import unlike_figures
from stressmark.evaluations.scoring.evaluation import scores_of
from stressmark.evaluations.subject import Subject
from stressmark.reporting.naming import told_apart
from stressmark.reporting.wording import title, topic
from stressmark.store.examples import Values
from stressmark.store.folder import DamageError, RunFolder, seal_of
from stressmark.store.tables import Columns, as_columns

SAMPLES_AT_ONCE = 64
# These store no input that the model could be asked about again.
FROM_DETAILS: dict[str, Callable[[Columns, Any], tuple[Mapping[str, Metric], Mapping[str, Any]]]] = {
    "score": scores_of,
    "poisoning": figures_of,
    "baddet": baddet_figures,
    "detector_corruption": corrupted_detector_figures,
    "tracker": tracker_figures,
}
FROM_TABLES = ("privacy", "extraction", "inversion", *FROM_DETAILS)
# What checks each entry, and what asks the model for it.
ONE_AT_A_TIME: dict[str, tuple[type[Revisiting[Any]], Callable[[Subject, Defended, int], Any]]] = {
    "detector": (Redetecting, Looking),
    "speech": (Rehearing, Scoring),
}


@dataclass
class Verification:
    """`altered` and `borderline` have a sentence for each case, and `coverage` says what was and was not checked."""

    altered: list[str] = field(default_factory=list)
    borderline: list[str] = field(default_factory=list)
    coverage: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 1 if self.altered else 0


def verify(
    run: str | os.PathLike[str],
    *,
    model: Any = None,
    weights: str | os.PathLike[str] | None = None,
    task: Any = None,
    defense: Any = None,
    data: Any = None,
    evaluation: str | int | None = None,
    confirm: Callable[[list[str]], bool] | None = None,
    device: str = "auto",
    trust_pickle: bool = False,
) -> Verification:
    """Check a run's checksums, make its figures again, and have the model judge each stored example anew.

    Code runs only if you name it as `model`, `task` or `defense`, or if `confirm` accepts what the run names.
    With `data`, the stored clean inputs and labels are compared with it too. Where the run had `labels` or a `reader`
    of its own, give a block with those and the `source`.
    """
    try:
        opened = Run(run)
    except DamageError as error:
        return Verification([error.fault])
    folder, found, chosen = RunFolder(opened.folder), Verification(), entries_named(opened, evaluation)
    if unknown := {entry.kind for entry in chosen} - {"evasion", "corruption", *FROM_TABLES}:
        raise InputError(
            f'This version cannot verify an evaluation of the kind "{min(unknown)}". Choose another with --evaluation.'
        )
    entries = [entry for entry in chosen if entry.status != "failed"]
    if opened.results.seal != seal_of(opened.results):
        found.altered.append("results.json does not match its checksum")
    try:
        shown = dict(zip(map(id, opened.evaluations), told_apart(opened.results).evaluations, strict=True))
        entries = [shown[id(entry)] for entry in entries]
        recorded = Recorded(opened.results, model, weights, task, defense, device, trust_pickle)
        # A run does not store the truth of a user's task, so the model cannot be judged without the data.
        tabled = [entry for entry in entries if topic(entry) in FROM_TABLES or (has_own_task(entry) and data is None)]
        others = [entry for entry in entries if entry not in tabled]
        recorded.permit(others, confirm)
        for entry in tabled:
            _verify_table(folder, entry, found)
        # Entries that share their examples also share their model and defence.
        for _, arm in itertools.groupby(
            others, lambda entry: (entry.group, entry.examples, str(entry.details.get("defense")))
        ):
            try:
                _verify_arm(folder, list(arm), recorded, data, found)
            except DamageError as error:
                found.altered.append(error.fault)
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        found.altered.append(f"the run lacks something that it must hold ({describe(error)})")
    if left := len(opened.evaluations) - len(entries):
        found.coverage.append(f"Entries left out, since they failed or were not chosen: {left}.")
    if any(
        entry.status == "failed" and any(one.value is not None for one in entry.metrics.values()) for entry in chosen
    ):
        found.altered.append("an entry that failed has figures")
    if any("args" in str(entry.details.get("defense")) for entry in entries):
        found.coverage.append("A defence that is not built in has no hash: it is checked by its answers alone.")
    if data is None and any(map(has_own_task, entries)):
        found.coverage.append("The truth of a task of your own is not stored, so the model is asked only with --data.")
    if data is None and any(entry.kind not in FROM_TABLES for entry in entries):
        found.coverage.append(
            "The stored clean inputs and labels were not compared with the data set: name it with --data."
        )
    if any(entry.kind == "evasion" for entry in entries):
        found.coverage.append("No attack ran, so a survivor is not shown to be robust.")
    if opened.results.training:
        found.coverage.append("The training was not repeated.")
    found.coverage.append("report.html is not checked: write it again with `stressmark report`.")
    found.altered = list(dict.fromkeys(found.altered))
    return found


def _verify_arm(
    folder: RunFolder, entries: Sequence[Entry], recorded: Recorded, data: Any, found: Verification
) -> None:
    first, loaded = entries[0], recorded.model(entries[0])
    if not (same_model := loaded.hash == first.model["hash"]):
        found.altered.append(
            f"{first.name}: the model's hash is {loaded.hash[:12]}, but the run was made with "
            f"{str(first.model['hash'])[:12]}"
        )
    for entry in entries:
        found.altered += _altered_files(folder, entry)
    tables = [as_columns(folder.read_table(entry)) for entry in entries]
    truth: Mapping[int, NDArray[Any]] = {}
    if data is not None:
        selection = recorded.data(first, data)
        found.altered += (f"{first.name}: {fault}" for fault in altered_data(folder, first, tables[0], selection))
        truth = selection.truth if selection.hash == first.data["hash"] else {}
    asked = recorded if same_model and (truth or not has_own_task(first)) else None
    if first.kind == "corruption":
        _verify_corruption(folder, first, tables[0], asked, found)
    elif topic(first) in ONE_AT_A_TIME:
        _verify_one_at_a_time(folder, entries, tables, asked, found)
    else:
        _verify_evasion(folder, entries, tables, asked, truth, found)


def _verify_table(folder: RunFolder, entry: Entry, found: Verification) -> None:
    found.altered += _altered_files(folder, entry)
    try:
        samples = as_columns(folder.read_table(entry))
    except DamageError as error:
        found.altered.append(error.fault)
        return
    is_attack = has_own_task(entry)
    faults = altered_figures(entry, samples) if is_attack else unlike_figures(entry, samples, *_figures(entry, samples))
    found.altered += (f"{title(entry)}: {fault}" for fault in faults)
    found.coverage.append(f"{title(entry)}: figures made again from the table, and no model was asked.")


def _figures(entry: Entry, samples: Columns) -> tuple[Mapping[str, Metric], Mapping[str, Any]]:
    if entry.kind == "privacy":
        tally = PrivacyTally(samples, entry.details["delta"], entry.details["class_names"])
        cut_offs = [one | tally.counts_above(one["above"]) for one in entry.details["cut_offs"]]
        return tally.metrics(), tally.details() | {"cut_offs": cut_offs}
    if entry.kind in ("extraction", "inversion"):
        return (extraction_figures if entry.kind == "extraction" else inversion_figures)(samples)
    return FROM_DETAILS[topic(entry)](samples, entry.details)


def _verify_corruption(
    folder: RunFolder, entry: Entry, samples: Columns, recorded: Recorded | None, found: Verification
) -> None:
    judge, images = Rescoring(entry, samples), entry.details["images"]
    some = [np.nan_to_num(one.clean, nan=images["low"]) for one in itertools.islice(folder.read_examples(entry), 3)]
    if some and recorded:
        subject = recorded.subject(entry, some, images["low"], images["high"])
        with subject.in_use():
            for name, columns in zip(entry.examples, entry.details["stored"], strict=True):
                judge.take(subject, columns, folder.read_example_file(name))
    found.altered += (f"{title(entry)}: {fault}" for fault in (*judge.altered_figures(), *judge.altered))
    found.borderline += (f"{title(entry)}: {case}" for case in judge.borderline)
    found.coverage.append(
        f"{title(entry)}: figures made again, and the model asked about {counted(judge.asked, 'stored image')} of "
        f"{judge.answers:,}."
    )


def _verify_evasion(
    folder: RunFolder,
    entries: Sequence[Entry],
    tables: list[Columns],
    recorded: Recorded | None,
    truth: Mapping[int, NDArray[Any]],
    found: Verification,
) -> None:
    first, judges, made_again = entries[0], [], 0
    if (some := _evaluated_inputs(folder, first, tables, 3)) and recorded:
        subject, engine = recorded.engine(first, [*some.values()], tuple(truth[row] for row in some if truth))
        judges = [Rejudging(entry, samples, engine, truth) for entry, samples in zip(entries, tables, strict=True)]
        with subject.in_use():
            examples = folder.read_examples(first)
            while batch := list(itertools.islice(examples, 1 if "frame_rate" in first.data else SAMPLES_AT_ONCE)):
                for judge in judges:
                    judge.take(batch, subject.device)
            if "certified_radius" in tables[0]:
                certificates = Recertifying(first, tables, engine, recorded.results.provenance["seed"])
                certificates.take(partial(folder.read_examples, first), subject.device)
                found.altered += (f"{title(first)}: {fault}" for fault in certificates.altered)
                made_again = certificates.checked
    if "certified_radius" in tables[0]:
        count = counted((tables[0]["certified_radius"] >= 0).sum(), "certificate")
        found.coverage.append(f"{title(first)}: the votes were counted again for {made_again:,} of {count}.")
    for entry, samples, judge in itertools.zip_longest(entries, tables, judges):
        faults = [*altered_figures(entry, samples), *(judge.altered if judge else ())]
        found.altered += (f"{title(entry)}: {fault}" for fault in faults)
        found.borderline += (f"{title(entry)}: {case}" for case in (judge.borderline if judge else ()))
        examples_seen, samples_seen = (judge.counts[name] if judge else 0 for name in ("examples", "samples"))
        found.coverage.append(
            f"{title(entry)}: figures made again, and the model asked about {examples_seen:,} of "
            f"{counted((samples['example'] >= 0).sum(), 'example')} and {samples_seen:,} of "
            f"{counted(entry.samples, 'clean input')}."
        )


def _verify_one_at_a_time(
    folder: RunFolder, entries: Sequence[Entry], tables: list[Columns], recorded: Recorded | None, found: Verification
) -> None:
    first, (revisiting, asking) = entries[0], ONE_AT_A_TIME[topic(entries[0])]
    judges = [revisiting(*pair) for pair in zip(entries, tables, strict=True)]
    if recorded and (some := _evaluated_inputs(folder, first, tables, 1)):
        subject, defended = recorded.defended(first, [*some.values()])
        with subject.in_use():
            asker = asking(subject, defended, recorded.results.provenance["seed"])
            for example in folder.read_examples(first):
                for judge in judges:
                    judge.take(example, asker, subject.device)
    for judge in judges:
        found.altered += (f"{title(judge.entry)}: {fault}" for fault in (*judge.altered_figures(), *judge.altered))
        found.coverage.append(
            f"{title(judge.entry)}: figures made again, and the model asked about {judge.asked:,} of "
            f"{counted(judge.entry.samples, judge.noun)}. {judge.unchecked()}".rstrip()
        )


def _evaluated_inputs(folder: RunFolder, entry: Entry, tables: list[Columns], most: int) -> dict[int, Values]:
    """Return, by row, stored inputs to try the model on. It may fail on one that was not evaluated."""
    evaluated = {index for samples in tables for index in samples["index"][samples["evaluated"]].tolist()}
    usable = ((one.index, one.clean.copy()) for one in folder.read_examples(entry) if one.index in evaluated)
    return dict(itertools.islice(usable, most))


def _altered_files(folder: RunFolder, entry: Entry) -> Iterator[str]:
    for name in filter(None, (entry.table, *entry.examples, *entry.patches)):
        try:
            if folder.digest_of(name) != entry.files.get(name):
                yield f"{name} does not match its checksum"
        except InputError:
            yield f"{name} is missing"
