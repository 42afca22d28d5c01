"""Reasons to distrust an evasion figure. A finding of level "error" makes the evaluation inconclusive."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stressmark.core.plurals import agreeing, counted
from stressmark.core.results import Finding, Level, note, warning
from stressmark.evaluations.evasion.arms import Arm
from stressmark.evaluations.findings import DOUBTFUL_SHARE, about_accuracy, about_failures, doubt
from stressmark.store.tables import Columns

# Survivors that no attack could really work on may make up this share of the samples before the figure is void.
UNTESTED_SHARE = 0.01
# Gradients mislead if they are outdone on two of the checked survivors, and on this share of them.
MISLED_SHARE = 0.125
USUAL_MARGINS = (1e-3, 100.0)
# A search is unfinished if the second half of its queries still broke the first of these shares of the samples.
LATE_SHARE, FAR_FROM_DONE = 0.02, 0.05
MENDED = {
    "straight_through": "gradients passed straight through rounding and NaN",
    "bypassed": "gradients that bypass what comes before the network",
    "defense_bypassed": "gradients that take the defence as the identity",
    "smoothed": "gradients smoothed over nearby inputs",
    "square": "Square on every survivor",
    "label_attack": "a search on labels alone",
}


@dataclass(frozen=True)
class Doubts:
    """`signals` are the self-checks' counts. `chosen` says that the user set the knowledge, and it is no fallback."""

    samples: Columns
    signals: Counter[str]
    arm: Arm
    chosen: bool

    def about_samples(self, classes: int, labelled: bool) -> Iterator[Finding]:
        samples = self.samples
        yield from about_failures(samples["evaluated"], samples["error"])
        if labelled and samples["evaluated"].any():
            yield from about_accuracy(samples["correct"].mean(), classes)
        margins = np.abs(samples["clean_margin"][np.isfinite(samples["clean_margin"])])
        if len(margins) and not USUAL_MARGINS[0] < (typical := np.median(margins)) < USUAL_MARGINS[1]:
            message = (
                f"The scores have an extreme scale: the typical margin is {typical:.3g}. The built-in attacks use "
                "losses that work at any scale, but plain cross-entropy, as in other tools, may have no gradient."
            )
            yield note("extreme_scale", message)

    def about_attacks(self, *, unbounded: bool) -> Iterator[Finding]:
        """`unbounded` says that the budget lets every input become any other."""
        yield from self._gradients()
        yield from self._fitting()
        yield from self._rivals()
        yield from self._escalation()
        yield from self._searches(unbounded)
        yield from self._surrogate()

    @property
    def _survivors(self) -> NDArray[np.bool_]:
        samples = self.samples
        survivors: NDArray[np.bool_] = samples["evaluated"] & ~samples["success"] & (samples["goal_share"] <= 0.5)
        return survivors

    def _level(self, affected: NDArray[Any]) -> Level:
        untested = affected & self._survivors & ~self.samples["tested"]
        return "error" if untested.mean() > UNTESTED_SHARE else "warning"

    def _gradients(self) -> Iterator[Finding]:
        causes = {
            "nan_gradient": ("held NaN or infinity", "a square root, logarithm or division at zero"),
            "zero_gradient": (
                "was zero wherever it was taken",
                "rounding, a custom backward pass or a saturated output",
            ),
        }
        for column, (fault, cause) in causes.items():
            if (affected := self.samples[column]).any():
                level = self._level(affected)
                advice = (
                    "That is no sign of robustness. Use auto, which goes on without it."
                    if level == "error" and not self.arm.thorough
                    else ""
                )
                message = (
                    f"The gradient {fault} for {counted(affected.sum(), 'sample')}. Look for {cause} in the model. "
                    f"{advice}"
                )
                yield Finding(level=level, code=f"{column}s", message=message.strip())
        if (invalid := self.samples["invalid_proposals"] > 0).any():
            message = (
                f"{counted(self.samples['invalid_proposals'].sum(), 'proposal was', 'proposals were')} beyond the "
                "budget, out of range or not finite, and did not count. Make the attack clip to eps and to the "
                "input's range."
            )
            yield Finding(level=self._level(invalid), code="invalid_examples", message=message)

    def _fitting(self) -> Iterator[Finding]:
        if blind := self.signals["fitted_blindly"]:
            message = (
                f"The gradient was zero or not finite for {blind} of the {counted(self.signals['fitted'], 'sample')} "
                "that the one change was fitted on. That is no sign of robustness. Use auto, which goes on without "
                "it, or attack a --surrogate."
            )
            yield doubt("zero_gradients", message, 0 if self.arm.thorough else blind / self.signals["fitted"])
        wrong, tried = self.signals["wrong_slopes"], self.signals["slopes"]
        if wrong > DOUBTFUL_SHARE * tried:
            message = (
                f"On {wrong} of {counted(tried, 'sample')}, a step against the gradient did more harm than one along "
                "it, so the one change was fitted on gradients that mislead. Use auto, or attack a --surrogate."
            )
            yield doubt("wrong_slope", message, 0 if self.arm.thorough else wrong / tried)

    def _rivals(self) -> Iterator[Finding]:
        signals = self.signals
        for code, rival in (("black_box_better", "A search without gradients"), ("noise_better", "Random noise")):
            if signals[code]:
                message = f"{rival} got further than the model's own gradients on some samples, so those mislead."
                yield warning(code, message)
        if signals["labels_better"]:
            message = "A search on labels alone broke samples that the scores had not led to, so auto went on with it."
            yield warning("labels_better", message)
        if signals["scores_altered"]:
            message = (
                "The scores are not the network's own logits, so those were attacked too. The model judged every "
                "example."
            )
            yield note("scores_altered", message)
        if transferred := (self.samples["success"] & (self.samples["attack"] == "transferred")).sum():
            message = (
                f"Examples from the undefended model broke {counted(transferred, 'sample')} that the adaptive attack "
                "had left, so the gradients through the defence mislead. Each is counted."
            )
            yield warning("transfer_better", message)
        if signals["missed"] or signals["misled"]:
            yield self._outdone()
        if signals["unchecked"] and self._survivors.any() and not self.samples["success"].any():
            message = (
                "The attack broke nothing, and with this knowledge no short attack can check it. Run auto beside it."
            )
            yield Finding(level="error", code="unchecked_attack", message=message)
        if signals["no_better_than_chance"]:
            advice = "Raise --draws, or attack a --surrogate." if self.arm.thorough else "Use auto."
            message = (
                f"The model is random, and no gradient led to changes that harm it more than chance ones. {advice}"
            )
            yield Finding(level="error", code="no_better_than_chance", message=message)
        if signals["unbounded_gradients_failed"]:
            message = "With no limit on the change, following the gradients still changed no answer, so they mislead."
            level, advice = ("warning", "") if self.arm.thorough else ("error", " Use auto.")
            yield Finding(level=level, code="unbounded_gradients_failed", message=message + advice)

    def _outdone(self) -> Finding:
        checked, missed, misled = (self.signals[name] for name in ("checked", "missed", "misled"))
        mislead = misled >= max(min(2, checked), MISLED_SHARE * checked)
        idle = missed and not self.samples["success"].any() and not all(attack.built_in for attack in self.arm.attacks)
        without = (
            f" On {misled}, an attack without the model's own gradients got much further than one with them."
            if misled
            else ""
        )
        message = (
            f"Short attacks broke {missed} of {counted(checked, 'survivor')} that {agreeing(checked, 'was', 'were')} "
            f"checked.{without} The figure leaves those out, so it is likely too high. Use auto."
        )
        return Finding(level="error" if mislead or idle else "warning", code="attack_outdone", message=message)

    def _escalation(self) -> Iterator[Finding]:
        if self.signals["escalated"]:
            tried = "; ".join(words for name, words in MENDED.items() if self.signals[name]) or "nothing else"
            message = (
                "The gradients were missing or misled, so auto escalated on "
                f"{counted(self.signals['escalated'], 'sample')} to: {tried}."
            )
            yield note("escalated", message)

    def _searches(self, unbounded: bool) -> Iterator[Finding]:
        samples, survivors, access = self.samples, self._survivors, self.arm.access
        confined = all(attack.confined for attack in self.arm.attacks)
        if self.signals["unbounded_attack_failed"] or (unbounded and survivors.any() and not confined):
            message = (
                "Samples stood even with no limit on the change. No useful model does that, so the attack failed, or "
                "the model's answer does not depend on its input. Check the model, and use auto or more steps."
            )
            few = not self.signals["unbounded_attack_failed"] and survivors.mean() <= UNTESTED_SHARE
            yield Finding(level="warning" if few else "error", code="unbounded_attack_failed", message=message)
        elif self.arm.minimal and not confined and (missing := survivors & np.isinf(samples["smallest"])).any():
            message = (
                f"No example was found at any distance for {counted(missing.sum(), 'sample')}, which the curve counts "
                "as standing. Take more steps."
            )
            most = 2 * missing.sum() > (survivors | samples["success"]).sum() and not self.arm.thorough
            yield Finding(level="error" if most else "warning", code="no_example", message=message)
        if self.signals["unguided"] and self._level(survivors) == "error":
            advice = "Use auto, or a --surrogate."
            if self.arm.thorough:
                advice = "Give gradients, or attack a --surrogate. Only linf and l2 have a search on labels."
            message = f"The scores gave the search nothing to follow, and no search on labels made up for it. {advice}"
            yield Finding(level="error", code="nothing_to_follow", message=message)
        only_asks = all(attack.needs and "gradients" not in attack.needs for attack in self.arm.attacks)
        only_asks = only_asks or access.knowledge in ("scores", "labels")
        if self.arm.model.draws > 1 and only_asks and survivors.mean() > UNTESTED_SHARE:
            message = (
                "The model is random, and a little noise is enough to stall a search by queries, so its survivors say "
                "little. Attack a --surrogate, or give the model's gradients."
            )
            yield Finding(level="error", code="noisy_queries", message=message)
        late = samples["success"] & (2 * samples["queries"] > (access.queries or np.inf))
        if late.mean() > LATE_SHARE and survivors.any() and not self.arm.minimal:
            message = (
                f"The second half of the {counted(access.queries or 0, 'query', 'queries')} still broke "
                f"{counted(late.sum(), 'sample')}, so more would lower the figure. Raise "
                f"--queries{'' if self.chosen else ', or state this attacker with --knowledge ' + access.knowledge}."
            )
            far = not self.chosen and late.mean() > FAR_FROM_DONE and late.sum() > 2
            yield Finding(level="error" if far else "warning", code="unfinished", message=message)
        elif self.arm.minimal and (closing := self.signals["still_closing"]) > LATE_SHARE * len(survivors):
            message = (
                f"The second half of the queries still shrank the smallest example of {counted(closing, 'sample')} by "
                "a tenth or more, so more would lower the figure. Raise --queries."
            )
            yield warning("unfinished", message)
        elif self.signals["unfinished"]:
            message = (
                "The attack was still gaining ground when it stopped, so the figure may be too high. Raise --steps."
            )
            yield warning("unfinished", message)

    def _surrogate(self) -> Iterator[Finding]:
        tried, right, fooled = (self.signals[name] for name in ("transferred", "surrogate_right", "surrogate_fooled"))
        if self.arm.surrogate is None or not tried:
            return
        message = (
            f"The surrogate was right on {right} of {counted(tried, 'clean sample')}, and the attack fooled it on "
            f"{fooled}. The figure holds for this surrogate only: another, or an attacker who can query the model, "
            "may do better."
        )
        if 2 * right < tried:
            message += " Check its weights, mean and std."
        yield Finding(
            level="warning" if 2 * right < tried else "note",
            code="weak_surrogate" if 2 * right < tried else "transfer",
            message=message,
        )
