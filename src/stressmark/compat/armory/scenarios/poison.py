"""The base of users' own poisoning scenarios."""

import random
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from stressmark.attacks.poisons.baddet import BadDet
from stressmark.compat.armory.scenarios import effects
from stressmark.compat.armory.scenarios.attacking import Attack, stated_threat
from stressmark.compat.armory.scenarios.base import Scenario
from stressmark.compat.armory.scenarios.batches import as_classes, as_records, whole_set
from stressmark.compat.armory.scenarios.judging import share
from stressmark.compat.armory.scenarios.poisoners import BoxPoisoner, Crafter, DatasetPoisoner, Stamper
from stressmark.compat.armory.scenarios.recording import MetricsLogger
from stressmark.core import metric_names
from stressmark.core.errors import InputError, StressmarkError
from stressmark.core.intervals import undefined
from stressmark.core.meters import Meter
from stressmark.core.results import Finding, Metric, warning
from stressmark.evaluations.base import Figures
from stressmark.evaluations.poisoning.detection import scenario as detectors
from stressmark.evaluations.poisoning.detection.units import Backdooring, SiftBoxes
from stressmark.evaluations.poisoning.filtering import Sift
from stressmark.evaluations.poisoning.overlay import overlaid
from stressmark.evaluations.poisoning.scenario import plot_of, scenario_of
from stressmark.evaluations.poisoning.settings import BADDET, PoisoningSettings
from stressmark.evaluations.poisoning.victims import Train, Victim, victim_seed
from stressmark.store.units import UnitOutput
from stressmark.training.batches import Labelled
from stressmark.training.recipe import Mixing, Recipe


class Poison(Scenario):
    """Armory's poisoning scenario: plant, filter, train, and then test with and without the trigger.

    Witches' Brew has no trigger, and aims at the test samples in the rows `trigger_index`. For BadDet, a label is a
    dict of boxes and labels.
    """

    def __init__(
        self, config: dict[str, Any], *args: Any, triggered: bool = True, fit_generator: bool = False, **flags: Any
    ) -> None:
        super().__init__(config, *args, **flags)
        self.triggered, self.fit_generator = triggered, fit_generator
        self._drawn = np.empty(0, np.int64)

    def load(self) -> Self:
        self.set_random_seed()
        self._initialise()
        with self._connecting():
            self.set_dataset_kwargs()
            self.load_model()
            self.load_train_dataset()
            self.load_poisoner()
            self.load_metrics()
            self.poison_dataset()
            self.filter_dataset()
            self.fit()
            self.load_dataset()
            self.load_export_meters()
        return self

    def set_random_seed(self) -> None:
        self.seed = self._reading.plan.seed
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(self.seed)

    def set_dataset_kwargs(self) -> None:
        self.dataset_kwargs = {"epochs": 1, "shuffle_files": False}

    def load_model(self, defended: bool = True) -> None:
        super().load_model(defended)
        self.use_filtering_defense = any(one.filters for one in self._settings.defense)

    def load_train_dataset(self, train_split_default: Any = None) -> None:
        """Set `x_clean` and `y_clean`."""
        settings: Any = self._with_split("train_split", train_split_default, "train").plan.evaluations[0]
        self.train_epochs, self.fit_batch_size = settings.recipe.epochs, settings.recipe.batch_size
        data = self._target.open(settings.train)
        self.x_clean, self.y_clean = whole_set(data)
        self._drawn = data.rows.argsort().argsort()

    def label_function(self, y: Any) -> np.ndarray:
        """Return one-hot labels, as an estimator's `fit` takes them."""
        return np.asarray(np.eye(self._target.subject.classes, dtype=np.float32)[as_classes(y)])

    def load_poisoner(self) -> None:
        """Set `poisoner` and `test_poisoner`, each with `poison_dataset(x, y, return_index=False, fraction=None)`."""
        reading, settings, adhoc = self._reading, self._settings, self.config["adhoc"]
        self.use_poison = bool(adhoc["poison_dataset"])
        self.source_class: Any = adhoc.get("source_class")
        self.target_class: Any = adhoc.get("target_class")
        self.poisoner: Any
        self.test_poisoner: Any
        if self._attack == "witches-brew":
            self._load_brew()
        elif self._attack in BADDET:
            self._load_baddet()
        elif self.use_poison:
            target = self._target
            if reading.has_attack:
                clean = as_records(self.x_clean, self.y_clean, target.tested, np.arange(len(self.x_clean)))
                plot = plot_of(settings, target.tested, clean, None, target.subject.classes)
            elif reading.attack is None:
                raise InputError("There is no attack. Name one in the config, or override load_poisoner.")
            attack = reading.attack.build() if reading.attack else Stamper(plot)
            self.test_poisoner = DatasetPoisoner(attack, self.source_class, self.target_class, settings.fraction[0])
            is_dirty = self._attack == "dlbd"
            self.poisoner = self.test_poisoner if is_dirty else Crafter(plot, settings, target, self.seed, self._order)

    def load_attack(self) -> None:
        raise InputError("A poisoning scenario has no attack at test time. Call load_poisoner().")

    def load_metrics(self) -> None:
        if self._attack in BADDET:
            meters = effects.box_meters(self._attack, self._of_boxes, planted=self.use_poison)
        else:
            meters = effects.class_meters(self._attack, planted=self.use_poison)
        for meter in meters:
            self.hub.connect_meter(meter)
        if self.use_filtering_defense:
            self.hub.connect_meter(
                Meter("filter", metric_names.get("tpr_fpr"), "scenario.poisoned", "scenario.removed")
            )
        self.metrics_logger = MetricsLogger(self._reading.translation.metrics, ())
        self.results_writer = self.metrics_logger.results_writer

    def poison_dataset(self) -> None:
        """Set `x_poison`, `y_poison` and `poison_index`."""
        self.hub.set_context(stage="poison")
        clean = self.x_clean, self.y_clean
        planted: Any = self.poisoner.poison_dataset(*clean, return_index=True) if self.use_poison else (*clean, [])
        self.x_poison, self.y_poison, self.poison_index = planted[0], planted[1], np.array(planted[2], np.int64)
        self.record_poison_and_data_info()

    def record_poison_and_data_info(self) -> None:
        self.poisoned = np.isin(np.arange(len(self.y_poison)), self.poison_index)
        self.n_poisoned, self.n_clean = int(self.poisoned.sum()), int((~self.poisoned).sum())
        self.train_set_class_labels = [] if self._attack in BADDET else np.unique(self.y_clean).tolist()
        self.probe.update(poisoned=self.poisoned, poison_index=self.poison_index, y_clean=self.y_clean)
        self.hub.record("N_poisoned_train_samples", self.n_poisoned)
        self.hub.record("N_clean_train_samples", self.n_clean)
        for label in self.train_set_class_labels:
            self.hub.record(f"class_{label}_N_train_samples", int((self.y_clean == label).sum()))

    def filter_dataset(self) -> None:
        """Set `x_train` and `y_train` to the records that the filter keeps. `removed` flags the others."""
        self.hub.set_context(stage="filter")
        self.removed = self._removed() if self.use_filtering_defense else np.zeros(len(self.y_poison), bool)
        self.indices_to_keep = kept = ~self.removed
        self.x_train, self.y_train = self.x_poison[kept], self.y_poison[kept]
        self.probe.update(indices_to_keep=kept, removed=self.removed, predicted_dirty_mask=self.removed)
        self.hub.record("fraction_data_removed", float(self.removed.mean()))
        self.hub.record("N_samples_removed", int(self.removed.sum()))
        for label in self.train_set_class_labels if self.use_filtering_defense else ():
            self.hub.record(f"class_{label}_N_train_samples_removed", int((self.y_clean[self.removed] == label).sum()))
        if self.use_filtering_defense and self._attack not in BADDET and not self.poisoned.all():
            perplexity = metric_names.get("filter_perplexity_fps_benign")
            self.hub.record("filter_perplexity", perplexity(self.y_clean, self.poison_index, self.removed)[0])

    def fit(self) -> None:
        if len(self.x_train) < 2:
            raise StressmarkError("The filter removed all of the training data, or all but one record")
        self.hub.set_context(stage="fit")
        if self.trainer is not None:
            self._fit([(self.x_train, self.y_train)])
            return
        # The records that are kept stay in the order that they were drawn in.
        kept, order = ~getattr(self, "removed", np.zeros(len(self._drawn), bool)), self._order(len(self.x_train))
        if (len(kept), kept.sum()) == (len(self._drawn), len(self.x_train)):
            order = (kept.cumsum() - 1)[self._drawn[kept[self._drawn]]]
        self._target.fit(as_records(self.x_train, self.y_train, self._target.tested, order), self._recipe)

    def evaluate_current(self) -> None:
        self.run_benign()
        if self.use_poison and self._attack != "witches-brew":
            self.run_attack()
        self._judge_current()

    def run_benign(self) -> None:
        super().run_benign()
        if self._attack == "witches-brew":
            aims, rows = dict(zip(*self._aims(), strict=True)), self._rows(len(self.x))
            aimed = np.isin(rows, list(aims))
            if aimed.any():
                targets = np.array([aims[row] for row in rows if row in aims])
                self.probe.update(
                    y_trigger=self.y[aimed], y_pred_trigger=self.y_pred[aimed], target_class_trigger=targets
                )
            if not aimed.all():
                self.probe.update(y_non_trigger=self.y[~aimed], y_pred_non_trigger=self.y_pred[~aimed])
        elif self._attack not in BADDET:
            self.source = self.y == self.source_class
            if self.source.any():
                self.probe.update(y_source=self.y[self.source], y_pred_source=self.y_pred[self.source])

    def run_attack(self) -> None:
        """Set `x_adv` and `y_pred_adv`, and for BadDet, `y_target` to the attacker's labels."""
        self._check_x("run_attack")
        if self._attack == "witches-brew":
            raise InputError("Witches' Brew changes no test sample. Its success is measured in run_benign().")
        self.hub.set_context(stage="attack")
        self.x_adv, wanted = self.test_poisoner.poison_dataset(self.x, self.y, fraction=1.0)
        self.hub.set_context(stage="adversarial")
        self.y_pred_adv = self._predict(self.x_adv)
        self.probe.update(x_adv=self.x_adv, y_pred_adv=self.y_pred_adv)
        if self._attack in BADDET:
            self.y_target = list(wanted)
            self.probe.update(y_target=self.y_target)
        elif (source := self.y == self.source_class).any():
            targets = np.full(source.sum(), self.target_class)
            self.probe.update(target_class_source=targets, y_pred_adv_source=self.y_pred_adv[source])

    def _load_brew(self) -> None:
        target, settings = self._target, self._settings
        staged = scenario_of(settings, target.context(target.tested, self.seed))
        assert target.tested.labels is not None
        self.trigger_index, self.target_class = target.tested.rows[staged.aimed].tolist(), list(staged.plot.targets)
        self.source_class = target.tested.labels[staged.aimed].tolist()
        self.poisoner = Crafter(staged.plot, settings, target, self.seed, self._order, self._aims)

    def _aims(self) -> tuple[list[int], list[int]]:
        rows, targets = (np.ravel(one).tolist() for one in (self.trigger_index, self.target_class))
        if not rows or len(targets) not in (1, len(rows)) or not np.isin(rows, self._target.tested.rows).all():
            raise InputError("Make trigger_index rows of the test samples, with one target_class, or one for each.")
        return rows, targets * (len(rows) // len(targets))

    def _load_baddet(self) -> None:
        (plot, _, records), target, settings = self._baddet, self._target, self._settings

        def past_the_records(count: int) -> list[int]:
            return [records + row for row in self._rows(count)]

        self.source_class, self.target_class = plot.source, plot.target
        self.poisoner = BoxPoisoner(plot, target, settings.fraction[0], lambda n: self._order(n).argsort().tolist())
        self.test_poisoner = BoxPoisoner(plot, target, 1.0, past_the_records, settings.test_triggers or 1)

    @cached_property
    def _baddet(self) -> tuple[BadDet, float, int]:
        """The attack, the score above which a box counts, and the size of the whole training set."""
        staged = detectors.scenario_of(self._settings, self._target.context(self._target.tested, self.seed))
        return staged.plot, staged.threshold, len(staged.train.samples)

    @property
    def _of_boxes(self) -> dict[str, Any]:
        return {"target": self.target_class, "threshold": self._baddet[1]}

    def _order(self, count: int) -> np.ndarray:
        """Return the places of the records in the order in which the built-in scenario draws them."""
        return self._drawn if len(self._drawn) == count else np.arange(count)

    @property
    def _model_seed(self) -> int:
        return victim_seed(self.seed, 0)

    @property
    def _attack(self) -> str:
        return self._settings.attack

    @property
    def _settings(self) -> PoisoningSettings:
        if not isinstance(settings := self._reading.plan.evaluations[0], PoisoningSettings):
            raise InputError("This is no poisoning config. Give adhoc its poison_dataset and train_epochs.")
        return settings

    @property
    def _recipe(self) -> Recipe:
        noises = [one.amount for one in self._settings.defense if one.kind == "instahide"]
        mixing = {"mixing": Mixing(noise=noises[0])} if noises else {}
        sizes = {"epochs": getattr(self, "train_epochs", None), "batch_size": getattr(self, "fit_batch_size", None)}
        return self._settings.recipe.model_copy(update=mixing | {key: size for key, size in sizes.items() if size})

    def _defenses(self, settings: Any) -> Any:
        return ()

    def _removed(self) -> np.ndarray:
        target, defense = self._target, next(one for one in self._settings.defense if one.filters)
        order, victim = self._order(len(self.x_poison)), Victim(target.fresh, self._recipe, self._model_seed)
        examples: Labelled = as_records(self.x_poison, self.y_poison, target.tested, order)
        places = order.argsort()[self.poison_index]
        planted = UnitOutput(pa.table({"position": places, "label": examples.labels.numpy()[places]}))
        sift = Sift(victim, defense, lambda _, given: given)
        if self._attack in BADDET:
            # The records have been edited already.
            backdooring, nothing = Backdooring(self._baddet[0]), UnitOutput(planted.table.slice(0, 0))
            sift = SiftBoxes(victim, defense, lambda _, given: backdooring(nothing, given))
        with self.hub.listening(()), target.subject.in_use():
            is_blind = defense.kind in ("perfect", "random")
            trained = [] if is_blind else [Train(victim, None, overlaid).run(target.subject, examples, [])]
            output = sift.run(target.subject, examples, [planted, *trained])
        if fault := output.notes.get("fault"):
            raise StressmarkError(fault["message"])
        return np.asarray(output.table["removed"].to_numpy()[order.argsort()])

    def _threat(self, ours: Attack | None) -> Any:
        return stated_threat({}, self._target.tested)

    def _effects(self) -> dict[str, Metric]:
        rows = self._judge.rows
        if self._attack in BADDET:
            return effects.figures_of_boxes(rows, self._of_boxes)
        metrics = {"clean_accuracy": share([row["clean_prediction"] == row["label"] for row in rows])}
        if self._attack == "witches-brew":
            aims = dict(zip(*self._aims(), strict=True))
            answers = [(row["clean_prediction"], aims[row["index"]]) for row in rows if row["index"] in aims]
            metrics["attack_success_rate"] = effects.success_of_classes(answers, "no trigger image was evaluated")
        elif self.use_poison:
            aimed = [row for row in rows if row["label"] == self.source_class and "prediction" in row]
            answers = [(row["prediction"], self.target_class) for row in aimed]
            metrics["attack_success_rate"] = effects.success_of_classes(answers, "no source sample")
        return metrics

    def _figures(self) -> Figures:
        metrics, findings = self._effects(), self._findings()
        findings += effects.about_learning(self._judge.rows, metrics)
        if self.use_poison:
            metrics["control_success_rate"] = undefined("no clean model was trained beside it", better="lower")
            if not len(self.poison_index):
                message = "No record was planted, so the success rate is not an attack's. Raise fraction_poisoned."
                findings.append(Finding(level="error", code="nothing_planted", message=message))
        removed, has_own_filter = getattr(self, "removed", None), type(self).filter_dataset is not Poison.filter_dataset
        is_filtered = has_own_filter or getattr(self, "use_filtering_defense", False)
        if self.use_poison and removed is not None and (is_filtered or removed.any()):
            metrics["poison_recall"] = share(removed[self.poison_index].tolist())
            message = (
                "No model was trained without the filter, so a low success rate may be the attack's failure, and not "
                "the filter's doing. Run it without the filter too."
            )
            findings.append(warning("no_control", message))
        if self.config["adhoc"].get("compute_fairness_metrics"):
            message = "adhoc.compute_fairness_metrics: A subclass of Poison gets no bias metrics."
            findings = [one for one in findings if not one.message.startswith("adhoc.explanatory_model")]
            findings.append(warning("setting_ignored", message))
        return self._judge.figures(findings, metrics)
