"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from stressmark.reporting.wording import printable


@contextmanager
def progress_bar(title: str, left: int, done: int, *, quiet: bool = False) -> Iterator[Callable[[int], None]]:
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left"),
        progress.TimeRemainingColumn(),
    )
    # A unit can take minutes, so the pace is taken over the whole run and not over the last half minute.
    bar = progress.Progress(
        *columns,
        console=Console(stderr=True),
        disable=quiet or not left,
        refresh_per_second=2,
        speed_estimate_period=float("inf"),
        redirect_stdout=False,
    )
    if bar.disable:
        yield lambda amount: None
        return
    with bar:
        task = bar.add_task(printable(title), total=left + done, completed=done)
        bar.advance(task, 0)
        yield lambda amount: bar.advance(task, amount)
