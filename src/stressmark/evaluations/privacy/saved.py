"""The privacy audit of saved scores or predictions, which needs no model and has no units."""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from stressmark.core.errors import InputError, listed
from stressmark.core.hashing import digest_file
from stressmark.core.results import Finding
from stressmark.evaluations.base import Evaluation, Figures, Unit
from stressmark.evaluations.privacy.choosing import Chosen, choose_attacks
from stressmark.evaluations.privacy.controls import label_baseline
from stressmark.evaluations.privacy.doubts import about_untrained
from stressmark.evaluations.privacy.reducing import Reducing, Scored, attempt, claim_of, failed
from stressmark.evaluations.privacy.score_files import read_saved_predictions, read_saved_scores
from stressmark.evaluations.privacy.settings import PrivacySettings
from stressmark.evaluations.privacy.signals import Signals
from stressmark.store.tables import Columns
from stressmark.store.units import UnitCache


class SavedAudit(Evaluation):
    def __init__(self, settings: PrivacySettings, seed: int) -> None:
        assert settings.saved is not None
        self.settings, self.seed, self.path = settings, seed, settings.saved
        self.saved = saved = read_saved_scores(self.path) if settings.scores else read_saved_predictions(self.path)
        apart = np.zeros_like(saved.member) if saved.population is None else saved.population
        self.rows = np.flatnonzero(~apart)
        # Where the population comes last already, nothing is copied.
        order = np.argsort(apart, kind="stable") if apart[: len(self.rows)].any() else slice(None)
        self._check(apart)
        self.signals, self.attacks = None, []
        if saved.logits is not None and saved.labels is not None:
            others = np.empty((0, *saved.logits.shape)) if saved.reference_logits is None else saved.reference_logits
            trained = np.zeros((0, len(apart)), bool) if saved.trained is None else saved.trained
            self.signals = Signals.of(
                len(self.rows), saved.labels[order], saved.logits[order], others[:, order], trained[:, order]
            )
            offers = {
                "scores": True,
                "references": len(others),
                "online": self.signals.online,
                "population": apart.any(),
            }
            self.attacks = choose_attacks(settings, {name for name, offered in offers.items() if offered})

    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        sizes = {
            "size": len(self.saved.member),
            "drawn": len(self.saved.member),
            "labelled": self.saved.labels is not None,
        }
        return {"hash": None, "source": None}, {"hash": digest_file(self.path), "source": str(self.path), **sizes}

    def units(self) -> list[Unit]:
        return []

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        saved, rows, signals = self.saved, self.rows, self.signals
        records: Columns = {
            "index": rows,
            **({} if saved.ids is None else {"id": saved.ids[rows]}),
            "member": saved.member[rows],
            "label": np.full(len(rows), -1) if saved.labels is None else saved.labels[rows],
            "evaluated": np.ones(len(rows), bool) if signals is None else ~np.isnan(signals.target[: len(rows)]),
        }
        records["error"] = np.where(records["evaluated"], np.array(None), "its outputs hold NaN")
        blind = None if saved.labels is None else label_baseline(records["label"], records["member"], self.seed)
        scored = [Scored(chosen, attempt(chosen.attack, signals, self.seed)) for chosen in self.attacks if signals]
        scored += [] if saved.scores is None else [Scored(None, saved.scores)]
        findings: list[Finding] = []
        if saved.logits is not None and saved.labels is not None:
            right = (saved.logits.argmax(1) == saved.labels)[rows][records["member"]]
            findings += about_untrained(right.mean(), saved.logits.shape[1])
        return Reducing(self.settings, self.seed, records, signals, blind, self._facts(), findings).entries(scored)

    def failure(self, finding: Finding) -> list[Figures]:
        attacks: Sequence[Chosen | None] = self.attacks
        return [failed(chosen, len(self.rows), finding, self._facts()) for chosen in attacks or [None]]

    def _facts(self) -> dict[str, Any]:
        return {
            "source": "scores" if self.settings.scores else "predictions",
            "training_size": 0,
            "duplicates": None if self.saved.ids is None else {"across_sets": 0},
            "references": None,
            "claim": claim_of(self.settings),
            "class_names": self.saved.class_names,
        }

    def _check(self, apart: np.ndarray) -> None:
        saved, wanted = self.saved, self.settings.reference_models
        member = saved.member[self.rows]
        if min(member.sum(), (~member).sum()) < 2:
            raise InputError(
                f"{self.path} has {member.sum():,} members and {(~member).sum():,} non-members. An audit needs at "
                "least two of each."
            )
        if (saved.member & apart).any():
            raise InputError(
                f"{self.path}: record {(saved.member & apart).argmax()} is a member, and in the population. That must "
                "hold none."
            )
        if saved.ids is not None and (both := set(saved.ids[saved.member]) & set(saved.ids[~saved.member]) - {""}):
            raise InputError(
                f"{self.path}: {len(both):,} ids are duplicates, listed as a member and as a non-member "
                f"({listed(sorted(both))}). Remove those rows, or the id column if each set counts on its own."
            )
        if wanted not in (None, count := 0 if saved.trained is None else len(saved.trained)):
            raise InputError(
                f"reference_models is {wanted}, but {self.path} has the outputs of {count}. Make the two agree."
            )
        if saved.trained is not None and (always := saved.trained.all(0) & ~apart).any():
            raise InputError(
                f"{self.path}: record {always.argmax()} was in the training of every reference model. Each needs one "
                "that did not see it."
            )
