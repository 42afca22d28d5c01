"""The call that makes a report."""

import os
from pathlib import Path

from stressmark.api.runs import Run
from stressmark.core.files import writable, write_text
from stressmark.store.folder import RunFolder


def report(run: str | os.PathLike[str], *, to: str | os.PathLike[str] | None = None) -> Path:
    """Write a run's report from its folder alone, and return the file's path."""
    from stressmark.reporting.html import render_report

    folder = RunFolder(Run(run).folder)
    path = folder.report_file if to is None else Path(to).expanduser()
    page = render_report(folder)
    with writable(path):
        write_text(path, page)
    return path
