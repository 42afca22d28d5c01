"""Results as JUnit XML: a test case for each entry and for each requirement."""

import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from stressmark.core.results import Finding, Results, Status
from stressmark.reporting import wording
from stressmark.reporting.naming import told_apart

_NOT_XML = re.compile("[^\t\n -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def render_junit(results: Results) -> str:
    """It has an error or a failure exactly if the run's exit code is not 0."""
    results, root = told_apart(results), Element("testsuites", name="stressmark")
    evaluations = SubElement(root, "testsuite", name="evaluations")
    if training := results.training:
        _case(
            evaluations,
            "training",
            "training",
            training.cost.seconds,
            training.status,
            wording.training(training),
            training.findings,
        )
    for entry in results.evaluations:
        names = (
            wording.tagged(entry, beside_variant=True),
            wording.variant(entry) + " (for comparison)" * entry.baseline,
        )
        _case(evaluations, *names, entry.cost.seconds, entry.status, wording.verdict(entry), entry.findings)
    requirements = SubElement(root, "testsuite", name="requirements")
    for check in results.requirements:
        # Without the figure, so that a case keeps its name from run to run.
        case = SubElement(requirements, "testcase", classname=check.requirement, name=wording.checked(check), time="0")
        SubElement(case, "system-out" if check.met else "failure").text = wording.check(check)
        if not check.met:
            case[0].set("message", wording.check(check))
    for part in (evaluations, requirements, root):
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        part.attrib |= {name: str(len(part.findall(f".//{tag}"))) for name, tag in counts.items()}
    ElementTree.indent(root)
    return _NOT_XML.sub(" ", ElementTree.tostring(root, "utf-8", xml_declaration=True).decode()) + "\n"


def _case(
    suite: Element, group: str, name: str, seconds: float, status: Status, said: str, findings: list[Finding]
) -> None:
    case = SubElement(suite, "testcase", classname=group, name=name, time=f"{seconds:.3f}")
    lines = "\n".join([said, *(f"{one.level}: {one.message}" for one in findings)])
    if status == "done":
        SubElement(case, "system-out").text = lines
    else:
        SubElement(case, "error", message=said, type=status).text = lines
