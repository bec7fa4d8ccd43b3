"""Charts and findings, kept while their run and its verdicts stay the same: building takes far longer than showing."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from faultlens.core.reports.charts.chart import Chart
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.lookup import findings_of, view_of
from faultlens.core.store.act_log import ActLog
from faultlens.core.store.run import Run
from faultlens.dashboard.server import state

T = TypeVar("T")


def stamp(run: Run) -> tuple[int, ...]:
    """Return something that changes whenever the run has more to show."""
    stamps = []
    for part in (run, *run.parts().values()):
        for name in ("cases", "tables", "summary.json"):
            with suppress(OSError):
                stamps.append((part.folder / name).stat().st_mtime_ns)
    return tuple(stamps)


def once(key: object, draw: Callable[[], T], *runs: Run) -> T:
    """Return what `draw` makes of these runs. Nothing may change it afterwards, since every visitor gets the same."""
    versions = [(run.id, run.status, stamp(run), ActLog(run).stamp()) for run in runs]
    return state.server().drawn.get((key, *versions), draw)


def charts(run: Run, only: Collection[str] | None = None) -> list[Chart]:
    return once(repr(only), lambda: view_of(run).charts(only), run)


def findings(run: Run) -> list[Finding]:
    return once("findings", lambda: findings_of(run), run)
