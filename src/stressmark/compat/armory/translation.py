"""From a config to a plan."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from stressmark.compat.armory.blocks import Names
from stressmark.compat.armory.config import Config
from stressmark.compat.armory.datasets import Data
from stressmark.compat.armory.defenses import Defense, read_defense
from stressmark.compat.armory.evasion import Attacking
from stressmark.compat.armory.flags import CONTAINER_FLAGS
from stressmark.compat.armory.metrics import NORMS, PER_FRAME, Metrics, read_metrics
from stressmark.compat.armory.models import Model, read_model
from stressmark.compat.armory.poisoning import read_poisoning
from stressmark.core.references import reference_file
from stressmark.core.results import Finding
from stressmark.core.settings import Count, Whole
from stressmark.runner.validation import Location, dotted

OWN_MODELS = "stressmark.compat.armory.own_models"
NLI_MODEL = "roberta-large-mnli"
# The block of a config that each key of a plan comes from. Any other comes from the attack.
ORIGINS = {
    **dict.fromkeys(("data", "train"), "dataset"),
    **dict.fromkeys(("model", "training", "recipe", "bytetrack"), "model"),
    **dict.fromkeys(("source", "target", "aims", "fraction", "channel"), "adhoc"),
    "defense": "defense",
    "device": "sysconfig",
}


@dataclass(frozen=True)
class Translation:
    """The plan, and what else decides Armory's results. `exported` counts batches, and is None for all of them.

    `shift` is what was added to a detector's class ids, and `threshold` the mAP above which an image stands a sweep.
    """

    config: Config
    plan: dict[str, Any]
    findings: list[Finding]
    metrics: Metrics
    batch_size: int
    exported: int | None
    shift: int = 0
    threshold: float = 0.5
    skips_attack: bool = False

    def find_metrics(self) -> None:
        """Refuse a metric of the user's that is not there."""
        for key, wanted in (("task", self.metrics.tasks), ("perturbation", self.metrics.perturbations)):
            for at, one in enumerate(wanted):
                with self.config.metric.blaming((key, at)):
                    one.find()

    def place(self, location: Location) -> str:
        if location[:1] == ("user_init",):
            return self.config.remarks.place(location)
        keys = [key for key in location if key in ORIGINS]
        origin = ORIGINS[str(keys[0])] if keys else "attack"
        origin = "attack" if origin == "adhoc" and self.config.kind.task != "poisoning" else origin
        return f"{self.config.remarks.place((origin,))}, as the plan's {dotted(location)}"


def translate(config: Config) -> Translation:
    plan, data = _running(config), Data(config)
    model, defense, exported = read_model(config, data), read_defense(config), _exported(config)
    if config.kind.task == "poisoning":
        evaluations, metrics, further = [read_poisoning(config, data, model, defense)], Metrics(), {}
        plan["seed"] = config.adhoc.need("split_id", Whole)
        _surround(config, model, defense.fitting, defense.predicting, defense)
        if exported != 0:
            plan["keep_examples"] = "all" if exported is None else exported * data.batch_size
    else:
        attacking, metrics = Attacking(config, data, model), read_metrics(config)
        shared = {"kind": "evasion", "defense": [defense.predicting] if defense.predicting else None}
        evaluations = [shared | one | _for_metrics(config, metrics) for one in attacking.evaluations]
        further = {"threshold": attacking.threshold, "skips_attack": attacking.skips_attack}
        plan |= _fitting(config, data, model, defense)
        if exported is None or needs_examples(config, metrics):
            plan["keep_examples"] = "all"
    tags = {"description": config.description} if config.description else {}
    plan |= {"model": model.block, "data": data.tested}
    plan["evaluations"] = [
        {key: one[key] for key in one if one[key] is not None} | {"tags": tags} for one in evaluations
    ]
    for block in (
        (config.adhoc, config.scenario, config.attack, config.model, config.root) if config.own_scenario else ()
    ):
        block.unread("This has no effect unless your scenario reads it.", "note")
    config.finish()
    findings, size = config.remarks.findings(), data.batch_size * data.views
    return Translation(config, plan, findings, metrics, size, exported, model.shift, **further)  # type: ignore[arg-type]


def tabled_sizes(config: Config) -> tuple[str, ...]:
    """Return the perturbation metrics that the task's table has. Others are computed from the examples."""
    if config.kind.task == "classification":
        return (*NORMS, "snr", "snr_db", *PER_FRAME)
    return ("linf", "snr", "snr_db") if config.kind.task == "speech" else NORMS


def needs_examples(config: Config, metrics: Metrics) -> bool:
    return any(one.own or one.name not in tabled_sizes(config) for one in metrics.perturbations)


def _running(config: Config) -> dict[str, Any]:
    sysconfig, flags = config.sysconfig, config.flags
    for key in ("docker_image", *CONTAINER_FLAGS):
        if sysconfig.take(key) and key != "no_docker":
            sysconfig.note(key, "No container is used: it runs in this Python.")
    if sysconfig.take("external_github_repo", Names):
        sysconfig.note("external_github_repo", "Nothing is downloaded. Armory's baselines need none of it here.")
    sysconfig.idle("No figure depends on the order of a set.", "set_pythonhashseed")
    sysconfig.idle("Progress and logs are Stressmark's own.", "debug", "log_level")
    sysconfig.take("filepath"), config.root.take("eval_id")
    if flags.check:
        message = "This is a smoke test on a few samples, with one step and one epoch. Its figures mean nothing."
        sysconfig.warn("check", message, "check_run")
    if Path(name := flags.output_filename or "").name != name:
        raise sysconfig.fault("output_filename", "this begins a file's name, and is no path. For a folder, give --out.")
    if (prefix := Path(flags.output_dir or "")).anchor or ".." in prefix.parts:
        raise sysconfig.fault("output_dir", "this begins a folder's name, and is no path. For a folder, give --out.")
    return {"device": _device(config)} | _user_init(config)


def _device(config: Config) -> str:
    if not config.flags.use_gpu:
        if config.flags.gpus not in (None, "all"):
            config.sysconfig.note("gpus", "No GPU is asked for, so the CPU is used.")
        return "cpu"
    first, *others = (config.flags.gpus or "all").split(",")
    if first != "all" and not all(one.isdecimal() for one in (first, *others)):
        raise config.sysconfig.fault("gpus", 'give "all", or numbers such as "1,3".')
    if others:
        config.sysconfig.note("gpus", "Only the first is used. For more, set CUDA_VISIBLE_DEVICES, and give all.")
    if first == "all" and not torch.cuda.is_available():
        config.sysconfig.note("use_gpu", "This machine has no CUDA GPU.")
    return "auto" if first == "all" else f"cuda:{first}"


def _user_init(config: Config) -> dict[str, Any]:
    block = config.user_init
    if not block.values:
        return {}
    module, name, kwargs = block.need("module", str), block.take("name", str, ""), block.block("kwargs", nullable=True)
    reference = config.reference(block, module, name)
    config.check_arguments(module, name, kwargs)
    if kwargs.rest() and not name:
        block.warn("kwargs", "No name is given, so the module is only imported, and these go nowhere.")
    file = reference_file(reference + "main" * (not name))
    path = file and str(file.parents[module.count(".") + (file.stem == "__init__")])
    given = {"module": module, "name": name, "kwargs": kwargs.values if name else None, "path": path}
    return {"user_init": {key: value for key, value in given.items() if value}}


def _exported(config: Config) -> int | None:
    scenario = config.scenario
    scenario.unless("As in Armory, export_batches has taken its place.", export_samples=None)
    given = scenario.values.get("export_batches")
    if given and config.kind.task == "tracking":
        scenario.note("export_batches", "A run stores no frames. Each video's texture is under patches/.")
        return 0
    if isinstance(given, bool):
        return None if scenario.take("export_batches") else 0
    return int(scenario.take("export_batches", Whole, 0))


def _for_metrics(config: Config, metrics: Metrics) -> dict[str, Any]:
    if config.kind.task == "classification":
        needs_scores = any(one.own or one.name != "categorical_accuracy" for one in metrics.tasks)
        return {"keep_scores": needs_scores, "smoke_test": config.flags.check}
    if all(one.name != "entailment" for one in metrics.tasks):
        return {}
    if (folder := config.folders.weights / NLI_MODEL).is_dir():
        return {"entailment": True, "nli_model": str(folder)}
    message = f"For entailment, a smaller model from the hub stands in for {NLI_MODEL}, unless {folder} holds that."
    config.metric.warn("task", message, "stand_in")
    return {"entailment": True}


def _fitting(config: Config, data: Data, model: Model, defense: Defense) -> dict[str, Any]:
    block, kwargs = config.model, config.model.block("fit_kwargs")
    if not block.take("fit", bool):
        if kwargs.rest():
            block.note("fit_kwargs", "fit is false, so nothing is trained.")
        if defense.fitting and config.defense.values.get("kwargs", {}).get("apply_fit"):
            config.defense.note("kwargs", "model.fit is false, so apply_fit has no effect.")
        if defense.recipe or defense.trainer:
            config.defense.warn("type", "model.fit is false, so the trainer does not run, and there is no defence.")
        if "weights" not in model.block and model.block["source"].startswith("builtin:"):
            block.warn("weights_file", "There are no weights and fit is false, so the model is untrained.", "untrained")
        _surround(config, model, [], [], defense)
        return {}
    if model.recipe is None or config.kind.task != "classification":
        raise block.fault(
            "fit", "only classifiers are trained in an evasion scenario. Give weights, and set it to false."
        )
    epochs, size = config.steps(kwargs.need("nb_epochs", Count)), kwargs.take("fit_batch_size", Count, data.batch_size)
    recipe = model.recipe | defense.recipe | {"epochs": epochs, "batch_size": size, "schedule": "constant"}
    records = data.trained | ({"limit": max(size, 2)} if config.flags.check else {})
    kwargs.idle("Progress is Stressmark's own.", "verbose")
    _surround(config, model, defense.fitting, [], defense)
    if defense.trainer is None:
        kwargs.unread("Our trainer runs in place of the estimator's, so this has no effect.")
        return {"training": recipe | {"data": records, "validation": 0}}
    config.defense.note("type", "Your trainer runs each time that the model is loaded, and cannot be resumed.")
    given = {"nb_epochs": epochs, "batch_size": size} | kwargs.rest()
    args = {"model": model.block, "trainer": defense.trainer, "data": records, "recipe": recipe, "fit_kwargs": given}
    model.block = {"source": f"{OWN_MODELS}:trained", "args": args}
    return {}


def _surround(config: Config, model: Model, fitting: list[Any], predicting: list[Any], defense: Defense) -> None:
    """Build into the model the stages that a plan has no other place for."""
    parts = {"fitting": fitting, "predicting": predicting, "after": defense.after}
    if not any(parts.values()):
        return
    if config.kind.task not in ("classification", "poisoning") or config.kind.variety in ("video", "baddet"):
        raise config.defense.fault("type", "for this model, only a Preprocessor that acts in evasion tests is offered.")
    args = {"model": model.block} | {key: part for key, part in parts.items() if part}
    model.block = {"source": f"{OWN_MODELS}:surrounded", "args": args}
