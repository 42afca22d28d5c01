"""Results as CSV: a row for each figure of each entry."""

import csv
import io

from stressmark.core.results import Metric, Results
from stressmark.reporting import wording
from stressmark.reporting.naming import told_apart

COLUMNS = ("evaluation", "kind", "variant", "baseline", "status", "metric", *Metric.model_fields, "title")


def render_csv(results: Results) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for entry, shown in zip(results.evaluations, told_apart(results).evaluations, strict=True):
        about = (wording.tagged(entry), entry.kind, wording.variant(entry), entry.baseline, wording.state(entry))
        for name, metric in entry.metrics.items():
            writer.writerow(map(_inert, (*about, name, *metric.model_dump().values(), wording.title(shown))))
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
