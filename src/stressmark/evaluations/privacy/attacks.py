"""Membership attacks that are a formula. Each gives every audited record a score: higher means member."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy import special

from stressmark.core.errors import InputError
from stressmark.core.registry import AUDITS
from stressmark.core.settings import Number, Positive, Settings
from stressmark.evaluations.privacy.signals import Floats, Signals

# With fewer reference models, one variance for all records is the better estimate.
MODELS_FOR_OWN_VARIANCE = 64
LEAST_VARIANCE = 1e-12
# Far less than one record's share of any population.
TIE_BREAK = 1e-10


class Audit(Settings, frozen=True):
    """`needs` is of scores, references, online (models that saw the audited records), population, known and model."""

    version: ClassVar[int] = 1
    needs: ClassVar[frozenset[str]] = frozenset({"scores", "references"})
    # True if it is quick enough to run again for the null test.
    cheap: ClassVar[bool] = True

    kind: str

    @abstractmethod
    def score(self, signals: Signals, seed: int) -> Floats: ...

    def cut_offs(self) -> dict[str, float]:
        """Return the scores above which the published attack calls a record a member, by what that means."""
        return {}

    def code(self) -> tuple[str, bool]:
        """Return a digest of the user's code that it runs, and whether that covers all of it."""
        return "", True


@AUDITS.register("loss")
class Loss(Audit, frozen=True):
    """A low loss means member (Yeom et al., 2018, arXiv:1709.01604)."""

    needs: ClassVar[frozenset[str]] = frozenset({"scores"})

    def score(self, signals: Signals, seed: int) -> Floats:
        # The log-odds rank records as the loss does, and tell apart those whose loss rounds to 0.
        return signals.target[: signals.audited]


@AUDITS.register("gap")
class Gap(Audit, frozen=True):
    """A right answer means member: what the gap between training and test accuracy gives away."""

    needs: ClassVar[frozenset[str]] = frozenset()

    def score(self, signals: Signals, seed: int) -> Floats:
        assert signals.target_logits is not None
        right: Floats = (signals.target_logits.argmax(1) == signals.labels).astype(np.float64)
        return right[: signals.audited]

    def cut_offs(self) -> dict[str, float]:
        return {"the answer is right": 0.5}


@AUDITS.register("calibrated-loss")
class CalibratedLoss(Audit, frozen=True):
    """The loss beside that of models that did not see the record (Watson et al., 2022, arXiv:2111.08440)."""

    def score(self, signals: Signals, seed: int) -> Floats:
        usual = signals.mean(map(special.log_expit, signals.references), inside=False)
        lead: Floats = special.log_expit(signals.target) - usual
        return lead[: signals.audited]


@AUDITS.register("lira-offline")
class OfflineLira(Audit, frozen=True):
    """How far the confidence lies above that of models that did not see the record (Carlini et al., 2022)."""

    def score(self, signals: Signals, seed: int) -> Floats:
        mean, variance = self._normal(signals, inside=False)
        return (signals.target[: signals.audited] - mean) / np.sqrt(variance)

    def _normal(self, signals: Signals, *, inside: bool) -> tuple[Floats, Floats]:
        audited, mean = slice(signals.audited), signals.mean(signals.references, inside=inside)
        chosen = (signals.trained == inside)[:, audited]
        squares, freedom = np.square(signals.references - mean)[:, audited].sum(0, where=chosen), chosen.sum(0) - 1
        if len(chosen) >= MODELS_FOR_OWN_VARIANCE and freedom.min() > 0:
            return mean[audited], np.maximum(squares / freedom, LEAST_VARIANCE)
        # One model on each side shows no spread at all, and then any common variance ranks alike.
        shared = squares.sum() / freedom.sum() if freedom.sum() else 1.0
        return mean[audited], np.full(signals.audited, max(shared, LEAST_VARIANCE))


@AUDITS.register("lira")
class Lira(OfflineLira, frozen=True):
    """The likelihood ratio of the confidence, with the record and without (Carlini et al., 2022, arXiv:2112.03570)."""

    needs: ClassVar[frozenset[str]] = frozenset({"scores", "references", "online"})

    def score(self, signals: Signals, seed: int) -> Floats:
        def log_density(mean: Floats, variance: Floats) -> Floats:
            density: Floats = -0.5 * (np.square(signals.target[: signals.audited] - mean) / variance + np.log(variance))
            return density

        return log_density(*self._normal(signals, inside=True)) - log_density(*self._normal(signals, inside=False))


@AUDITS.register("rmia")
class Rmia(Audit, frozen=True):
    """The share of the population that its likelihood ratio beats (Zarifzadeh et al., 2024, arXiv:2312.03262).

    Records that beat the same share are ranked by their ratio, in the tenth decimal. The most exposed members beat all
    of the population, and a few non-members that do so too would otherwise hide them at any low false-positive rate.
    """

    version: ClassVar[int] = 2
    needs: ClassVar[frozenset[str]] = frozenset({"scores", "references", "population"})

    gamma: Positive = Field(1.0, description="The factor by which it must beat a record.")
    a: Annotated[Number, Field(ge=0, le=1)] | None = Field(
        None, description="The offline form's slope. By default it is fitted to the reference models."
    )
    offline: bool = Field(False, description="Use only the models that did not see a record.")
    temperature: Positive = Field(1.0, description="What every model's logits are divided by. The paper takes 2.")

    def score(self, signals: Signals, seed: int) -> Floats:
        signals = signals if self.temperature == 1 else signals.tempered(self.temperature)
        ratios = -np.log(np.maximum(self._expected(signals), np.finfo(np.float64).tiny))
        ratios += special.log_expit(signals.target)
        if not len(population := np.sort(ratios[signals.audited :][~np.isnan(ratios[signals.audited :])])):
            raise InputError("rmia has no population record that the model could score")
        own = ratios[: signals.audited]
        beaten = np.searchsorted(population, own - np.log(self.gamma), "right") / len(population)
        scores: Floats = (1 - TIE_BREAK) * beaten + TIE_BREAK * (0.5 + np.arctan(own) / np.pi)
        return scores

    def _expected(self, signals: Signals) -> Floats:
        """Return the true class's probability under a model that is as likely to have seen the record as not."""
        outside, inside = (signals.mean(map(special.expit, signals.references), inside=side) for side in (False, True))
        guessed = 1 - self._slope(outside, inside) * (1 - outside)
        np.copyto(inside, guessed, where=self.offline | np.isnan(inside))
        return (outside + inside) / 2

    def _slope(self, outside: Floats, inside: Floats) -> float:
        """Fit 1 - inside = a (1 - outside). Only reference models enter, so nothing is tuned on the target."""
        both = ~np.isnan(outside + inside)
        missing, left = 1 - outside[both], 1 - inside[both]
        return float(np.clip(missing @ left / max(float(missing @ missing), 1e-12), 0, 1)) if self.a is None else self.a
