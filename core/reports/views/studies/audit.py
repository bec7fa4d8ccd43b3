"""What is said of a run of `audit`."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

from faultlens.core.base import share
from faultlens.core.base.commands import command_line
from faultlens.core.base.model_names import ModelSource
from faultlens.core.base.phrases import counts, percent, plural
from faultlens.core.reports.markup import blocks, gating
from faultlens.core.reports.text import classes
from faultlens.core.reports.text.command import harden_command, repair_command
from faultlens.core.reports.text.facts import Fact, Table, columns, count_facts
from faultlens.core.reports.text.findings import Finding
from faultlens.core.reports.views.audit_scorecard import Score, scorecard, scorecard_html
from faultlens.core.reports.views.audit_subsets import named_images
from faultlens.core.reports.views.study_view import Drawers, StudyView
from faultlens.core.results import copies
from faultlens.core.results.audit import EXAMPLES, STILL_FAILING, THRESHOLD_IMAGES, AuditResult
from faultlens.core.results.audit_findings import SUITE
from faultlens.core.results.findings import FindingRecord, repair_of
from faultlens.core.results.labels import decision_text
from faultlens.core.results.measures import class_measure
from faultlens.core.results.migrations import upgraded_audit
from faultlens.core.results.shortcuts import PICTURES, CarriedCue
from faultlens.core.store import cue_verdicts

if TYPE_CHECKING:
    import pandas as pd

    from faultlens.core.reports.views.audit_subsets import MistakeReview, Subset
    from faultlens.core.store.cases import CaseSet

HOW_TO_READ = "Above each image is its label, and below it the model's prediction."
SLICES_EXPLAINED = "One slice explains another if, without its images, the other is weak no more."
_NOTHING_FOUND = "Nothing stands out among what was measured."
_HARDEN_THE_SOURCE = "An ONNX file cannot be trained: harden the PyTorch model, and export it again."
_CONFIRMED = "A person confirmed that this is a shortcut. Repair the model."
_DISMISSED = "A person took this for the real evidence, so a repair leaves it alone. In a gate, accept shortcut."
_NEEDS_TRAINING_IMAGES = "A repair needs training images: audit again with --reference."
_FIRST_SHOWN = ("suspects", "sure")
_MAX_SLICES_LISTED = 20
_MAX_NAMED = 3
_MAX_ROWS_SHOWN = 20
_SLICE_HEADER = ("Weak slice", "Correct", "", "Others", "Holm's p", "Explained by")


class AuditView(StudyView[AuditResult]):
    has_own_failures = True

    @cached_property
    def result(self) -> AuditResult:
        return upgraded_audit(self.summary)

    @cached_property
    def leading(self) -> list[FindingRecord]:
        """The findings with their advice and their images."""
        return list(map(self._as_advised, self.result["findings"]))

    @cached_property
    def cues(self) -> dict[str, CarriedCue]:
        """The cues that carry a class, by the key of their finding."""
        return {PICTURES.format(one["number"]): one for one in self.result["shortcuts"] + self.result["shown_regions"]}

    def _as_advised(self, finding: FindingRecord) -> FindingRecord:
        """Keep the way to harden only where it can work, and follow a person's word on a cue."""
        options, advice = finding["hardening"], finding["advice"]
        cue = self.cues.get(finding["subset"])
        if cue and (verdict := cue_verdicts.verdict_on(self.run, cue["number"])) is not None:
            options, advice = (repair_of("shortcuts"), _CONFIRMED) if verdict else (None, _DISMISSED)
        if options and ModelSource.of(self.run.request.model).is_external:
            options, advice = None, f"{advice} {_HARDEN_THE_SOURCE}"
        if options == repair_of("labels") and not (self.review and self.review.corrected):
            options = None
        if options and "against" in options and not self.result["training_images"]:
            options, advice = None, f"{advice} {_NEEDS_TRAINING_IMAGES}" if cue else advice
        return finding | {"advice": advice, "hardening": options}

    def copy_sections(self) -> Iterator[str]:
        """Return the pairs of each kind of copy, as HTML."""
        if copies.SHOWN not in self.run.table_names():
            return
        shown = self.run.table(copies.SHOWN)
        for subset, title in copies.SUBSET_TITLES.items():
            if len(pairs := shown[shown["subset"] == subset]):
                count = f"{len(pairs):,} of {plural(int(pairs['pairs'].iloc[0]), 'pair')}, the most alike first."
                yield blocks.text(title, "chart-title") + blocks.text(count, "note") + self._pairs(subset, len(pairs))

    def _pairs(self, subset: str, most: int) -> str:
        from faultlens.core.reports.markup import causes

        pairs = self.run.table(copies.SHOWN).query("subset == @subset").head(most)
        return causes.copy_pairs(pairs, self.run.pictures(subset), self.result["classes"])

    @cached_property
    def cases(self) -> "CaseSet":
        """Every stored case, with its verdict and its corrected label."""
        from faultlens.core.store.reviews import Reviews

        stored = self.run.cases()
        return stored.view(Reviews(self.run).annotated(stored))

    @cached_property
    def review(self) -> "MistakeReview | None":
        """What reviewers made of the clean mistakes; None until one is judged."""
        if not self.tally:
            return None
        from faultlens.core.reports.views.audit_subsets import MistakeReview

        review = MistakeReview.of(self.cases.table)
        return review if review.judged else None

    def subset(self, key: str, cases: "pd.DataFrame") -> "Subset | None":
        from faultlens.core.reports.views.audit_subsets import subset

        return subset(self.run, key, cases) if self.run.is_done else None

    def check_tables(self) -> Iterator[Table]:
        for name, title in self.result["check_tables"].items():
            table = self.run.table(name)
            rows = [list(map(_cell, row)) for row in table.head(_MAX_ROWS_SHOWN).itertuples(index=False)]
            note = f"The table {name} has all {len(table):,} rows." if len(rows) < len(table) else ""
            yield Table(title, list(table.columns), rows, note)

    def text_tables(self) -> Iterator[Table]:
        yield from self.check_tables()
        yield from super().text_tables()

    def class_tables(self) -> Iterator[Table]:
        if guarded := self.result.get("guarded"):
            yield from classes.class_table(self.result["scores"], guarded)

    def report_tables(self) -> Iterator[Table]:
        tested, *not_measured = classes.statement(self.run, self.result)
        yield tested
        yield from classes.class_table(self.result["scores"], self.result.get("guarded", ()), most=None)
        yield from not_measured

    def findings(self) -> Iterator[Finding]:
        for finding in self.leading:
            yield Finding(finding["sentence"])
        if not self.leading:
            yield Finding(_NOTHING_FOUND)

    def headline(self) -> str:
        """Sum up, for a page that shows each finding with its images."""
        found = f"{plural(len(self.leading), 'finding')}, the worst first." if self.leading else _NOTHING_FOUND
        if not self.labelled:
            return "No accuracy was measured, since these images have no labels."
        clean = self.result["scores"]["clean"]
        for key in self.result.get("guarded", [])[:1]:
            if recall := self.result["scores"].get(class_measure("recall", key)):
                return f"The model finds {counts(recall)} images of {key}, at an accuracy of {percent(clean)}. {found}"
        return f"The model classifies {counts(clean)} images correctly ({percent(clean)}). {found}"

    def notes(self) -> list[str]:
        notes = list(self.result["notes"])
        if suggested := self.result.get("suggested_threshold"):
            notes.insert(0, classes.suggestion_text(suggested))
        if decision := self.result.get("decision"):
            notes.insert(0, f"The model {decision_text(decision)}.")
        if self.review:
            from faultlens.core.reports.export.labels import how_to_renew_scores  # only here, since it loads pandas

            notes.insert(0, f"{self.review.sentence()} Scores are as found. {how_to_renew_scores(self.run)}")
        return notes

    def tiles(self) -> str:
        return scorecard_html(self._scores())

    def facts(self) -> Iterator[Fact]:
        for score in self._scores():
            yield score.fact
        yield from count_facts({"Cases stored": self.result["cases"]})

    def text_blocks(self) -> Iterator[list[str]]:
        if self.leading:
            yield ["What to do next, for each finding in turn", *self._next_steps()]
        if self.result["weak_slices"]:
            yield columns([_SLICE_HEADER, *self._slice_rows()[:_MAX_SLICES_LISTED]])
        yield self.notes()

    def drawers(self) -> Drawers:
        from faultlens.core.reports.charts import audit_charts, corruption_charts
        from faultlens.core.reports.charts.confusion import confusion
        from faultlens.core.reports.charts.thresholds import scores_of, threshold_curves

        if not self.run.is_done:
            return {}
        changes = {"by_severity": partial(corruption_charts.heatmap, labelled=self.labelled)}
        if not self.labelled:
            return changes
        is_explored = "watched" in self.result and bool(self.result.get("guarded"))
        overall = share(self.result["scores"]["clean"]) or 0.0
        return {
            "slices": partial(audit_charts.slices, overall=overall),
            "by_class": partial(audit_charts.classes, overall=overall),
            "confusion": partial(confusion, names=(*self.result["classes"], "NaN")),
            **changes,
            "calibration": audit_charts.reliability,
            **({THRESHOLD_IMAGES: lambda _: threshold_curves(scores_of(self.run, self.result))} if is_explored else {}),
        }

    def report_opening(self) -> Iterator[str]:
        if not self.run.is_done:
            return
        for note in self.notes():
            yield blocks.text(note, "note")
        if self.leading:
            yield blocks.heading("Each finding, and what to do next") + blocks.text(HOW_TO_READ, "note")
        for number, finding in enumerate(self.leading, 1):
            yield f'<div class="fl-card">{self.finding_html(number, finding)}</div>'
        if table := self.slice_table():
            yield blocks.heading("Every weak slice") + blocks.text(SLICES_EXPLAINED, "note") + table
        yield from self.copy_sections()
        yield from map(gating.table, self.check_tables())

    def report_failures(self) -> Iterator[str]:
        """Each finding has its own."""
        yield from ()

    def finding_html(self, number: int, finding: FindingRecord) -> str:
        words = blocks.text(f"{number}. {finding['sentence']}", "chart-title") + blocks.text(finding["advice"], "note")
        return f'<div class="fl-finding">{words}{self._examples(finding["subset"])}</div>'

    def slice_table(self) -> str:
        if not self.result["weak_slices"]:
            return ""
        return f'<div class="fl-slices">{blocks.table(self._slice_rows(), _SLICE_HEADER)}</div>'

    def _next_steps(self) -> Iterator[str]:
        run = self.run
        for number, finding in enumerate(self.leading, 1):
            yield f"  {number}. {finding['advice'] or 'Its check gives no advice.'}"
            options = finding["hardening"]
            command = None
            if options and "against" in options:
                command = repair_command(run.id, run.request, options, run.workspace_root)
            elif options:
                command = harden_command(run.request, options, run.workspace_root)
            elif finding["subset"] in (copies.LEAKS, copies.REPEATS) and copies.CLEAN_SPLIT in run.table_names():
                from faultlens.core.reports.export.clean_split import file_name  # only here, since it loads pandas

                command = command_line(
                    ["export", run.id, "--without-copies", "--to", file_name(run)], run.workspace_root
                )
            if command:
                yield f"     {command}"
            if images := named_images(self.run, finding["subset"]):
                more = f" and {len(images) - _MAX_NAMED:,} more" if len(images) > _MAX_NAMED else ""
                yield f"     Images: {', '.join(images[:_MAX_NAMED])}{more}"

    def _scores(self) -> Iterator[Score]:
        reviewed = self.review.accuracy(self.result["scores"]["clean"]) if self.review else None
        return scorecard(self.result, reviewed)

    def _slice_rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        for weak in self.result["weak_slices"]:
            figures = percent(weak["clean"]), counts(weak["clean"]), percent(weak["others"]), f"{weak['p_value']:.2g}"
            rows.append((weak["name"], *figures, weak["explained_by"] or ""))
        return rows

    def _examples(self, key: str) -> str:
        """Return some of the images that review has not ruled out."""
        from faultlens.core.reports.markup import causes, strips
        from faultlens.core.store.reviews import counts_as_failure

        if key in self.cues:
            return causes.cue_examples(self.cues[key], self.run.pictures(key), self.result["classes"])
        if key in copies.SUBSET_TITLES:
            return (
                self._pairs(key, EXAMPLES // 2)
                if copies.SHOWN in self.run.table_names() and key in set(self.run.table(copies.SHOWN)["subset"])
                else ""
            )
        if key == SUITE:
            return strips.suite_strip(self.run.pictures(STILL_FAILING), self.run.table("replay"))
        if named := named_images(self.run, key):
            shown = self.run.table("images").set_index("image").loc[named[:EXAMPLES]]
            return strips.image_strip(self.run.pictures(key), shown, self.result["classes"])
        table = self.cases.table
        found = self.subset(key, table)
        if found is None or not len(found.rows):
            return ""
        standing = found.rows[counts_as_failure(table).to_numpy()[found.rows]]
        # From all along the set, since its first are the likeliest to have wrong labels, and so are not typical.
        step = 1 if key in _FIRST_SHOWN else max(1, len(standing) // EXAMPLES)
        strip = strips.case_strip(self.cases, standing[::step][:EXAMPLES].tolist())
        if ruled_out := len(found.rows) - len(standing):
            strip += blocks.text(f"Review ruled out {ruled_out:,} of its {plural(len(found.rows), 'case')}.", "note")
        return strip


def _cell(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


VIEW = AuditView
