"""The names that the pages for newcomers from other tools give as ours."""

import pkgutil
import re
from inspect import getsource

import pytest
import typer

import stressmark
from stressmark.api.shipped import shipped_plans
from stressmark.cli.main import app
from stressmark.core.registry import ATTACKS, AUDITS, CORRUPTIONS, DEFENSES, EVALUATIONS, MODELS, READERS
from stressmark.core.results import Entry
from stressmark.data.armory.sets import SETS, set_name
from stressmark.evaluations.evasion.speech import figures as speech
from stressmark.evaluations.poisoning.detection import figures as baddet
from stressmark.evaluations.poisoning.settings import OF_ATTACK, POISON_DEFENSES
from stressmark.runner.plan import Plan
from tests.manual.pages import ROOT, table_rows
from tools.metrics import metric_groups

ROWS = table_rows(ROOT / "docs" / "coverage.md")[1:]
# Only the hub could confirm these. The first is loaded by the tests of speech.
ON_THE_HUB = ("facebook/wav2vec2-base-960h", "facebook/hubert-large-ls960-ft")


def names_in(cell):
    return re.findall(r"`([^`]+)`", cell)


def is_model(name):
    scheme, _, bare = name.partition(":")
    if scheme == "torchvision":
        return bare in pytest.importorskip("torchvision").models.list_models()
    return bare in {"builtin": MODELS.names(), "hf": ON_THE_HUB}[scheme]


def is_attack(name):
    library, _, bare = name.partition(":")
    modules = {"art": "art.attacks.evasion", "foolbox": "foolbox.attacks"}
    return hasattr(pytest.importorskip(modules[library]), bare) if bare else name in ATTACKS.names()


def is_command(text):
    name, *flags = text.split()
    return set(flags) <= {flag for one in typer.main.get_command(app).commands[name].params for flag in one.opts}


def metrics():
    """Those that a requirement may name, and some that only inform."""
    gated = {name for _, _, names in metric_groups() for name in names}
    return gated | {f"{prefix}_map" for prefix in baddet.SETS} | {*re.findall(r'metrics\["(\w+)"', getsource(speech))}


def keys():
    blocks = (Plan, *(EVALUATIONS.get(kind).settings_class for kind in EVALUATIONS.names()))
    return {key for block in blocks for key in block.model_fields}


EXISTS = {
    "Scenario": lambda name: name in shipped_plans(),
    "Class": pkgutil.resolve_name,
    "Key": lambda name: name in keys(),
    "Data": lambda name: set_name(name) in SETS or name in READERS.names(),
    "Model": is_model,
    "Attack": is_attack,
    "Poison": lambda name: name in OF_ATTACK,
    "Defence": lambda name: name in DEFENSES.names(),
    "Poison defence": lambda name: name in POISON_DEFENSES,
    "Metric": lambda name: name in metrics(),
    "Entry": lambda name: name in Entry.model_fields,
    "Command": is_command,
    "Corruption": lambda name: name in CORRUPTIONS.names(),
    "Audit": lambda name: name in AUDITS.names(),
    "Evaluation": lambda name: name in EVALUATIONS.names(),
}


@pytest.mark.parametrize("kind", dict.fromkeys(row[1] for row in ROWS))
def test_each_name_in_the_table_exists(kind):
    cells = [names_in(row[3]) for row in ROWS if row[1] == kind]
    assert all(cells)
    assert [name for names in cells for name in names if not EXISTS[kind](name)] == []


def test_no_two_rows_give_the_same_names():
    given = [(row[0], row[1], row[3]) for row in ROWS]
    assert [one for one in given if given.count(one) > 1] == []


def test_each_shipped_plan_is_in_the_table():
    assert {name for row in ROWS if row[1] == "Scenario" for name in names_in(row[3])} == {*shipped_plans()} - {
        "starter"
    }


def test_each_pair_of_attacks_on_the_page_for_art_exists():
    art = pytest.importorskip("art.attacks")
    theirs = {*dir(art.evasion), *dir(art.poisoning), *dir(art.inference.membership_inference)}
    ours = {*ATTACKS.names(), *OF_ATTACK, *stressmark.list_parts("audits")["audits"], "art:ClassName"}
    rows = [row for row in table_rows(ROOT / "docs" / "art.md") if len(row) == 2]
    assert rows
    assert {name for row in rows for name in names_in(row[0])} <= theirs
    assert {name for row in rows for name in names_in(row[1])} <= ours
