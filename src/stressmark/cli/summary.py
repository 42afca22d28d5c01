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
    "partial": "yellow",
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
        for entries in run.results.groups():
            _print_entries(results, entries)
    for entries in run.results.groups():
        for finding in wording.merged_findings(entries):
            if finding.level != "note" or not quiet:
                _say(problems, finding.level, f"{entries[0].name}: {finding.message}", COLOURS[finding.level])
    for check in run.requirements:
        if not check.met or not quiet:
            _say(problems, "met" if check.met else "not met", wording.check(check), "green" if check.met else "red")
    if not quiet:
        _say(problems if as_json else results, "Report", str(run.folder / "report.html"), "bold")
    return run.exit_code


def _print_entries(console: Console, entries: list[Entry]) -> None:
    first = entries[0]
    title = Text.assemble("\n", (wording.printable(first.name), "bold"))
    if len(entries) == 1:
        title.append(f"  {wording.printable(wording.variant(first))}  ").append(_state(first))
    console.print(title, soft_wrap=True)
    table = _figures(first) if len(entries) == 1 else _variants(entries)
    if table.rows:
        console.print(table)
    for line in (*wording.defense_times(entries), wording.cost(entries)):
        console.print(Text(f"  {wording.printable(line)}"), soft_wrap=True)
    console.print()


def _figures(entry: Entry) -> Table:
    table = _table("figure", "value", "95% interval", "n")
    for name, metric in entry.metrics.items():
        if metric.value is not None and name in wording.MEANINGS:
            table.add_row(name, wording.value(name, metric), wording.interval(name, metric), f"{metric.n:,}")
    return table


def _variants(entries: list[Entry]) -> Table:
    name = wording.common_headline(entries)
    names = [one for one in ("certified_accuracy",) if one in entries[0].metrics]
    table = _table(
        f"n = {entries[0].samples:,}",
        "clean",
        name.partition("_")[0],
        "95% interval",
        *(one.partition("_")[0] for one in names),
        "status",
    )
    for entry in entries:
        clean, figure, *others = (wording.figure(entry, one) for one in ("clean_accuracy", name, *names))
        interval = wording.interval(name, entry.metrics[name]) if figure else ""
        table.add_row(Text(wording.printable(wording.variant(entry))), clean, figure, interval, *others, _state(entry))
    return table


def _table(*titles: str) -> Table:
    table = Table(*titles, box=box.SIMPLE_HEAD, collapse_padding=True)
    table.columns[0].overflow = "fold"
    for column in table.columns[1:]:
        column.justify, column.no_wrap = "right", True
    return table


def _state(entry: Entry) -> Text:
    return Text(wording.state(entry), COLOURS[wording.state(entry)])


def _say(console: Console, label: str, message: str, style: str) -> None:
    console.print(Text.assemble((f"{label}: ", style), wording.printable(message)), soft_wrap=True)
