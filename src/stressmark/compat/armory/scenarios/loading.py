"""From a config to its scenario, as an object to step through or as the plan that runs it."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from stressmark.compat.armory.config import Config
from stressmark.compat.armory.flags import Flags
from stressmark.compat.armory.scenarios.base import Scenario
from stressmark.compat.armory.scenarios.poison import Poison
from stressmark.compat.armory.scenarios.reading import Origin, read
from stressmark.compat.armory.translation import Translation
from stressmark.core.errors import InputError, describe
from stressmark.core.references import load_reference
from stressmark.core.results import note
from stressmark.data.armory.finding import absence
from stressmark.data.armory.sets import set_name
from stressmark.runner.plan_file import read_document
from stressmark.runner.validation import dotted, validate

# The arguments of Armory's own scenarios. Our steps find them in the config, so a subclass need not take them.
READ_FROM_THE_CONFIG = ("attack_modality", "coco_format", "tracked_classes")


def get(
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    check_run: bool | None = None,
    trust_pickle: bool = False,
    **flags: Any,
) -> Scenario:
    """Return the scenario of one of Armory's configs, with nothing loaded yet.

    `flags` are those of `stressmark run`, such as `data_dir` and `num_eval_batches`. One of Armory's own scenarios
    comes as a plain `Scenario` or `Poison`.
    """
    document, place = (dict(config), dotted) if isinstance(config, Mapping) else read_document(Path(config))
    folder = None if isinstance(config, Mapping) else Path(config).absolute().parent
    chosen = validate(Flags, {"check": check_run} | flags, None, dotted)
    return built(document, Origin(chosen, folder, place, trust_pickle))


def built(document: dict[str, Any], origin: Origin) -> Scenario:
    config = Config(document, origin.flags, origin.place, origin.folder)
    flags, block, kind = config.flags, config.scenario, Poison if config.kind.task == "poisoning" else Scenario
    if config.own_scenario:
        with block.blaming("module"):
            kind = load_reference(config.own_scenario)
        if not (isinstance(kind, type) and issubclass(kind, Scenario)):
            raise block.fault("name", "this is no subclass of stressmark.scenarios.Scenario. Change its import.")
    given = {
        key: getattr(flags, key) for key in ("num_eval_batches", "skip_benign", "skip_attack", "skip_misclassified")
    }
    kwargs = block.block("kwargs").values if config.own_scenario else {}
    named = inspect.signature(kind).parameters
    kwargs = {key: value for key, value in kwargs.items() if key in named or key not in READ_FROM_THE_CONFIG}
    # Armory's own flags are stored with the config.
    stored = {key: value for key, value in config.values["sysconfig"].items() if key not in ("data_dir", "weights_dir")}
    try:
        scenario = kind(config.values | {"sysconfig": stored}, **kwargs | given, check_run=bool(flags.check))
    except TypeError as error:
        raise block.fault("kwargs", f"{kind.__name__} cannot be built: {describe(error)}.") from error
    if not hasattr(scenario, "_origin"):
        raise block.fault("name", f"{kind.__name__}.__init__ must call super().__init__(config, ...).")
    scenario._origin = origin
    return scenario


def translate_scenario(document: dict[str, Any], origin: Origin, *, checking: bool) -> Translation:
    """Return the plan that runs a config with a scenario of the user's own, once the config has been checked."""
    reading = read(document, origin, checking=checking)
    if reading.config.flags.validate_config:
        return reading.translation
    flags, data = origin.flags.model_dump(mode="json", exclude_none=True), reading.plan.data
    evaluation = {"kind": "scenario", "name": document["scenario"]["name"], "config": document, "flags": flags}
    findings = list(reading.findings) if checking else []
    if data and (absent := (name := set_name(data.source)) and absence(name, data)):
        if not checking:
            raise InputError(absent)
        findings.append(note("absent", absent))
    plan = {"evaluations": [evaluation | {"folder": origin.folder}], "device": reading.plan.device}
    return replace(reading.translation, plan=plan, findings=findings)
