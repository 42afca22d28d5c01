"""A run as a compact table, for a notebook."""

from collections.abc import Iterable
from html import escape

from stressmark.core.results import Entry, Results
from stressmark.reporting import figures, wording
from stressmark.reporting.naming import told_apart

HEADINGS = ("Evaluation", "Status", "Figure", "Value", "95% interval", "n")


def notebook_html(results: Results) -> str:
    """Return a fragment without styles or scripts of its own, so that it takes on the notebook's."""
    results = told_apart(results)
    parts = [f"<p>{_text(wording.training(results.training))}</p>"] if results.training else []
    parts.append(_table(HEADINGS, (row for entry in results.evaluations for row in _rows(entry))))
    if results.requirements:
        rows = (_cells("met" if check.met else "not met", wording.check(check)) for check in results.requirements)
        parts.append(_table(("Outcome", "Requirement"), rows))
    doubts = dict.fromkeys(
        f"<li>{finding.level}: {_text(wording.tagged(entries[0]))}: {_text(finding.message)}</li>"
        for entries in results.groups()
        for finding in wording.merged_findings(entries)
        if finding.level != "note"
    )
    return "\n".join(["<div>", *parts, *(["<ul>", *doubts, "</ul>"] if doubts else []), "</div>"])


def _rows(entry: Entry) -> list[str]:
    title = wording.title(entry) + ", for comparison" * entry.baseline
    names = dict.fromkeys(
        name for name in (wording.baseline_of(entry), wording.headline(entry)) if name in entry.metrics
    )
    if entry.status != "done" or not names:
        return [_cells(title, wording.state(entry)) + f'<td colspan="4">{_text(wording.verdict(entry))}</td>']
    rows: list[str] = []
    for name in names:
        metric, lead = entry.metrics[name], ("", "") if rows else (title, wording.state(entry))
        shown = figures.value(name, metric), figures.interval(name, metric), f"{metric.n:,}"
        rows.append(_cells(*lead, wording.label(entry, name), *shown))
    return rows


def _table(headings: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    return "\n".join(
        [f"<table><thead><tr>{head}</tr></thead><tbody>", *(f"<tr>{row}</tr>" for row in rows), "</tbody></table>"]
    )


def _cells(*texts: str) -> str:
    return "".join(f"<td>{_text(text)}</td>" for text in texts)


def _text(text: str) -> str:
    # A notebook typesets what stands between dollar signs, unless they are in different elements.
    return escape(wording.printable(text)).replace("$", "<span>$</span>")
