"""The base of users' own scenarios."""

import copy
import inspect
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from stressmark.compat.armory.config import Config
from stressmark.compat.armory.models import OWN_MODEL
from stressmark.compat.armory.own_parts import one_epoch, trainer_for
from stressmark.compat.armory.results.writing import beyond_armory, in_armorys_layout, write_results
from stressmark.compat.armory.scenarios.attacking import Attack, LabelTargeter, stated_threat
from stressmark.compat.armory.scenarios.batches import Batches, as_classes, as_labelled
from stressmark.compat.armory.scenarios.judging import Judge, Step, within
from stressmark.compat.armory.scenarios.reading import Origin, Reading, read
from stressmark.compat.armory.scenarios.recording import MetricsLogger, Profiler, SampleExporter, export_meter
from stressmark.compat.armory.scenarios.target import Target
from stressmark.compat.armory.scenarios.tracking import TextureAttack, Tracker, within_screens
from stressmark.compat.armory.targeters import target_of
from stressmark.core.boxes import Boxes
from stressmark.core.errors import InputError
from stressmark.core.hashing import digest
from stressmark.core.probes import Connections, get_hub, get_probe
from stressmark.core.references import load_reference
from stressmark.core.results import Finding, warning
from stressmark.evaluations.base import Figures
from stressmark.evaluations.evasion.settings import EvasionSettings
from stressmark.evaluations.replaying import as_dict
from stressmark.training.recipe import Recipe
from stressmark.training.untrained import with_classes

ONE_ATTACK = warning(
    "limited_attack", "Only the scenario's own attack ran, which may leave samples standing that can be broken."
)

# What the latest scenario has connected to the hub. One that is given up halfway must not be heard in the next.
_connected: list[Connections] = []


class Scenario:
    """Armory's evasion scenario. Override any step, or call them one by one after `load()`.

    Batches are NumPy arrays with their channels last. `results` has the records of the meters, and `figures` those of
    the judge, which checks each `x_adv` against the budget and asks `self.model` again.
    """

    def __init__(
        self,
        config: dict[str, Any],
        num_eval_batches: int | None = None,
        skip_benign: bool | None = False,
        skip_attack: bool | None = False,
        skip_misclassified: bool | None = False,
        check_run: bool | None = False,
    ) -> None:
        self.config, self.original_config, self.time_stamp = config, copy.deepcopy(config), time.time()
        self.num_eval_batches, self.check_run = num_eval_batches, bool(check_run)
        self.skip_benign, self.skip_attack = bool(skip_benign), bool(skip_attack)
        self.skip_misclassified, self.misclassified = bool(skip_misclassified), False
        self.probe, self.hub = get_probe("scenario"), get_hub()
        self.scenario_output_dir = str(Path("runs", f"{type(self).__name__}_{int(self.time_stamp)}").absolute())
        self.results: dict[str, Any] | None = None
        self.figures: Figures | None = None
        self.i, self.seed, self.targeted, self.use_label, self.attack_type = -1, 0, False, False, None
        self.predict_kwargs, self.generate_kwargs = dict[str, Any](), dict[str, Any]()
        self.model: Any = None
        self.attack: Any = None
        self.trainer: Any = None
        self.x: Any = None
        self.y: Any = None
        self.y_pred: Any = None
        self.y_target: Any = None
        self.x_adv: Any = None
        self.y_pred_adv: Any = None
        self.y_patch_metadata: Any = None
        self._origin, self._seen, self._passes = Origin(), 0, 0
        self._read_as: tuple[Any, Reading] | None = None
        self._made: tuple[Target, Any] | None = None
        self._judge, self._judged = Judge("classification"), tuple[Any, ...]()
        self.profiler = Profiler(None)
        while _connected:
            _connected.pop().disconnect()

    @property
    def export_dir(self) -> str:
        return str(Path(self.scenario_output_dir, "saved_samples"))

    def evaluate(self) -> None:
        """Run every step, and save the results."""
        self.load()
        self.evaluate_all()
        self.finalize_results()
        self.save()

    def load(self) -> Self:
        self._initialise()
        with self._connecting():
            self.load_model()
            if self.use_fit:
                self.load_train_dataset()
                self.fit()
            self.load_attack()
            self.load_dataset()
            self.load_metrics()
            self.load_export_meters()
        return self

    def user_init(self) -> None:
        self.hub.output_dir = Path(self.scenario_output_dir)
        if user_init := self._reading.plan.user_init:
            user_init.run()

    def load_model(self, defended: bool = True) -> None:
        """Set `model`: the estimator that the config's own function returns, or else one round our network."""
        reading, block = (
            self._reading if defended else self._read(self.config | {"defense": None}),
            self.config["model"],
        )
        spec, settings, estimator = reading.plan.model, reading.plan.evaluations[0], None
        assert spec is not None
        chain = (*(getattr(settings, "channel", None) or ()), *next(iter(self._defenses(settings)), ()))
        given = self._model_seed, self._origin.trust_pickle
        with self.hub.listening(()):
            kind = reading.config.kind
            is_classifier = kind.task in ("classification", "poisoning") and kind.variety != "baddet"
            if spec.source == OWN_MODEL and not chain and is_classifier:
                args = spec.args
                estimator = load_reference(args["function"])(
                    args["model_kwargs"], args["wrapper_kwargs"], args["weights_path"]
                )
                spec = Target.spec_of(estimator, args["function"], spec)
            target = Target(reading, spec, chain, *given)
            if self._recipe and (fitted := with_classes(spec, target.loaded, target.tested)) is not spec:
                target = Target(reading, fitted, chain, *given)
            if not hasattr(estimator, "predict"):
                estimator = Tracker(target) if kind.task == "tracking" else target.estimator(self._recipe)
            self.model = estimator
        self._made, self.model_name = (target, self.model), f"{block['module']}.{block['name']}"
        self.use_fit, self.fit_kwargs = bool(block.get("fit")), block.get("fit_kwargs") or {}
        self.predict_kwargs = block.get("predict_kwargs") or {}
        self.defense_type = (self.config.get("defense") or {}).get("type") if defended else None
        own = reading.trainer if defended else None
        self.trainer = own and trainer_for(self.model, own.reference, own.kwargs)

    def load_train_dataset(self, train_split_default: Any = "train") -> None:
        if (training := self._with_split("train_split", train_split_default, "train").plan.training) is None:
            raise InputError("model.fit is false, so there is no training data. Set it to true.")
        self.train_dataset: Any = Batches(self._target.open(training.data), training.batch_size)

    def fit(self) -> None:
        self.hub.set_context(stage="fit")
        self._fit(list(one_epoch(self.train_dataset)))

    def load_attack(self) -> None:
        """Set `attack`, whose `generate(x, y)` returns the examples."""
        reading, block = self._reading, self.config.get("attack") or {}
        self.attack_type, self.use_label = block.get("type"), bool(block.get("use_label"))
        self.generate_kwargs = copy.deepcopy(block.get("generate_kwargs") or {})
        settings: Any = reading.plan.evaluations[0]
        if reading.has_attack:
            kind = TextureAttack if self._tracks else Attack
            self.attack = kind(self._target, list(reading.plan.evaluations), self._rows, self.generate_kwargs)  # type: ignore[arg-type]
            self.targeted = self.attack.targeted
        elif reading.attack:
            kwargs = {key: value for key, value in reading.attack.kwargs.items() if not key.startswith("apply_patch_")}
            self.attack = replace(reading.attack, kwargs=kwargs).build(self.model)
            self.targeted = bool(kwargs.get("targeted") or block.get("targeted"))
            if self.targeted:
                config = Config(self.config, self._origin.flags, self._origin.place, self._origin.folder)
                settings = EvasionSettings.model_validate({"eps": 0} | target_of(config, 0))
        if self.targeted:
            self.label_targeter = LabelTargeter(self._target, settings, self._rows)

    def load_dataset(self, eval_split_default: str = "test") -> None:
        reading = self._with_split("eval_split", eval_split_default, "test")
        target, spec = self._target, reading.plan.data_for(reading.plan.evaluations[0])
        data = target.tested if spec == target.reading.plan.data else target.open(spec)
        self.test_dataset: Any = Batches(data, reading.translation.batch_size, target.labels_of)
        self.i = -1

    def load_metrics(self) -> None:
        wanted = {"benign_": not self.skip_benign, "adversarial_": not self.skip_attack}
        wanted["targeted_"] = self.targeted and not self.skip_attack
        metrics = self._reading.translation.metrics
        prefixes, settings = [prefix for prefix in wanted if wanted[prefix]], self._reading.plan.evaluations[0]
        self.metrics_logger = MetricsLogger(metrics, prefixes, getattr(settings, "nli_model", None))
        self.profiler = Profiler(metrics.profiler)

    def load_export_meters(self) -> None:
        wanted = self._reading.translation.exported
        self.num_export_batches = len(self.test_dataset) if wanted is None else wanted
        if self.num_export_batches:
            self.sample_exporter = self._load_sample_exporter()
            for variable in ("scenario.x", "scenario.x_adv")[: 1 if self.skip_attack else 2]:
                self.hub.connect_meter(export_meter(variable, self.sample_exporter.export, self.num_export_batches))

    def _load_sample_exporter(self) -> Any:
        """Return an object with `export(sample, basename)`."""
        return SampleExporter(self.export_dir, self._target.tested.rate)

    def evaluate_all(self) -> None:
        for _ in range(len(self.test_dataset)):
            self.next()
            self.evaluate_current()
        self.hub.set_context(stage="finished")

    def next(self) -> None:
        """Fetch a batch into `x` and `y`, and forget the last one's predictions."""
        self._judge_current()
        self._seen += 0 if self.x is None else len(self.x)
        self.hub.set_context(stage="next")
        self.i, (self.x, self.y) = self.i + 1, next(self.test_dataset)
        self.y_pred = self.y_target = self.x_adv = self.y_pred_adv = None
        self.hub.set_context(batch=self.i)
        self.probe.update(i=self.i, x=self.x, y=self.y)
        self.y_patch_metadata = (
            (self.test_dataset.screens() or None) if isinstance(self.test_dataset, Batches) else None
        )
        if self.y_patch_metadata:
            self.probe.update(y_patch_metadata=self.y_patch_metadata)
        if isinstance(self.test_dataset, Batches):
            annotations = map(self.test_dataset.data.annotations.get, self.test_dataset.rows)
            self._publish_patches([one and one.printed for one in annotations])

    def evaluate_current(self) -> None:
        self._check_x("evaluate_current")
        if not self.skip_benign:
            self.run_benign()
        if not self.skip_attack:
            self.run_attack()
        self._judge_current()

    def run_benign(self) -> None:
        self._check_x("run_benign")
        self.hub.set_context(stage="benign")
        with self.profiler.measure("Inference"):
            self.y_pred = self._predict(self.x)
        self.probe.update(y_pred=self.y_pred)
        if self.skip_misclassified:
            self.misclassified = not (as_classes(self.y_pred) == as_classes(self.y)).any()

    def run_attack(self) -> None:
        self._check_x("run_attack")
        if self.attack is None:
            raise InputError("There is no attack. Name one in the config, set it in load_attack, or use --skip-attack.")
        self.hub.set_context(stage="attack")
        # Ours work against the truth, which is no weaker than against the model's own answer.
        labels = self.y if self.use_label or isinstance(self.attack, Attack) else None
        self.y_target = self.label_targeter.generate(self.y) if self.targeted else None
        with self.profiler.measure("Attack"):
            is_spared = self.skip_misclassified and self.misclassified and not self.targeted
            self.x_adv = self.x if is_spared else self._generate(self.y_target if self.targeted else labels)
        self.hub.set_context(stage="adversarial")
        self.y_pred_adv = self._predict(self.x_adv)
        self.probe.update(x_adv=self.x_adv, y_pred_adv=self.y_pred_adv)
        if self.targeted:
            self.probe.update(y_target=self.y_target)
        if isinstance(self.attack, Attack) and self._reading.config.kind.variety == "dapricot":
            self._publish_patches([*map(self.attack.wanted.get, self._rows(len(self.x)))])

    def finalize_results(self) -> None:
        """Set `results` and `figures`, and disconnect every meter and writer."""
        self._judge_current()
        self.metric_results, self.compute_results = self.metrics_logger.results(), self.profiler.results()
        self.results = self.metric_results | {"compute": self.compute_results}
        self.figures = self._figures() if self._judge.batches else None
        Connections.now().disconnect()

    def prepare_results(self) -> dict[str, Any]:
        if self.results is None:
            raise InputError("There are no results yet. Call finalize_results() first.")
        judged = self.figures and {
            "metrics": {name: metric.model_dump() for name, metric in self.figures.metrics.items()},
            **beyond_armory([self.figures], self.figures.findings),
        }
        config: dict[str, Any] = {"sysconfig": {}} | self.original_config
        return in_armorys_layout(config, self.results, self.time_stamp, judged or {})

    def save(self) -> Path:
        """Write what `prepare_results` returns, and return the file."""
        return write_results(self.prepare_results(), Path(self.scenario_output_dir))

    def _initialise(self) -> None:
        """If `user_init` seeds the global generators, they decide what our own parts draw too."""
        before = _random_state()
        with self._connecting():
            self.user_init()
        if (after := _random_state()) != before:
            self.seed = int(after[:7], 16)

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        before = Connections.now()
        try:
            yield
        finally:
            _connected.append(before.later())

    @property
    def _reading(self) -> Reading:
        """A step may change the config before it calls ours."""
        if self._read_as is None or self._read_as[0] != (self.config, self._flags()):
            self._read_as = (copy.deepcopy(self.config), self._flags()), self._read(self.config)
        return self._read_as[1]

    def _read(self, config: dict[str, Any]) -> Reading:
        return read(config, replace(self._origin, flags=self._origin.flags.model_copy(update=self._flags())))

    def _flags(self) -> dict[str, Any]:
        names = "num_eval_batches", "skip_benign", "skip_attack", "skip_misclassified"
        return {name: getattr(self, name) for name in names} | {"check": self.check_run}

    def _with_split(self, key: str, default: str | None, usual: str) -> Reading:
        block = self.config["dataset"]
        is_usual = key in block or default in (None, usual)
        return self._reading if is_usual else self._read(self.config | {"dataset": block | {key: default}})

    def _defenses(self, settings: Any) -> Any:
        return settings.defense

    @property
    def _model_seed(self) -> int:
        return self.seed

    @property
    def _tracks(self) -> bool:
        return self._reading.config.kind.task == "tracking"

    @property
    def _recipe(self) -> Recipe | None:
        return self._reading.plan.training

    @property
    def _target(self) -> Target:
        """Our attacks and our trainer work on whatever `model` has become."""
        if self._made is None:
            if self.model is None:
                raise InputError("There is no model yet. Call load_model() first.")
            spec = Target.spec_of(self.model, "self.model", self._reading.plan.model)
            self._made = Target(self._reading, spec, (), self._model_seed, self._origin.trust_pickle), self.model
        target, made_for = self._made
        if made_for is not self.model:
            self._made = target.of(self.model), self.model
        return self._made[0]

    def _fit(self, batches: list[tuple[Any, Any]]) -> None:
        recipe, target = self._recipe, self._target
        assert recipe is not None
        if self.trainer is None:
            target.fit(as_labelled(batches, target.tested), recipe)
            return
        x, y = (np.concatenate(part) for part in zip(*batches, strict=True))
        one_hot = np.eye(target.subject.classes, dtype=np.float32)[as_classes(y)]
        self.trainer.fit(x, one_hot, batch_size=recipe.batch_size, nb_epochs=recipe.epochs)

    def _rows(self, count: int) -> list[int]:
        """Samples that are not the config's own get rows beyond those."""
        dataset, first = getattr(self, "test_dataset", None), len(self._target.tested.samples) + self._seen
        is_known = isinstance(dataset, Batches) and len(dataset.rows) == count
        return dataset.rows if dataset and is_known else list(range(first, first + count))

    def _publish_patches(self, patches: list[Any]) -> None:
        if any(patches):
            self.probe.update(y_patch=[as_dict(one or Boxes.of(), predicted=False) for one in patches])

    def _generate(self, y: Any) -> Any:
        is_told = self.y_patch_metadata and not isinstance(self.attack, Attack) and _takes_screens(self.attack.generate)
        screens = {"y_patch_metadata": self.y_patch_metadata} if is_told else {}
        made = self.attack.generate(x=self.x, y=y, **screens | self.generate_kwargs)
        if self.attack_type != "patch" or isinstance(self.attack, Attack):
            return made
        kwargs = self.config["attack"]["kwargs"]
        return self.attack.apply_patch(
            self.x, *kwargs.get("apply_patch_args", ()), **kwargs.get("apply_patch_kwargs", {})
        )

    def _predict(self, x: Any) -> Any:
        """The model gets a copy, so one that writes to its input changes no sample."""
        self._passes += len(x)
        is_given = self._reading.config.kind.variety == "single"
        firsts = {"y_init": np.array([one["boxes"][0] for one in self.y])} if is_given else {}
        return self.model.predict(copy.deepcopy(x), **firsts | self.predict_kwargs)

    def _check_x(self, step: str) -> None:
        if self.x is None:
            raise InputError(f"There is no batch yet. Call next() before {step}().")

    def _judge_current(self) -> None:
        state = self.x, self.x_adv
        if self.x is None or (
            self._judged and all(one is other for one, other in zip(state, self._judged, strict=True))
        ):
            return
        ours = self.attack if isinstance(self.attack, Attack) else None
        step = Step(self._rows(len(self.x)), self.x, self.y, self.x_adv, self.y_target, self.y_pred_adv)
        kind = self._reading.config.kind
        poisoned = "detection" if kind.variety == "baddet" else "classification"
        self._judge.task = {"tracking": kind.variety, "poisoning": poisoned}.get(kind.task, kind.task)
        admits = partial(within_screens, self._target) if self._tracks else partial(within, self._threat(ours))
        self._judge.judge(self.i, step, self._predict, admits, ours)
        self._judged = state

    def _threat(self, ours: Attack | None) -> Any:
        return (ours and ours.threat) or stated_threat(self.config.get("attack") or {}, self._target.tested)

    def _figures(self) -> Figures:
        doubts = self.attack.doubts.values() if isinstance(self.attack, Attack) else ()
        return self._judge.figures([*self._findings(), *doubts, *([] if self.skip_attack else [ONE_ATTACK])])

    def _findings(self) -> list[Finding]:
        return [*self._reading.findings, *self._target.tested.findings]


def _takes_screens(generate: Any) -> bool:
    parameters = inspect.signature(generate).parameters.values()
    return any(one.name == "y_patch_metadata" or one.kind is one.VAR_KEYWORD for one in parameters)


def _random_state() -> str:
    state: Any = np.random.get_state()
    return digest(state[1].tolist(), state[2], torch.get_rng_state().numpy().tobytes().hex())
