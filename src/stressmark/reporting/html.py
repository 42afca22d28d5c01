"""The report as one HTML file. The PDF and the Markdown are made from this page."""

from dataclasses import dataclass

from stressmark.core.results import Entry
from stressmark.reporting import (
    answers,
    box_metrics,
    corruption_words,
    detector_words,
    evasion_words,
    nist,
    plots,
    poisoning_words,
    speech_words,
    track_metrics,
    tracker_words,
    wording,
)
from stressmark.reporting.corruption import corruption_section
from stressmark.reporting.detector import detector_section
from stressmark.reporting.evasion import budget_plot, evasion_section
from stressmark.reporting.identities import identities, model_name, tested
from stressmark.reporting.inversion import inversion_section
from stressmark.reporting.naming import told_apart
from stressmark.reporting.pages import render_page
from stressmark.reporting.poisoning import poisoning_section
from stressmark.reporting.privacy import privacy_section, roc_plot
from stressmark.reporting.room import Room
from stressmark.reporting.speech import score_section, speech_section
from stressmark.reporting.tracker import tracker_section
from stressmark.reporting.training import training_plots
from stressmark.reporting.untested import untested
from stressmark.reporting.withholding import reported_results
from stressmark.store.folder import RunFolder

# What each topic's template shows beyond the entry's own figures.
SECTIONS = {
    "evasion": evasion_section,
    "speech": speech_section,
    "detector": detector_section,
    "tracker": tracker_section,
    "corruption": corruption_section,
    "poisoning": poisoning_section,
    "baddet": poisoning_section,
    "privacy": privacy_section,
    "inversion": inversion_section,
    "score": score_section,
}


@dataclass(frozen=True)
class Group:
    """One evaluation. A baseline has a row in its table, and no section."""

    entries: list[Entry]
    sections: list[tuple[Entry, object]]
    plot: str | None


def render_report(folder: RunFolder, *, samples: bool = True) -> str:
    """Without `samples`, it shows no picture, sound, transcript, file name or value of the user's data."""
    results = told_apart(reported_results(folder, samples=samples))
    room = Room.for_each(results.evaluations) if samples else Room()
    groups = [_group(folder, entries, room) for entries in results.groups()]
    return render_page(
        "report.html.jinja",
        results=results,
        groups=groups,
        samples=samples,
        answers=answers.answers(results),
        doubts=answers.doubts(results),
        undefended=answers.undefended,
        next_steps=answers.next_steps,
        threat_terms=nist.threat_terms,
        overview=_overview([group.entries[0] for group in groups if len(group.entries) == 1]),
        plan=folder.plan_file.read_text(encoding="utf-8") if folder.plan_file.is_file() else None,
        identities=identities(results),
        tested=tested(results),
        model_name=model_name,
        training_plots=training_plots(results.training) if results.training else [],
        untested=untested(results.evaluations),
        speech_tables=speech_words.tables(wording.compared_speech(results)),
        defenses_by_attack=poisoning_words.defenses_by_attack(results.evaluations),
        evasion_words=evasion_words,
        tracker_words=tracker_words,
        track_metrics=track_metrics,
        box_metrics=box_metrics,
        detector_words=detector_words,
        corruption_words=corruption_words,
    )


def _group(folder: RunFolder, entries: list[Entry], room: Room) -> Group:
    topic, anchor = wording.topic(entries[0]), f"e{entries[0].group}"
    sections = [
        (entry, SECTIONS[topic](folder, entry, f"{anchor}-{at}", room) if topic in SECTIONS and entry.table else None)
        for at, entry in enumerate(entries)
        if not entry.baseline
    ]
    if topic == "privacy":
        return Group(entries, sections, roc_plot(entries, anchor))
    return Group(entries, sections, budget_plot(folder, entries, anchor) if topic == "evasion" else None)


def _overview(entries: list[Entry]) -> str | None:
    """Draw the evaluations side by side, leaving out those whose robust accuracy is not to be quoted."""
    compared = [
        entry for entry in entries if wording.state(entry) == "done" and wording.headline(entry) == "robust_accuracy"
    ]
    if len(compared) < 2:
        return None
    titles = [wording.printable(wording.title(entry)) for entry in compared]
    clean, robust = ([entry.metrics[name] for entry in compared] for name in ("clean_accuracy", "robust_accuracy"))
    return plots.overview("overview", titles, clean, robust)
