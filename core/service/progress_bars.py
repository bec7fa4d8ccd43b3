"""A run's progress, shown in a terminal or in a notebook."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tqdm import tqdm

from faultlens.core.reports.markup import notebook
from faultlens.core.reports.text.terminal import printable
from faultlens.core.service import kernel
from faultlens.core.studies.runner.progress import Listener, Progress

_LOG_EVERY = 5  # seconds
_MOMENT = 1.0  # seconds, for which a run shows nothing
_REDRAW_EVERY = 0.25  # seconds; Jupyter drops the output of a cell that sends too much
_ALMOST_DONE = 0.9999


def library_bar(wanted: bool | None) -> AbstractContextManager[Listener]:
    """Return the bar that suits where this program runs. Unless it is wanted, only a notebook gets one."""
    if kernel.is_running() and wanted in (None, True):
        return notebook_bar()
    return terminal_bar() if wanted else nullcontext(lambda progress: None)


@contextmanager
def notebook_bar() -> Iterator[Listener]:
    """Show one bar that is redrawn in place, and is gone at the end. It needs no widget extension."""
    started = time.monotonic()
    due = started + _MOMENT
    estimates: list[str] = []
    output = kernel.Output()

    def show(progress: Progress) -> None:
        nonlocal due
        now = time.monotonic()
        if progress.is_estimate:
            estimates.append(progress.stage)
        elif now < due:
            return
        due = now + _REDRAW_EVERY
        stage = "" if progress.is_estimate else progress.stage
        clock = tqdm.format_interval(now - started)
        bar = notebook.progress_bar(progress.done, clock, stage, [progress.headline, *progress.findings, *estimates])
        output.show({"text/html": bar, "text/plain": printable(f"{progress.done:.0%} {progress.stage}")})

    try:
        yield show
    finally:
        output.clear()


@contextmanager
def terminal_bar() -> Iterator[Listener]:
    """Show a bar on standard error once the work has taken a moment; where that is a log, a line now and then.

    A result that is known early stands beside the progress, and gets a line of its own when it is settled. So does
    each finding of an audit, when its check ends.
    """
    layout = "{percentage:3.0f}% |{bar:30}| {elapsed} {desc}"
    started = time.monotonic()
    logged = started
    headline = ""  # the last that has had a line
    findings_shown = 0
    with tqdm(total=1.0, bar_format=layout, delay=_MOMENT, miniters=0, leave=False, disable=None) as bar:

        def show(progress: Progress) -> None:
            nonlocal logged, headline, findings_shown
            now = time.monotonic()
            is_first = not headline and bar.disable
            if progress.headline != headline and (progress.is_settled or is_first) and now - started > _MOMENT:
                headline = progress.headline
                bar.write(printable(f"So far: {headline}"), file=sys.stderr)
            if now - started > _MOMENT and not progress.is_estimate:
                for finding in progress.findings[findings_shown:]:
                    bar.write(printable(f"Found: {finding}"), file=sys.stderr)
                findings_shown = len(progress.findings)
            standing = "" if progress.is_settled else progress.headline
            words = printable(f"{standing} {progress.stage}".strip())
            if progress.is_estimate:
                bar.write(progress.stage, file=sys.stderr)
            elif not bar.disable:
                bar.set_description_str(words, refresh=False)
                bar.update(max(0.0, min(progress.done, _ALMOST_DONE) - bar.n))
            elif now - logged > _LOG_EVERY:
                logged = now
                print(f"{progress.done:4.0%} {words}", file=sys.stderr, flush=True)

        yield show
