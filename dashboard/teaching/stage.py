"""What the Playground has on show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from faultlens.core.base import Request
from faultlens.core.base.pictures import Picture
from faultlens.core.reports.markup import cards
from faultlens.dashboard.controls.names import model_name
from faultlens.dashboard.server import engine_client


@dataclass(frozen=True)
class Stage:
    request: Request
    other: Request | None  # the model to compare with
    image: Picture
    label: int
    classes: tuple[str, ...]

    @property
    def requests(self) -> list[Request]:
        return [self.request] if self.other is None else [self.request, self.other]

    def ask(self, question: str, request: Request | None = None, **given: Any) -> Any:
        return engine_client.ask(question, request or self.request, image=self.image, label=self.label, **given)

    def headline(self, when: str, before: int, after: int) -> str:
        """Say what the first model answers after a change, which `when` words."""
        model = model_name(self.request.settings)
        truth = self.classes[self.label]
        if before != self.label:
            return f"Before any change, {model} takes “{truth}” for “{self.classes[before]}”."
        if after == self.label:
            return f"{when}, {model} still says “{truth}”."
        return f"{when}, {model} takes “{truth}” for “{self.classes[after]}”."

    def figure(self, title: str, found: dict[str, Any], place: int) -> str:
        """Return one of the images in the engine's reply, with the model's prediction for it."""
        said = found["predictions"][place]
        caption = cards.answer(self.classes[said], found["probabilities"][place][said], said == self.label)
        return cards.figure(found["images"][place], title, *caption)

    def quartet(self, attacked: dict[str, Any], noise_title: str) -> Sequence[str]:
        """Return the original, the attacked image, their difference and the noisy one, from the answer `attacked`."""
        original, changed, _ = attacked["images"]
        return (
            self.figure("Original", attacked, 0),
            self.figure("Attacked", attacked, 1),
            cards.difference_figure(changed, original),
            self.figure(noise_title, attacked, 2),
        )
