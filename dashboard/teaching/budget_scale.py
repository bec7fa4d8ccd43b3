"""The slider's budgets for one image: up to which it is proved, and from which it is broken."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from streamlit.delta_generator import DeltaGenerator

from faultlens.core.base import Request
from faultlens.core.reports.markup import blocks
from faultlens.core.results.studies import NO_TIME
from faultlens.dashboard.server import engine_client
from faultlens.dashboard.teaching.choices import Attack
from faultlens.dashboard.teaching.stage import Stage

_PROVING = "Looking for a proof…"
_TOO_LARGE = "This network is too large for a proof."
_LATE = " Time ran out for a larger budget, so a less busy machine may prove more."
_CONTRADICTION = "This image is both proved and broken. That is a fault in faultlens: trust no proof of this model."


@dataclass
class Scale:
    """Draws into `slot`. `broken` and `proved` are places among the attack's budgets."""

    slot: DeltaGenerator
    stage: Stage
    request: Request
    attack: Attack
    broken: int | None
    proved: int = 0
    ran_out_of_time: bool = False

    def show_attack(self) -> None:
        self._show(_PROVING if self.broken != 0 else "")

    def show_proof(self) -> None:
        """Add the proof, a budget at a time. Each of those gives way to the slider."""
        if self.broken == 0:
            return
        obstacle = engine_client.ask("obstacle", self.request, quickly=True)
        if obstacle["refusal"] or obstacle["is_too_large"]:
            self._show(obstacle["refusal"] or _TOO_LARGE)
            return
        # The search takes no hint from the attack, so that each is a check on the other.
        for place in rising_proofs(self._is_proved, len(self.attack.budgets)):
            if self.broken is not None and place >= self.broken:
                self.slot.html(blocks.text(_CONTRADICTION, "error"))
                return
            self.proved = place
        self._show(_proof_words(self.attack, self.proved, self.broken) + (_LATE if self.ran_out_of_time else ""))

    def _is_proved(self, place: int) -> bool:
        image = {"image": self.stage.image, "label": self.stage.label}
        ball = {"norm": self.attack.norm, "eps": self.attack.budgets[place]}
        waiting = partial(self._show, _PROVING)
        answer = engine_client.ask_when_idle("is_proved", self.request, waiting, **image, **ball)
        self.ran_out_of_time |= answer == NO_TIME
        return answer is True

    def _show(self, proof_words: str) -> None:
        target = self.attack.target
        aim = "flip it" if target is None else f"make it say “{self.stage.classes[target]}”"
        words = blocks.text(_attack_words(self.attack, self.broken, aim), "note")
        self.slot.html(words + _bar(self.attack, self.proved, self.broken) + blocks.text(proof_words, "note"))


def rising_proofs(is_proved: Callable[[int], bool], count: int) -> Iterator[int]:
    """Yield ever larger places, from 1 to `count` - 1, at which there is a proof. The place after the last has none.

    It doubles before it bisects, because small budgets cost least.
    """
    low = 0
    high = count
    while high - low > 1:
        doubled = min(max(1, 2 * low), count - 1)
        place = doubled if high == count else (low + high) // 2
        if is_proved(place):
            low = place
            yield place
        else:
            high = place


def _proof_words(attack: Attack, proved: int, broken: int | None) -> str:
    first_open = proved + 1
    legend = "" if first_open in (broken, len(attack.budgets)) else " The striped part is neither proved nor broken."
    if proved:
        return f"Proved robust up to {attack.titles[proved]}.{legend}"
    return f"No proof was found at {attack.titles[first_open]}.{legend}"


def _attack_words(attack: Attack, broken: int | None, aim: str) -> str:
    if broken is None:
        return f"This attack did not {aim} at {attack.titles[-1]}, the end of the slider."
    if broken:
        return f"The smallest budget found to {aim} is {attack.titles[broken]}."
    return "It is wrong already."


def _bar(attack: Attack, proved: int, broken: int | None) -> str:
    """Return a bar that is green where proved, red where broken and striped between, with a tick at the slider."""
    last = len(attack.budgets) - 1
    unbroken = last if broken is None else broken
    green = unbroken if proved and proved + 1 == broken else proved  # the slider has no budget between them
    now = attack.eps / attack.budgets[-1]
    parts = (
        f'<i class="fl-open" style="width:{unbroken / last:.1%}" title="Open: neither proved nor broken"></i>'
        f'<i style="width:{green / last:.1%}" title="Proved"></i><b style="left:{now:.1%}"></b>'
    )
    return f'<div class="fl-scale" title="Broken">{parts}</div>'
