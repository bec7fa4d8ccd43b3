"""The base of every study."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from faultlens.core.base import Caveat, option
from faultlens.core.base.method import STUDY_KIND, Method, Traits
from faultlens.core.engine import Context
from faultlens.core.store.writer import RunWriter
from faultlens.core.studies.runner.loader import Loader
from faultlens.core.studies.runner.subject import Subject

SubjectT = TypeVar("SubjectT", bound=Subject)


class Study(Method, Generic[SubjectT]):
    """One question that a user asks. Its options may be other methods.

    A new one is a registered subclass in `studies/commands/`, the type of its result in `results/`, and a view of the
    same name in `reports/views/studies/`. It then runs as `faultlens study NAME`.
    """

    kind = STUDY_KIND
    takes_suite: ClassVar[bool] = False
    takes_paper_preset: ClassVar[bool] = False  # its `preset` names a paper, whose settings its `method` takes
    trains_given_model: ClassVar[bool] = False  # so a model that cannot be trained is refused at once
    makes_model: ClassVar[bool] = False  # and tests it on held-out images, whatever `--split` says
    checks_set_up: ClassVar[bool] = False  # so it takes the time to look thoroughly for leaked images, as a gate does
    shards_images: ClassVar[bool] = False  # over Ray; an experiment sends its tasks there instead

    @property
    def finds_copies(self) -> bool:
        """Whether it needs the search for near copies, which is otherwise made only for a gate."""
        return False

    @classmethod
    def traits(cls) -> Traits:
        return Traits(
            takes_suite=cls.takes_suite,
            takes_paper_preset=cls.takes_paper_preset,
            trains_given_model=cls.trains_given_model,
        )

    def prepare(self, loader: Loader) -> SubjectT:
        """Load all that the study needs. Raise UserError for bad input here, before anything is written."""
        raise NotImplementedError

    def passes(self, subject: SubjectT, ctx: Context) -> float | None:
        """Return about how many forward and backward passes of one image the run takes; None if it cannot say."""
        return None

    def forewarning(self, subject: SubjectT) -> Caveat | None:
        """Return a warning that must be read before the time is spent, and not only with the result."""
        return None

    def run(self, subject: SubjectT, ctx: Context, out: RunWriter) -> Mapping[str, object]:
        """Do the work, and return the result that is stored as `summary.json`.

        Tables, pictures and cases go to `out`, and caveats and progress to `ctx`. A resumed run comes here again from
        the start, so all randomness must come from `ctx`. The runner adds `tables`, the caveats and any gate.
        """
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class QueryingStudy(Study[SubjectT]):
    """A study that needs only the model's outputs, and so takes a function as well. The loader reads its option."""

    max_queries: int | None = option(
        None, low=1, title="Most queries", help="For a model that is a function: the most images to send to it."
    )
