import re
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from pypdf import PdfReader

import stressmark
from stressmark.core.settings import format_budget
from stressmark.core.titles import numbered
from stressmark.reporting.naming import told_apart
from stressmark.reporting.outline import outline
from stressmark.reporting.wording import tagged
from stressmark.testing import assert_meets
from tests.exact import images_for, small_cnn

FGSM = {"kind": "evasion", "eps": "1/255", "attack": "fgsm"}
CONTRAST = {"kind": "corruption", "corruptions": ["contrast"]}
EVALUATIONS = [FGSM, FGSM | {"eps": "8/255"}, FGSM | {"attack": "pgd", "steps": 2}, FGSM, CONTRAST, CONTRAST]
NAMES = ["linf #1", "linf #2", "linf #3", "linf #4", "corruption #5", "corruption #6"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model = small_cnn()
    plan = {"model": {"source": model}, "data": {"source": images_for(model)}, "evaluations": EVALUATIONS}
    plan["require"] = ["linf.robust_accuracy > 1"]
    return stressmark.run(plan, out=tmp_path_factory.mktemp("namesakes"), keep_examples=0, quiet=True)


def test_a_name_is_numbered_only_if_it_looks_like_another():
    assert numbered(["a", "b", "a\a"]) == ["a #1", "b", "a\a #3"]
    assert numbered(["a", "a", "a #2"]) == ["a #1", "a #2", "a #2 #3"]


def test_namesakes_say_how_they_differ_and_are_stored_as_they_were(run):
    shown = [tagged(entry) for entry in told_apart(run.results).evaluations]
    assert [("8/255" in one, "pgd" in one) for one in shown[:3]] == [(False, False), (True, False), (False, True)]
    assert shown[4:] == NAMES[4:]
    assert [entry.name for entry in run.evaluations] == ["linf"] * 4 + ["corruption"] * 2
    assert [check.evaluation for check in run.requirements] == ["linf"] * 4


def test_a_setting_of_the_attack_tells_namesakes_apart(run):
    first = run.evaluations[2]
    longer = first.settings | {"attack": [first.settings["attack"][0] | {"steps": 50}]}
    both = [first, first.model_copy(update={"group": 4, "settings": longer})]
    shown = told_apart(run.results.model_copy(update={"evaluations": both})).evaluations
    assert [*map(tagged, shown)] == ["linf #1 [steps 2]", "linf #2 [steps 50]"]


def test_a_budget_keeps_its_grey_levels():
    assert [*map(format_budget, (0.25 / 255, 0.1 / 255, 0.03125, 1e-14))] == ["0.25/255", "0.1/255", "0.03125", "1e-14"]


def test_each_link_has_the_name_of_the_section_that_it_leads_to(run):
    page = (run.folder / "report.html").read_text("utf-8")
    links = re.findall(r'<a href="#e(\d)">([^<]*)', page)
    assert {group for group, _ in links} == set("123456")
    assert all(text.startswith(NAMES[int(group) - 1]) for group, text in links)
    assert re.findall(r'<section id="e\d">\s*<h2>(\w+ #\d)', page) == NAMES
    assert not re.search(r"linf(?! #\d|\.robust)", outline(page.partition('<section id="again">')[0] + "</main>").text)


def test_the_other_formats_tell_namesakes_apart(run):
    cases = ElementTree.parse(stressmark.report(run, format="junit")).findall(".//testcase")
    assert len({(case.get("classname"), case.get("name")) for case in cases}) == len(cases) == 10
    texts = [stressmark.report(run, format=one).read_text("utf-8").replace("\\#", "#") for one in ("md", "csv")]
    texts += ["".join(page.extract_text() for page in PdfReader(stressmark.report(run, format="pdf")).pages)]
    texts += [repr(run), run._repr_html_(), " ".join(pair.title for pair in stressmark.compare(run, run).pairs)]
    assert all(name in text.replace("\u200b", "") for text in texts for name in NAMES)
    with pytest.raises(AssertionError, match=r"(?s)\(linf #1, .*\(linf #4, "):
        assert_meets(run)


def test_a_check_that_was_stored_without_its_group_is_never_given_to_the_wrong_evaluation(run):
    old = [check.model_copy(update={"group": None}) for check in run.requirements]
    checks = told_apart(run.results.model_copy(update={"requirements": old})).requirements
    assert [check.evaluation for check in checks] == ["linf", "linf #2", "linf", "linf"]


def test_the_terminal_tells_namesakes_apart(tmp_path, command):
    (tmp_path / "net.py").write_text("from tests.exact import small_cnn\n")
    np.savez(tmp_path / "set.npz", **dict(zip("xy", images_for(small_cnn()), strict=True)))
    plan = {"model": {"source": "net.py:small_cnn"}, "data": {"source": "set.npz"}, "evaluations": [FGSM, FGSM]}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan | {"require": "robust_accuracy > 1"}))
    ended = command("run", tmp_path / "plan.yaml", "--out", tmp_path / "run")
    assert re.findall(r"(?m)^linf.*?(?=  )", ended.out) == NAMES[:2]
    assert re.findall(r"not met: .*\((linf #\d)", ended.err) == NAMES[:2]
    checked = command("verify", tmp_path / "run", "--model", f"{tmp_path}/net.py:small_cnn")
    assert all(name in checked.out for name in NAMES[:2])
