"""Runs a user's own scenario as an evaluation, which gives it a run folder, a report and requirements."""

import traceback
from collections.abc import Set
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from stressmark.compat.armory.flags import Flags
from stressmark.compat.armory.results.writing import remove_earlier
from stressmark.compat.armory.scenarios.attacking import Attack
from stressmark.compat.armory.scenarios.loading import built
from stressmark.compat.armory.scenarios.poison import Poison
from stressmark.compat.armory.scenarios.reading import Origin
from stressmark.core.errors import StressmarkError, describe
from stressmark.core.hashing import digest
from stressmark.core.plain import strict
from stressmark.core.probes import get_hub
from stressmark.core.registry import EVALUATIONS
from stressmark.core.results import Cost, Finding
from stressmark.core.seeds import seeded_globals
from stressmark.core.settings import PlanPath
from stressmark.evaluations.base import Evaluation, EvaluationSettings, Figures, Unit
from stressmark.store.units import UnitCache
from stressmark.tasks.tracking.figures import METRICS, SINGLE_METRICS

RATES = (
    *("clean_accuracy", "robust_accuracy", "attack_success_rate", "target_hit_rate", "poison_recall"),
    *(f"{version}_{name}" for version in ("clean", "adversarial") for name in ("map", "map_50")),
    *(f"{version}_{name}" for version in ("clean", "adversarial") for name in (*METRICS, *SINGLE_METRICS)),
    *("triggered_map", "triggered_map_50"),
)
# A report leads with the first figure, which must be the attack's wherever there is one.
HEADLINES = (
    *("robust_accuracy", "attack_success_rate", "wer_vs_reference"),
    *("adversarial_map_50", "adversarial_hota", "adversarial_mean_iou"),
)


class ScenarioSettings(EvaluationSettings, frozen=True):
    """One of Armory's configs that names a scenario class of your own."""

    kind: str = "scenario"
    config: dict[str, Any] = Field(description="The whole config.")
    flags: Flags = Field(Flags(), description="Armory's flags, such as data_dir and num_eval_batches.")
    folder: PlanPath | None = Field(None, description="Where the config's modules and files are also looked for.")

    @property
    def needs_model(self) -> bool:
        return False

    def gated_metrics(self) -> dict[str, bool]:
        return dict.fromkeys(RATES, True) | dict.fromkeys(("clean_wer", "wer_vs_reference"), False)


@EVALUATIONS.register("scenario")
class OwnScenario(Evaluation):
    """What does your subclass of Armory's Scenario or Poison find?"""

    settings_class = ScenarioSettings

    def __init__(self, settings: ScenarioSettings) -> None:
        self.settings, self.scenario = settings, built(settings.config, Origin(settings.flags, settings.folder))

    @classmethod
    def from_saved(cls, settings: Any, seed: int) -> "OwnScenario":
        (evaluation := cls(settings)).scenario.seed = seed
        return evaluation

    def identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A scenario may change its model at any step, so that has no hash."""
        judge, config = self.scenario._judge, self.settings.config
        model, data = ("{module}.{name}".format(**config[key]) for key in ("model", "dataset"))
        counts = dict.fromkeys(("size", "drawn"), len(judge.rows))
        facts = {"hash": digest(list(judge.digests.values())), "source": data, "labelled": True}
        return {"hash": None, "source": model, "weights": None}, facts | counts

    def units(self) -> list[Unit]:
        return []

    def reduce(self, cache: UnitCache, skipped: Set[str]) -> list[Figures]:
        scenario, hub = self.scenario, get_hub()
        scenario._origin = replace(scenario._origin, trust_pickle=self.trust_pickle)
        scenario.scenario_output_dir = hub.get_output_dir()
        remove_earlier(hub.output_dir)
        try:
            with seeded_globals(0, "scenario"), hub.listening_freely():
                scenario.evaluate()
        except StressmarkError:
            raise
        except (Exception, SystemExit) as error:
            raise StressmarkError(f"{_users_line(error)}The scenario failed with {describe(error)}") from error
        if scenario.figures is None or scenario.results is None:
            raise StressmarkError("The scenario left no batch to judge. Let it call our next and finalize_results")
        self.spent = Cost(forward=scenario._passes) + (
            scenario.attack.cost if isinstance(scenario.attack, Attack) else Cost()
        )
        results = {name: strict(one) for name, one in scenario.results.items() if name != "compute"}
        meters = {name: one if isinstance(one, list) else [one] for name, one in results.items()}
        metrics = scenario.figures.metrics
        first = next(({name: metrics[name]} for name in HEADLINES if name in metrics), {})
        answers = {"answers": "poisoning" if isinstance(scenario, Poison) else "evasion"} if first else {}
        details = scenario.figures.details | answers
        return [replace(scenario.figures, metrics=first | metrics, meters=meters, details=details)]

    def failure(self, finding: Finding) -> list[Figures]:
        message = finding.message.replace("Finished work is kept: mend", "Mend")
        return [Figures({}, "failed", 0, 0, {}, [finding.model_copy(update={"message": message})])]


def _users_line(error: BaseException) -> str:
    """Return the innermost place in the traceback that is neither ours nor a library's."""
    ours = str(Path(__file__).parents[3])
    frames = traceback.extract_tb(error.__traceback__)
    own = [one for one in frames if not one.filename.startswith((ours, "<")) and "/lib/python" not in one.filename]
    return f"{own[-1].filename}:{own[-1].lineno}: " if own else ""
