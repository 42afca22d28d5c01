"""The call that scores saved predictions."""

import os
from typing import Any

from stressmark.api.keywords import plan_of_one
from stressmark.api.running import execute
from stressmark.api.runs import Run

Location = str | os.PathLike[str]


def score(
    predictions: Location,
    truth: Location | None = None,
    *,
    task: str,
    out: Location | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Measure saved `predictions` against the `truth`.

    For `detection`, they are COCO's results and annotations. For `transcription`, one table may hold both.
    For `tracking`, they are folders of MOTChallenge's or OTB's files.
    """
    keywords = {"task": task, "predictions": predictions, "truth": truth, "out": out, **settings}
    return execute(plan_of_one("score", None, None, keywords), quiet=quiet)
