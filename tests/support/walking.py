"""A seeded random walk over the pages, which checks that each action was about what the screen showed."""

import random
import re
from collections import Counter
from typing import Any

from dashboards import PATIENCE, click, fill, go_to, pick, settle, unfold, wait_until

from faultlens.core.base.numbers import parse_number
from faultlens.core.store.run import Run
from faultlens.core.store.workspace import Workspace

MODELS = ("lenet5", "lenet1", "lenet5-pgd")
BUDGETS = ("", "4/255", "0.2")
PAGES = ("Set-up", "Generate", "Evaluate", "Harden", "Runs")
STEPS = (
    "hurry",
    "change_model",
    "change_form",
    "start",
    "cancel",
    "delete",
    "go_back",
    "reload",
    "other_tab",
    "change_page",
)
_LONG_ENOUGH_TO_CANCEL = 2000  # steps of an attack
_MAX_TABS = 2
_FEW_IMAGES = 10
_MANY_IMAGES = 2000


def _started(run: Run) -> dict[str, Any]:
    request = run.request
    return {"model": request.model, "eps": request.eps, "steps": request.options["method.steps"]}


class Walk:
    def __init__(self, tab: Any, url: str, workspace: Workspace, seed: int) -> None:
        self.tab = tab
        self.url = url
        self.workspace = workspace
        self.random = random.Random(seed)
        self.expected = self._ids()
        self.done: Counter[str] = Counter()

    def walk(self, rounds: int) -> None:
        """Take every kind of step once in each round, in a random order."""
        self.tab.goto(f"{self.url}/generate")
        self._rest()
        for _ in range(rounds):
            for step in self.random.sample(STEPS, len(STEPS)):
                getattr(self, step)()
                self._rest()
                assert self._ids() == self.expected, f"{step} made or deleted a run unasked"
                self.done[step] += 1

    def change_model(self) -> None:
        pick(self.tab, "Model", re.compile(f"^{self.random.choice(MODELS)}$"))

    def change_form(self) -> None:
        self._open("Generate")
        fill(self.tab, "Budget ε", self.random.choice(BUDGETS))

    def change_page(self) -> None:
        go_to(self.tab, self.random.choice(PAGES))

    def start(self) -> None:
        self._open("Generate")
        if self._button("Reset").count() and self.random.choice((True, False)):
            click(self.tab, "Reset")
        run = self._generate(self.random.randint(1, _FEW_IMAGES))
        wait_until(lambda: not run.is_active)

    def hurry(self) -> None:
        """Press before a change of model is drawn. That starts the form as it then stands, or nothing at all."""
        self._open("Generate")
        fill(self.tab, "Images", _FEW_IMAGES)
        before = self._form()
        model = self.random.choice(MODELS)
        self.tab.get_by_role("combobox", name="Model").click()
        self.tab.get_by_role("option", name=model, exact=True).click()
        self._button("Generate").click()
        self._rest()
        for name in self._ids() - self.expected:
            self.expected.add(name)
            run = self.workspace.find(name)
            assert _started(run) in (before | {"model": model}, self._form())
            wait_until(lambda run=run: not run.is_active)

    def cancel(self) -> None:
        self._open("Generate")
        self._set_steps(str(_LONG_ENOUGH_TO_CANCEL))
        fill(self.tab, "Budget ε", "1/255")
        run = self._generate(_MANY_IMAGES)
        self.tab.get_by_text(run.id[-6:]).wait_for()
        self._button("Cancel").click()
        wait_until(lambda: not run.is_active)
        assert run.status == "cancelled"
        self._button("Resume").wait_for()
        self._set_steps("")

    def delete(self) -> None:
        self._open("Runs")
        others = self.tab.get_by_role("button", name="Details", disabled=False)
        if others.count():
            others.nth(self.random.randrange(others.count())).click()
            self._rest()
        if not self.expected:
            return
        self._button("Delete").click()
        dialog = self.tab.get_by_role("dialog")
        named = re.findall(r"run ([0-9a-f]{6})", dialog.locator(".fl-chart-title").inner_text())[-1]
        dialog.get_by_role("button", name="Delete for good").dblclick()
        self.tab.get_by_text(re.compile(f"^Deleted .*{named}")).wait_for()
        dialog.wait_for(state="detached")
        self.expected = {name for name in self.expected if not name.endswith(named)}

    def go_back(self) -> None:
        self.tab.go_back()
        if not self.tab.url.startswith(self.url):
            self.tab.go_forward()

    def reload(self) -> None:
        self.tab.reload()

    def other_tab(self) -> None:
        context = self.tab.context
        if len(context.pages) < _MAX_TABS:
            address = self.tab.url
            self.tab = context.new_page()
            self.tab.set_default_timeout(PATIENCE)
            self.tab.goto(address)
        else:
            self.tab = next(tab for tab in context.pages if tab is not self.tab)
        self.tab.bring_to_front()

    def _generate(self, images: int) -> Run:
        """Type the number of images and press at once, as a person does. The request must equal the screen."""
        shown = self._form()
        self._input("Images").fill(str(images))
        self._button("Generate").click()
        (name,) = wait_until(lambda: self._ids() - self.expected)
        self.expected.add(name)
        run = self.workspace.find(name)
        assert (_started(run), run.request.limit) == (shown, images)
        return run

    def _form(self) -> dict[str, Any]:
        """Read the form without opening its expander."""
        budget = self._input("Budget ε").input_value()
        changes = " ".join(self.tab.get_by_text("Not the default:").all_inner_texts())
        steps = re.search(r"Steps (\d+)", changes)
        usual_steps = self._input("Steps").get_attribute("placeholder")
        return {
            "model": self.tab.get_by_role("combobox", name="Model").input_value(),
            "eps": parse_number(budget, "eps") if budget else None,
            "steps": int(steps[1] if steps else usual_steps),
        }

    def _set_steps(self, steps: str) -> None:
        unfold(self.tab)
        if not self._input("Steps").is_visible():
            self.tab.get_by_text("More options").click()
        fill(self.tab, "Steps", steps)

    def _open(self, title: str) -> None:
        if not self.tab.title().startswith(title):
            go_to(self.tab, title)
            self._rest()
        unfold(self.tab)

    def _rest(self) -> None:
        settle(self.tab)
        self.tab.get_by_role("combobox", name="Model").wait_for()

    def _input(self, label: str) -> Any:
        return self.tab.locator(f'input[aria-label="{label}"]')

    def _button(self, label: str) -> Any:
        return self.tab.get_by_test_id("stMain").get_by_role("button", name=re.compile(f"{label}$"))

    def _ids(self) -> set[str]:
        return {run.id for run in self.workspace.runs()}
