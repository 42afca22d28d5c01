"""What a command prints when a run has ended."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stressmark.api.runs import Run
from stressmark.core.results import Entry
from stressmark.reporting import wording
from stressmark.store.folder import results_json

COLOURS = {
    "done": "green",
    "inconclusive": "yellow",
    "failed": "red",
    "note": "cyan",
    "warning": "yellow",
    "error": "red",
}


def show(run: Run, *, as_json: bool, quiet: bool) -> int:
    """Print the results, and return the exit code. Warnings and unmet requirements are printed even when `quiet`."""
    results, problems = (Console(file=file, highlight=False) for file in (sys.stdout, sys.stderr))
    if as_json:
        print(results_json(run.results), end="")
    elif not quiet:
        for entry in run.evaluations:
            _print_entry(results, entry)
    for entry in run.evaluations:
        for finding in entry.findings:
            if finding.level != "note" or not quiet:
                _say(problems, finding.level, f"{entry.name}: {finding.message}", COLOURS[finding.level])
    for check in run.requirements:
        if not check.met or not quiet:
            _say(problems, "met" if check.met else "not met", wording.check(check), "green" if check.met else "red")
    if not quiet:
        _say(problems if as_json else results, "Report", str(run.folder / "report.html"), "bold")
    return run.exit_code


def _print_entry(console: Console, entry: Entry) -> None:
    title = Text.assemble(
        "\n", (wording.printable(entry.name), "bold"), f"  {wording.printable(wording.budget(entry))}  "
    )
    console.print(title.append(entry.status, COLOURS[entry.status]), soft_wrap=True)
    table = Table("figure", "value", "95% interval", "n", box=box.SIMPLE_HEAD, caption_justify="left")
    for column in table.columns[1:]:
        column.justify = "right"
    for name, metric in entry.metrics.items():
        if metric.value is not None and wording.is_rate(name):
            table.add_row(name, wording.value(name, metric), wording.interval(name, metric), f"{metric.n:,}")
    if table.rows:
        console.print(table)
    console.print(f"  {wording.cost(entry)}\n", soft_wrap=True)


def _say(console: Console, label: str, message: str, style: str) -> None:
    console.print(Text.assemble((f"{label}: ", style), wording.printable(message)), soft_wrap=True)
