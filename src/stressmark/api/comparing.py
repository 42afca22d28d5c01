"""The call that compares two runs."""

import os
from pathlib import Path

from stressmark.api.reports import format_of, page_as, write_report
from stressmark.api.runs import Run
from stressmark.comparison.comparing import Comparison, compare_runs
from stressmark.comparison.showing import render_comparison
from stressmark.core.errors import InputError
from stressmark.store.folder import RunFolder

AnyPath = str | os.PathLike[str]


def compare(
    a: AnyPath, b: AnyPath, *, to: AnyPath | None = None, allow_different: bool = False, samples: bool = True
) -> Comparison:
    """Test, on their common samples, how run `b` differs from run `a`. Each is a `Run` or its folder.

    Entries whose threat models differ are left out and named, and if none is left that raises `InputError`.
    `allow_different` compares them too, and marks them. `to` is a file for the comparison: .html, .pdf or .md.
    Without `samples`, neither it nor the result names or quotes a sample: those that changed are given by their rows.
    """
    if (format := format_of(to, None)) in ("junit", "csv"):
        raise InputError(f"{to}: a comparison is written as .html, .pdf or .md. For its figures, use --json.")
    comparison = compare_runs(
        *(RunFolder(Run(run).folder) for run in (a, b)), allow_different=allow_different, samples=samples
    )
    if to is not None:
        write_report(Path(to).expanduser(), format, lambda: page_as(render_comparison(comparison), format))
    return comparison
