"""What must hold for the outputs of a run of any kind and task."""

import re
import tempfile
from pathlib import Path

import pytest

import stressmark

MISCOUNTED = re.compile(r"(?<![\w.,/-])1 (?:\w+ )?(?:sample|clip|image|video|record|example|step|thread|time|seed)s\b")


def assert_every_output_works(run, *, private=()):
    """`private` has text of the samples, which the full report shows."""
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("bare.html", "bare.xml"):
            page = stressmark.report(run, to=Path(scratch, name), samples=False).read_text("utf-8")
            assert not [part for part in ("data:image", "data:audio", *private) if part in page]
        text = stressmark.report(run, to=Path(scratch, "report.md")).read_text("utf-8")
        assert "base64" not in text
        assert not MISCOUNTED.findall(text)
        assert stressmark.report(run, to=Path(scratch, "report.pdf")).read_bytes().startswith(b"%PDF")
        same = stressmark.compare(run, run, to=Path(scratch, "same.html"), samples=False)
        assert not [part for part in private if part in Path(scratch, "same.html").read_text("utf-8")]
    assert len(same.pairs) >= sum(not entry.baseline for entry in run.evaluations)
    assert not same.left_out
    for pair in (pair for pair in same.pairs if pair.is_usable):
        assert pair.changes
        assert not pair.worse
        for change in pair.changes:
            assert (change.difference, change.verdict) == (0, "unclear")
            if change.metric in pair.a.metrics:
                assert change.a == pytest.approx(pair.a.metrics[change.metric].value)
