"""`faultlens select`."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from faultlens.core.base import Caveat, Code, UserError, option
from faultlens.core.engine import Context, register
from faultlens.core.engine.kinds import registry
from faultlens.core.engine.kinds.selector import Selector
from faultlens.core.evaluation.picking import count_for, pick, surprise_of
from faultlens.core.methods.selection.strategies import BothEnds
from faultlens.core.results.studies import SelectResult
from faultlens.core.store import files
from faultlens.core.store.case_writer import CaseWriter
from faultlens.core.store.cases import CaseSet
from faultlens.core.store.locating import monitor_behind
from faultlens.core.store.reviews import Reviews
from faultlens.core.store.run import Run
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.picks_to_label import PickingSubject, load_pool, pick_to_label
from faultlens.core.studies.runner.study import Study
from faultlens.core.studies.runner.subject import ModelSubject, Subject

_COPIED_AT_ONCE = 128


@dataclass(frozen=True, kw_only=True)
class SelectSubject(Subject):
    source: Run
    cases: CaseSet


@register
class Select(Study[SelectSubject | PickingSubject]):
    """Which of a run's cases are worth keeping and training on?"""

    name = "select"
    title = "Select"
    method: Selector = option(BothEnds(), help="The strategy that picks the cases.")
    count: int | None = option(None, low=1, help="How many cases to pick. Auto goes by the share.")
    share: float = option(0.1, low=0, high=1, help="The share of the cases to pick, if no count is given.")
    exact: bool = option(False, help="For L2 cases, rank by the full FOL and not by the paper's shorter form.")

    def prepare(self, loader: Loader) -> SelectSubject | PickingSubject:
        run_id = loader.request.cases
        if run_id is None:
            raise UserError("select needs a run to pick from. `faultlens generate` makes one.")
        if monitor := monitor_behind(loader.workspace, run_id):
            if monitor.id != run_id:
                raise UserError(f"Run {run_id} holds picks to label. To pick more, give their source, {monitor.id}.")
            return load_pool(loader, monitor, self.method)
        return SelectSubject(loader=loader, source=loader.workspace.find(run_id), cases=loader.cases_of(run_id))

    def run(self, subject: SelectSubject | PickingSubject, ctx: Context, out: RunWriter) -> SelectResult:
        if isinstance(subject, PickingSubject):
            return pick_to_label(subject, self.method, self.count or count_for(self.share, len(subject.pool)), ctx, out)
        source = subject.source
        scored = self._scored(subject, ctx.phase(0, 0.8, "Scoring surprise"))
        pool = scored.assign(fol=scored["fol_exact"]) if self.exact else scored
        count = self.count or count_for(self.share, len(pool))
        ctx.warn(
            Caveat(Code.RUN_NOTE, f"{count:,} cases were asked for, but the run has only {len(pool):,}."),
            when=count > len(pool),
        )
        ctx.warn(
            Caveat(Code.RUN_NOTE, f"Run {source.id} did not finish, so these picks are from a part of it."),
            when=not source.is_done,
        )

        # Every strategy's picks are recorded, so that a page can compare them with each other and with chance.
        others = [cls() for cls in registry.classes() if issubclass(cls, Selector) and cls.name != self.method.name]
        picks = {
            selector.name: pick(selector, pool, count, ctx)
            for selector in (self.method, *others)
            if selector.score in pool
        }
        earlier = _earlier_picks(out, pool)
        if earlier is not None:
            picks[self.method.name] = earlier
        marks = {f"picked_by_{name}": np.isin(np.arange(len(pool)), rows) for name, rows in picks.items()}
        out.table("pool", pool[["case", "method", "fol", "zol"]].assign(**marks))

        Reviews(source).copy_to(out.run)
        if earlier is None:
            _copy(subject.cases, scored, picks[self.method.name], ctx.phase(0.8, 1, "Copying the picks"), out)
        return SelectResult(selected=len(out.run.cases()), pool=len(pool), method=self.method.name)

    def _scored(self, subject: SelectSubject, ctx: Context) -> pd.DataFrame:
        """Return the case table. Only a strategy that ranks by surprise needs the model, which may be gone."""
        if self.method.score in subject.cases.table:
            return subject.cases.table
        scorer = ModelSubject.load(subject.loader)
        surprise = surprise_of(scorer.model, subject.cases, replace(ctx, resources=scorer.resources))
        for note in scorer.resources.notes:
            ctx.warn(note)
        return subject.cases.table.join(surprise)


def _copy(cases: CaseSet, scored: pd.DataFrame, chosen: NDArray[np.int64], ctx: Context, out: RunWriter) -> None:
    as_found = scored.assign(label=scored["seed_label"]).drop(columns=["seed_label", "review", "note"])
    with CaseWriter(out.cases_folder(), cases.about) as writer:
        for start in range(0, len(chosen), _COPIED_AT_ONCE):
            ctx.check()
            rows = chosen[start : start + _COPIED_AT_ONCE]
            writer.add(cases.images(rows), cases.seeds(rows), as_found.iloc[rows])
            ctx.progress(start, len(chosen))


def _earlier_picks(out: RunWriter, pool: pd.DataFrame) -> NDArray[np.int64] | None:
    """Return the rows that this run picked before, if it is only being mended. Later verdicts would pick others."""
    with suppress(UserError):
        picked = out.run.cases()
        count = files.read_json(out.run.folder / "summary.json")["selected"]
        if len(picked) == count and all(map(files.is_whole, picked.folder.iterdir())):
            return np.flatnonzero(pool["case"].isin(picked.table["case"]))
    return None
