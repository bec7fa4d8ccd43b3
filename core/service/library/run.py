"""A run as the library hands it out: with class names, Plotly figures, and a drawing for a notebook."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from faultlens.core.base.schema import MethodSchema
from faultlens.core.reports.views import notebook
from faultlens.core.reports.views.lookup import view_of
from faultlens.core.reports.views.study_view import StudyView
from faultlens.core.service import kernel
from faultlens.core.service.library.cases import Cases, with_class_names
from faultlens.core.store.labelling import with_labels_so_far
from faultlens.core.store.run import Run as StoredRun

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_TABLES_OF_IMAGES = ("images", "suspects")


def described_methods() -> list[MethodSchema]:
    from faultlens.core.engine.kinds import registry  # only here, so that an export needs no torch

    return list(registry.schemas())


class Run(StoredRun):
    """One run of a study. `summary` is its result, with the keys of the command's `--json`.

    In a notebook it draws its findings, its main chart and a few cases.
    """

    @property
    def summary(self) -> dict[str, Any]:
        """The result. Until the run is done it holds no figure. A monitor's follows the labels as they are given."""
        return with_labels_so_far(self, super().summary)

    def table(self, name: str) -> pd.DataFrame:
        """Return one of `table_names()`. In `images` and `suspects`, each label and prediction also has its name."""
        table = super().table(name)
        classes = self.env.get("model", {}).get("classes") if name in _TABLES_OF_IMAGES else None
        return with_class_names(table, classes) if classes else table

    def cases(self) -> Cases:
        """Return the failures stored so far."""
        return Cases(self.folder / "cases", super().cases().made)

    def parts(self) -> dict[str, "Run"]:  # type: ignore[override]  # each dict is new, so it may be narrower
        """Return the runs that this one is made of, such as the steps of the tour, by name."""
        return {name: Run(part.folder) for name, part in super().parts().items()}

    def charts(self) -> "dict[str, Figure]":
        """Return its charts as Plotly figures, by name, the main one first."""
        return notebook.figures(self._view())

    def _repr_html_(self) -> str:
        """For a viewer that takes one piece of HTML, and so can show no chart."""
        view = self._view()
        return notebook.findings(view) + notebook.examples(view)

    def _ipython_display_(self) -> None:
        if not kernel.is_running():  # IPython in a terminal
            print(repr(self))
            return
        for bundle in self._bundles():
            kernel.display(bundle)

    def _bundles(self) -> Iterator[kernel.Bundle]:
        view = self._view()
        yield {"text/html": notebook.findings(view), "text/plain": repr(self)}
        yield from notebook.main_chart(view)
        yield {"text/html": notebook.examples(view), "text/plain": ""}

    def _view(self) -> StudyView[Any]:
        described_methods()  # from which a view learns their titles
        return view_of(StoredRun(self.folder))
