"""The base of every view: what the command line, a page and the report all say of a run."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar, cast

from faultlens.core.base import Request
from faultlens.core.reports.text import classes
from faultlens.core.reports.text.facts import Fact, Table
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.text.requirements import RuleOutcome, rule_outcomes, warning_texts
from faultlens.core.reports.views import against_baseline
from faultlens.core.results.labels import data_label, model_label_of, short_id
from faultlens.core.results.studies import Metrics
from faultlens.core.store.act_log import ActLog
from faultlens.core.store.labelling import with_labels_so_far
from faultlens.core.store.run import Run

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.charts.chart import Chart
    from faultlens.core.reports.views.audit_subsets import Subset
    from faultlens.core.store.reviews import Tally

ResultT = TypeVar("ResultT", bound=Mapping[str, object])
Drawer: TypeAlias = "Callable[[pd.DataFrame], Chart | list[Chart]]"
Drawers: TypeAlias = "Mapping[str, Drawer]"  # by the table that each draws


class StudyView(Generic[ResultT]):
    """Words, tiles and charts for one run. Override what the study has; the rest stays empty.

    `title` and `charts` are asked of any run, and whatever reads `result` only of a finished one. A view never imports
    torch, and imports Plotly only inside the methods that draw, since computing and listing runs do without it.
    """

    has_own_failures: ClassVar[bool] = False  # its cases are what it found, to be reviewed and trained on
    is_pool: ClassVar[bool] = False  # and they come from one method, to be picked from or added to coverage
    charts_lead: ClassVar[bool] = False  # a report shows them before any image
    uses_given_model: ClassVar[bool] = True  # as it is, and not just its architecture

    def __init__(self, run: Run) -> None:
        self.run = run

    @classmethod
    def variant_for(cls, request: Request) -> "type[StudyView[Any]]":
        """Return the view for this request, where a study gives more than one kind of result."""
        return cls

    @cached_property
    def summary(self) -> dict[str, Any]:
        return with_labels_so_far(self.run, self.run.summary)

    @cached_property
    def result(self) -> ResultT:
        return cast(ResultT, self.summary)

    @property
    def labelled(self) -> bool:
        return bool(self.summary.get("labelled", True))

    @cached_property
    def tally(self) -> "Tally | None":
        """What reviewers made of the run's cases; None until one is judged."""
        if not ActLog(self.run).stamp():
            return None
        from faultlens.core.store.reviews import Reviews  # only now, since it loads pandas

        tally = Reviews(self.run).tally()
        return tally if tally.judged else None

    @cached_property
    def model_name(self) -> str:
        """The dashboard sets this and `data_name` to what its sidebar calls them."""
        return model_label_of(self.run)

    @cached_property
    def data_name(self) -> str:
        return data_label(self.run)

    def title(self) -> str:
        """Say what the run is, such as "Evaluation of lenet5"."""
        return f"{self.run.study.capitalize()} of {self.model_name}"

    def label(self) -> str:
        """Return the title, with what tells the run from others like it."""
        kind = self.run.parent.study if self.run.parent else "run"
        title = self.title()
        about = title if title.startswith(self.data_name) else f"{title} · {self.data_name}"
        return f"{about} · {kind} {short_id(self.run.id)}"

    def findings(self) -> Iterable[Finding]:
        """Say what the run found, the headline first, in words that follow from the numbers."""
        return ()

    def tiles(self) -> str:
        """Return the main figures as HTML."""
        return ""

    def metrics(self) -> Metrics:
        """Return the lesser figures. Those that `TERMS` explains are shown."""
        return {}

    def facts(self) -> Iterable[Fact]:
        """Return the main figures for a terminal."""
        return ()

    def text_blocks(self) -> Iterable[list[str]]:
        """Return lines that a terminal shows between the findings and the facts."""
        return ()

    def text_tables(self) -> Iterable[Table]:
        """Return the tables that a terminal and a Markdown report show."""
        yield from self.class_tables()
        yield from against_baseline.text_tables(self.run, self.summary.get("comparison"))

    def class_tables(self) -> Iterable[Table]:
        """Return each class's figures, if a class is guarded."""
        guarded = self.summary.get("guarded", ())
        return classes.class_table(self.summary.get("class_scores", {}), guarded) if guarded else ()

    def class_findings(self) -> Iterable[Finding]:
        return classes.guarded_findings(self.summary.get("class_scores", {}), self.summary.get("guarded", ()))

    def report_tables(self) -> Iterable[Table]:
        """Return the tables that only a written report has."""
        return ()

    def rule_outcomes(self) -> list[RuleOutcome]:
        """Return what became of each rule of its gate."""
        return rule_outcomes(self.summary)

    def warnings(self) -> list[str]:
        return warning_texts(self.summary)

    def drawers(self) -> Drawers:
        """Return what draws each table, in the order of showing."""
        return {}

    def charts(self, only: Collection[str] | None = None) -> "list[Chart]":
        """Draw the tables that the run has written so far, or `only` those."""
        drawers = self.drawers()
        names = [name for name in self.run.table_names() if name in drawers and (only is None or name in only)]
        return draw(drawers, {name: self.run.table(name) for name in names})

    def subset(self, key: str, cases: "pd.DataFrame") -> "Subset | None":
        """Return the cases that a link to Review names by `key`, from the table of all; None if it names none."""
        return None

    def report_opening(self) -> Iterable[str]:
        """Return the HTML that a report shows after the tiles, also of a run that has not finished."""
        return ()

    def report_failures(self) -> Iterable[str]:
        """Return the HTML that a report shows of the stored cases."""
        from faultlens.core.reports.markup import failures

        return failures.section(self.run, "Example failures")

    def report_parts(self) -> list[Run]:
        """Return the runs that get a section of their own in its report."""
        return []


def draw(drawers: Drawers, tables: "Mapping[str, pd.DataFrame]") -> "list[Chart]":
    charts: list[Chart] = []
    for name, drawer in drawers.items():
        if name in tables and len(tables[name]):
            drawn = drawer(tables[name])
            charts += drawn if isinstance(drawn, list) else [drawn]
    return charts
