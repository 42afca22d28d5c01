"""The calls that measure a model under common corruptions, and that save the corrupted images."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from stressmark.api.keywords import plan_of_one, with_model
from stressmark.api.progress import progress_bar
from stressmark.api.running import execute
from stressmark.api.runs import Run
from stressmark.core.errors import InputError
from stressmark.data.opening import open_data
from stressmark.evaluations.corruption.evaluation import Corruption
from stressmark.evaluations.corruption.images import about_clean
from stressmark.evaluations.corruption.saving import Saving
from stressmark.evaluations.corruption.settings import CorruptionSettings
from stressmark.models.loading import given_names
from stressmark.runner.plan import Plan
from stressmark.runner.staging import choose_hardware, stage
from stressmark.runner.validation import Spell
from stressmark.store.folder import RunFolder


def corrupt(
    model: Any,
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    trust_pickle: bool = False,
    **settings: Any,
) -> Run:
    """Measure a classifier's error under noise, blur, weather and compression (mCE).

    `data` is clean images, whose corruptions are generated, or a folder such as CIFAR-10-C. `model` may be None if the
    `weights` are those of a built-in architecture. `settings` are the other keys of a plan, such as `corruptions`,
    `severities`, `clean_data`, `baseline` and `limit`. The rest is as for `attack`.
    """
    plan = corruption_plan(model, data, {"out": out, **settings}, trust_pickle=trust_pickle)
    return execute(plan, quiet=quiet, trust_pickle=trust_pickle)


def save_corrupted(data: Any, to: str | os.PathLike[str], *, quiet: bool = False, **settings: Any) -> Path:
    """Write the corruptions of clean images in CIFAR-C's layout, all 19 unless `corruptions` says otherwise."""
    return write_set(saving_plan(data, settings), to, quiet=quiet)


def corruption_plan(
    model: Any, data: Any, settings: Mapping[str, Any], spell: Spell = str, *, trust_pickle: bool
) -> Plan:
    if model is None and settings.get("weights") is None:
        raise InputError(f"Name a {spell('model')} to evaluate. To write the images without one, use --save DIR.")
    model, settings = with_model(model, settings, trust_pickle=trust_pickle)
    return plan_of_one("corruption", model, data, settings, spell)


def saving_plan(data: Any, settings: Mapping[str, Any], spell: Spell = str) -> Plan:
    # Saving runs no model, but it takes the same keys, and they are checked in the same way.
    return plan_of_one("corruption", nn.Identity, data, {"corruptions": "all", **settings}, spell)


def write_set(
    plan: Plan, to: str | os.PathLike[str], *, quiet: bool, evaluated: Plan | None = None, trust_pickle: bool = False
) -> Path:
    """With a plan that is `evaluated` too, the images and labels are the very ones that it evaluates."""
    (settings,), folder = plan.evaluations, Path(to).expanduser().absolute()
    assert isinstance(settings, CorruptionSettings)
    hardware, spec = choose_hardware(plan.device, plan.threads, plan.batch_size), plan.data_for(settings)
    if evaluated:
        _check_out(evaluated.out, folder)
        # Staging also refuses a plan that cannot run, before anything is written.
        (staged,) = stage(evaluated, hardware, trust_pickle=trust_pickle)
        assert isinstance(staged.evaluation, Corruption)
        originals, data = staged.evaluation.context.data, staged.evaluation.images.data
    else:
        names = given_names(plan.model_for(settings))
        originals = data = open_data(spec, seed=plan.seed, class_names=names, name_classes=True)
    saving = Saving(settings, originals, data, folder, plan.seed, hardware.device)
    # An evaluation gives the same warnings itself.
    for finding in () if evaluated else (*data.findings, *about_clean(data, spec, saving.corrupter)):
        if finding.level != "note":
            print(f"{finding.level}: {finding.message}", file=sys.stderr)
    with progress_bar("saving", saving.images, 0, quiet=quiet) as advance:
        saving.write(advance)
    return folder


def _check_out(out: Path | None, saved: Path) -> None:
    if out is None:
        return
    if out.resolve().is_relative_to(saved.resolve()) or saved.resolve().is_relative_to(out.resolve()):
        raise InputError("The saved set and the run need a folder each, side by side. Give another --save or --out.")
    RunFolder(out).check_free()
