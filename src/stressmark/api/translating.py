"""Other tools' files as plans: Armory's configs, the CIFAR-C tutorial's, and PePR's runner files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stressmark.compat import cifar_c
from stressmark.compat.armory.config import Config
from stressmark.compat.armory.flags import Flags
from stressmark.compat.pepr.entry import Context
from stressmark.compat.pepr.functions import Functions, FunctionSource
from stressmark.compat.pepr.translation import translate as translate_runner_file
from stressmark.core.errors import InputError
from stressmark.core.results import Finding
from stressmark.runner.plan import Plan
from stressmark.runner.validation import Location, Spell, dotted, validate

_NOT_FOR_SCENARIOS = ("limit", "workers", "ray", "device", "batch_size", "time_budget")


@dataclass(frozen=True)
class Document:
    """A plan before it is validated. `finish` then gives it what only the file's translation knows."""

    plain: dict[str, Any]
    place: Callable[[Location], str]
    folder: Path | None
    findings: Sequence[Finding] = ()
    finish: Callable[[Plan], None] = lambda plan: None


def from_armory(
    document: Document, flags: Flags, given: Mapping[str, Any], spell: Spell, *, checking: bool
) -> Document:
    # These import every kind of evaluation, which a plan of our own should not wait for.
    from stressmark.compat.armory.scenarios.loading import translate_scenario
    from stressmark.compat.armory.scenarios.reading import Origin
    from stressmark.compat.armory.translation import translate as translate_config

    config = Config(document.plain, flags, document.place, document.folder, checking=checking)
    if given["require"] and (config.flags.check or config.flags.skip_attack):
        raise InputError("With --check or --skip-attack there is no real attack, so no requirement can be judged.")
    if given.get("out") and config.flags.output_dir:
        config.sysconfig.note("output_dir", "--out names the run folder, so this only begins eval_id.")
    if config.own_scenario:
        for key in (key for key in _NOT_FOR_SCENARIOS if given.get(key) is not None):
            raise InputError(f"{spell(key)} does not apply to a scenario of your own, which runs as its config says.")
        origin = Origin(flags, document.folder, document.place)
        translation = translate_scenario(document.plain, origin, checking=checking)
    else:
        translation = translate_config(config)

    def finish(plan: Plan) -> None:
        plan._translation, plan._check_after_init = translation, translation.find_metrics
        for evaluation in plan.evaluations:
            evaluation._findings = translation.findings

    return replace(document, plain=translation.plan, place=translation.place, finish=finish)


def from_tutorial(document: Document, clean_data: dict[str, Any], prefix: str) -> Document:
    """`prefix` names the file in an error about the translated plan, whose keys have no line in it."""
    config = validate(cifar_c.Config, document.plain, None, document.place)
    plain, findings = cifar_c.translate(config, document.folder, clean_data)

    def finish(plan: Plan) -> None:
        if plan.training:
            plan.training._may_leave = True

    return Document(plain, lambda location: prefix + dotted(location), document.folder, findings, finish)


def from_pepr(document: Document, functions: FunctionSource, *, checking: bool) -> Document:
    context = Context(document.folder, document.place, Functions(functions, run_code=not checking), checking)
    translation = translate_runner_file(document.plain, context)

    def finish(plan: Plan) -> None:
        plan._named_by_file = True
        for evaluation, own in zip(plan.evaluations, translation.findings, strict=False):
            evaluation._findings = own

    return replace(document, plain=translation.plan, place=translation.place, finish=finish)
