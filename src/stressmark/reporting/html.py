"""The report: one HTML file that needs no network and runs no script."""

from pathlib import PurePath

from jinja2 import Environment, PackageLoader, StrictUndefined

from stressmark.core.results import Entry
from stressmark.reporting import plots, wording
from stressmark.reporting.evasion import evasion_section
from stressmark.store.folder import RunFolder


def render_report(folder: RunFolder) -> str:
    results = folder.read_results()
    entries = results.evaluations
    sections = [
        evasion_section(folder, entry, f"e{position}") if entry.kind == "evasion" else None
        for position, entry in enumerate(entries, 1)
    ]
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["short"] = _short
    return pages.get_template("report.html.jinja").render(
        results=results,
        sections=sections,
        overview=_overview(entries),
        plan=folder.plan_file.read_text(encoding="utf-8") if folder.plan_file.is_file() else None,
        words=wording,
    )


def _overview(entries: list[Entry]) -> str | None:
    """Draw the evaluations side by side, leaving out those whose robust accuracy is not to be quoted."""
    compared = [entry for entry in entries if entry.status == "done" and wording.headline(entry) == "robust_accuracy"]
    if len(compared) < 2:
        return None
    titles = [f"{wording.printable(entry.name)} ({wording.budget(entry)})" for entry in compared]
    clean, robust = ([entry.metrics[name] for entry in compared] for name in ("clean_accuracy", "robust_accuracy"))
    return plots.overview("overview", titles, clean, robust)


def _short(source: str) -> str:
    """Return a path's last part, and any other source whole."""
    return PurePath(source).name if PurePath(source).is_absolute() else source
