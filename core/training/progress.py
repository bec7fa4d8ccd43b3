"""How far a training has come: its clock, and all that it needs to go on after an interruption."""

import time

import torch
from torch import nn

from faultlens.core.engine.runtime.checkpoints import State, prefixed, under


class Clock:
    """Tells how much of training is done: by steps, or by time where that runs out first."""

    def __init__(self, steps: int, seconds: float | None) -> None:
        self.steps, self.step = steps, 0
        self._seconds, self._start = seconds, time.monotonic()

    def tick(self) -> float:
        self.step += 1
        return min(1.0, max((self.step - 0.5) / self.steps, self._time_spent()))

    @property
    def out_of_time(self) -> bool:
        return self._time_spent() >= 1

    @property
    def over(self) -> bool:
        return self.step >= self.steps or self.out_of_time

    def _time_spent(self) -> float:
        return 0.0 if self._seconds is None else (time.monotonic() - self._start) / max(self._seconds, 1e-9)


class Progress:
    def __init__(
        self, student: nn.Module, optimiser: torch.optim.Optimizer, clock: Clock, memory: State, device: torch.device
    ) -> None:
        self.student, self.optimiser, self.clock, self.memory = student, optimiser, clock, memory
        self.totals = torch.zeros(3, device=device)  # of this epoch: images, loss, right answers
        self.ended = False
        on_cuda = device.type == "cuda"
        self._dropout = torch.cuda.default_generators[device.index] if on_cuda else torch.default_generator

    def state(self) -> State:
        state = {"step": torch.tensor(self.clock.step), "ended": torch.tensor(self.ended), "totals": self.totals}
        weights = {key: value.clone() for key, value in self.student.state_dict().items() if torch.is_tensor(value)}
        state |= prefixed("weights", weights) | prefixed("memory", self.memory) | {"random": self._dropout.get_state()}
        for number, moments in self.optimiser.state_dict()["state"].items():
            state |= prefixed(f"optimiser/{number}", moments)
        return state

    def restore(self, state: State) -> None:
        self.clock.step, self.ended = int(state["step"]), bool(state["ended"])
        self.totals.copy_(state["totals"])
        self.student.load_state_dict(under("weights", state), strict=False)
        self.memory.update(under("memory", state))
        self._dropout.set_state(state["random"])
        for number, weight in enumerate(self.optimiser.param_groups[0]["params"]):
            for name, saved in under(f"optimiser/{number}", state).items():
                # In the weight's own layout: a fused optimiser walks the memory of both in step.
                like = torch.empty_like(weight) if saved.shape == weight.shape else saved.to(weight.device)
                self.optimiser.state[weight][name] = like.copy_(saved)
