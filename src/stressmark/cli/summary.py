"""What a command prints when a run has ended."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stressmark.api.runs import Run
from stressmark.core.results import Entry, Finding, Metric
from stressmark.evaluations.privacy.figures import CONTRACT as PRIVACY_FIGURES
from stressmark.reporting import poisoning_words, speech_words, wording
from stressmark.reporting.figures import interval, percent, value
from stressmark.reporting.naming import told_apart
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


def show(run: Run, *, as_json: bool, quiet: bool) -> None:
    """Print the results. Warnings and unmet requirements are printed even when `quiet`."""
    results, problems = (Console(file=file, highlight=False) for file in (sys.stdout, sys.stderr))
    shown, training = told_apart(run.results), run.results.training
    if as_json:
        print(results_json(run.results), end="", flush=True)
    elif not quiet:
        if training:
            say(results, "training", wording.training(training), "bold")
        speech = wording.compared_speech(shown)
        for entries in (entries for entries in shown.groups() if entries[0] not in speech):
            _print_entries(results, entries)
        _print_speech(results, speech)
    findings = [("training", one) for one in (training.findings if training else ())]
    findings += [
        (wording.tagged(entries[0]), one) for entries in shown.groups() for one in wording.merged_findings(entries)
    ]
    places: dict[Finding, list[str]] = {}
    for name, finding in findings:
        places.setdefault(finding, []).append(name)
    for finding, (name, *others) in places.items():
        if finding.level != "note" or not quiet:
            where = f"{name} and {len(others)} more" if others else name
            say(problems, finding.level, f"{where}: {finding.message}", COLOURS[finding.level])
    for check in shown.requirements:
        if not check.met or not quiet:
            say(problems, "met" if check.met else "not met", wording.check(check), "green" if check.met else "red")


def show_files(run: Run, *, as_json: bool, quiet: bool) -> int:
    """Say where the weights and the report are, and return the exit code."""
    console, training = Console(file=sys.stderr if as_json else sys.stdout, highlight=False), run.results.training
    if not quiet and training and training.best_epoch:
        say(console, "Weights", str(run.folder / training.settings["best"]), "bold")
    if not quiet:
        say(console, "Report", str(run.folder / "report.html"), "bold")
    return run.exit_code


def _print_entries(console: Console, entries: list[Entry]) -> None:
    first = entries[0]
    title = Text.assemble("\n", (wording.printable(wording.tagged(first, beside_variant=len(entries) == 1)), "bold"))
    if len(entries) == 1:
        title.append(f"  {wording.printable(wording.variant(first))}  ").append(_state(first))
    console.print(title, soft_wrap=True)
    compared = {"privacy": _audits, "poisoning": _poisonings}.get(first.kind, _variants)
    table = _figures(first) if len(entries) == 1 else compared(entries)
    if wording.topic(first) == "corruption" and first.status != "failed":
        console.print(_cells(first))
    if wording.topic(first) == "detector_corruption" and wording.figure(first, "corruption_map"):
        console.print(_precisions(first))
    if wording.topic(first) in ("detector", "tracker") and len(entries) == 1 and first.status != "failed":
        console.print(_versions(first))
    if table.rows:
        console.print(table)
    said = [wording.verdict(wording.weakest(entries))] if first.kind == "privacy" else []
    said += dict.fromkeys(map(wording.conditions, entries)) if first.kind == "poisoning" else ()
    said += _without_interval(first) if len(entries) == 1 else []
    for line in (*said, *wording.defense_times(entries), wording.cost(entries)):
        console.print(Text(f"  {wording.printable(line)}"), soft_wrap=True)
    console.print()


def _print_speech(console: Console, entries: list[Entry]) -> None:
    for title, headings, rows in speech_words.tables(entries):
        table = plain_table(*(heading.replace(" ", "\n") for heading in headings))
        for row in rows:
            table.add_row(*(Text(wording.printable(cell)) for cell in row))
        console.print(Text(f"\n{title}", "bold"), table)
    if entries:
        console.print(f"  Each WER is a mean over clips. {wording.cost(entries)}\n", soft_wrap=True)


def _figures(entry: Entry) -> Table:
    table = plain_table("figure", "value", "95% interval", "n")
    for name, metric in wording.explained(entry).items():
        title = f"{name} (subset)" if "subset" in wording.label(entry, name) else name
        table.add_row(title, value(name, metric), _ends(name, metric), f"{metric.n:,}")
    return table


def _ends(name: str, metric: Metric) -> str:
    # A reason in place of the interval would crowd out the other columns.
    return "none" if metric.low is None or metric.high is None else interval(name, metric)


def _without_interval(entry: Entry) -> list[str]:
    lacking = {name: one.reason for name, one in wording.explained(entry).items() if one.low is None and one.reason}
    # Of several reasons, the last is about the interval.
    names: dict[str, list[str]] = {}
    for name, reason in lacking.items():
        names.setdefault(reason.rpartition("; ")[2], []).append(name)
    return [f"{', '.join(some)} {'have' if some[1:] else 'has'} no interval: {why}." for why, some in names.items()]


def _cells(entry: Entry) -> Table:
    severities = [str(one["severity"]) for one in entry.details["severities"]]
    table = plain_table("error by severity" if entry.data["labelled"] else "changed answers", *severities, "mean")
    for one in entry.details["corruptions"]:
        shares = (percent(cell["value"]) for cell in (*one["by_severity"], one["error"]))
        table.add_row(Text(wording.printable(one["name"]) + ("" if one["in_mean"] else " (extra)")), *shares)
    return table


def _precisions(entry: Entry) -> Table:
    table = plain_table("mAP by severity", *map(str, entry.details["levels"]), "mean")
    for one in entry.details["corruptions"]:
        name, mean = wording.printable(one["name"]), wording.figure(entry, f"{one['name']}_map")
        table.add_row(Text(name + ("" if one["in_mean"] else " (extra)")), *map(percent, one["map"]), mean)
    return table


def _versions(entry: Entry) -> Table:
    words = wording.KINDS[wording.topic(entry)]
    versions = words.versions(entry)
    table = plain_table(f"n = {entry.samples:,}", *versions, "95% interval")
    for name in words.compared(entry):
        shown = (wording.figure(entry, f"{version}_{name}") for version in versions)
        table.add_row(name, *shown, _ends(name, entry.metrics[f"adversarial_{name}"]))
    return table


def _audits(entries: list[Entry]) -> Table:
    table = plain_table(f"n = {entries[0].samples:,}", "AUC", "95% interval", "TPR@1%", "TPR@0.1%", "ε ≥", "status")
    for entry in entries:
        auc, *others = (wording.figure(entry, name) or "n/a" for name in PRIVACY_FIGURES)
        ends = _ends("auc", entry.metrics["auc"]) if entry.status != "failed" else ""
        table.add_row(wording.variant(entry), auc, ends, *others, _state(entry))
    return table


def _poisonings(entries: list[Entry]) -> Table:
    success, others = "attack_success_rate", ("control_success_rate", "poison_recall", "clean_data_lost")
    aimed = max(entry.metrics[success].n for entry in entries)
    baseline = "clean map_50" if wording.topic(entries[0]) == "baddet" else "clean"
    table = plain_table(f"n = {aimed:,}", baseline, "success", "95% interval", "control", "caught", "lost")
    for entry in entries:
        clean, figure, *rest = (wording.figure(entry, name) for name in (wording.baseline_of(entry), success, *others))
        title = Text(wording.printable(poisoning_words.short_variant(entry)) + " (partial)" * entry.partial)
        if entry.status == "done":
            table.add_row(title, clean, figure, _ends(success, entry.metrics[success]), *rest)
        else:
            table.add_row(title, clean, "", _state(entry))
    return table


def _variants(entries: list[Entry]) -> Table:
    name = wording.common_headline(entries)
    further = ("certified_accuracy", "control_accuracy", name.replace("adversarial", "control"))
    names = [one for one in further if one in entries[0].metrics and one != name]
    about = f"{name.removeprefix('adversarial_')}, " if name.startswith("adversarial_") else ""
    table = plain_table(
        f"{about}n = {entries[0].samples:,}",
        "clean",
        "success" if name == "attack_success_rate" else name.partition("_")[0],
        "95% interval",
        *(one.partition("_")[0] for one in names),
        "status",
    )
    for entry in entries:
        clean, figure, *others = (wording.figure(entry, one) for one in (wording.baseline_of(entry), name, *names))
        ends = _ends(name, entry.metrics[name]) if figure else ""
        table.add_row(Text(wording.printable(wording.variant(entry))), clean, figure, ends, *others, _state(entry))
    return table


def plain_table(*titles: str) -> Table:
    table = Table(*titles, box=box.SIMPLE_HEAD, collapse_padding=True)
    table.columns[0].overflow = "fold"
    for column in table.columns[1:]:
        column.justify, column.no_wrap = "right", True
    return table


def _state(entry: Entry) -> Text:
    return Text(wording.state(entry), COLOURS[wording.state(entry)])


def say(console: Console, label: str, message: str, style: str) -> None:
    console.print(Text.assemble((f"{label}: ", style), wording.printable(message)), soft_wrap=True)
