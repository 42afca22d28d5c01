"""The call that makes a report."""

import os
from pathlib import Path

from stressmark.api.runs import Run
from stressmark.core.errors import InputError
from stressmark.core.files import writable, write_text
from stressmark.store.folder import RunFolder


def report(run: str | os.PathLike[str], *, to: str | os.PathLike[str] | None = None) -> Path:
    """Write a run's report from its folder alone, and return the file's path."""
    from stressmark.reporting.html import OPENING, render_report

    folder = RunFolder(Run(run).folder)
    path = folder.report_file if to is None else Path(to).expanduser()
    with writable(path):
        if path.exists() and path != folder.report_file and not _begins_with(path, OPENING):
            raise InputError(f"{path} exists, and is not an earlier report. Give --to another name.")
        write_text(path, render_report(folder))
    return path


def _begins_with(path: Path, text: str) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(2 * len(text)).lstrip().startswith(text)
