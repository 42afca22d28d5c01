"""Checks a stored corruption result against its own table, and its stored images against the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from stressmark.core.results import Entry
from stressmark.evaluations.corruption.figures import Tally
from stressmark.evaluations.corruption.scoring import scores_of
from stressmark.evaluations.rechecking import unlike_answers, unlike_figures
from stressmark.evaluations.subject import Subject
from stressmark.store.examples import Example
from stressmark.store.tables import Columns
from stressmark.transforms.corruptions.corrupter import short_name


@dataclass
class Rescoring:
    entry: Entry
    samples: Columns
    altered: list[str] = field(default_factory=list)
    borderline: list[str] = field(default_factory=list)
    asked: int = 0

    @property
    def answers(self) -> int:
        cells = len(self.entry.settings["corruptions"]) * len(self.entry.settings["severities"])
        return self.entry.samples * (cells + bool(self.entry.details["clean"]["paired"]))

    def altered_figures(self) -> Iterator[str]:
        entry, names = self.entry, [short_name(name) for name in self.entry.settings["corruptions"]]
        facts = [entry.details[key] for key in ("clean", "baseline", "class_names")]
        facts.append("widened_intervals" in entry.details)
        tally = Tally(self.samples, names, entry.settings["severities"], entry.data["labelled"], *facts)
        yield from unlike_figures(entry, self.samples, tally.metrics(), tally.details())

    def take(self, subject: Subject, columns: Sequence[str], examples: Iterable[Example]) -> None:
        """Ask about one file's images, whose recorded answers are in `columns`. A random model's cannot be compared."""
        index = self.samples["index"]
        for example in () if subject.behaviour.random else examples:
            row, images = int(np.searchsorted(index, example.index)), list(example.changed) or [example.clean]
            if row == len(index) or index[row] != example.index or len(images) != len(columns):
                self.altered.append(f"the stored image at row {example.index} does not match the table")
            elif self.samples["evaluated"][row]:
                sized = self.entry.details["images"]["sized" if len(example.changed) else "clean_sized"]
                scores = scores_of(
                    replace(subject.original, sized=sized), torch.tensor(np.stack(images), device=subject.device)
                )
                recorded = torch.tensor([self.samples[column][row] for column in columns], device=subject.device)
                for column, differs, near in zip(columns, *unlike_answers(scores, recorded), strict=True):
                    if differs:
                        fault = "is on the boundary" if near else "is not the model's answer"
                        (self.borderline if near else self.altered).append(
                            f"sample {self.samples['id'][row]}: {column} {fault}"
                        )
                self.asked += len(images)
