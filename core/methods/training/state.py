"""All that a training needs to go on after an interruption."""

import torch
from torch import nn

from faultlens.core.engine.backends import backend_of
from faultlens.core.engine.runtime.checkpoints import State, prefixed, under
from faultlens.core.methods.training.clock import TrainingClock


class TrainingState:
    def __init__(
        self,
        student: nn.Module,
        optimiser: torch.optim.Optimizer,
        clock: TrainingClock,
        memory: State,
        device: torch.device,
    ) -> None:
        self.student = student
        self.optimiser = optimiser
        self.clock = clock
        self.memory = memory
        self.totals = torch.zeros(3, device=device)  # of this epoch: images, loss, right answers
        self.ended = False
        self._dropout_rng = backend_of(device).default_generator()

    def saved(self) -> State:
        state = {"step": torch.tensor(self.clock.step), "ended": torch.tensor(self.ended), "totals": self.totals}
        weights = {key: value.clone() for key, value in self.student.state_dict().items() if torch.is_tensor(value)}
        state |= prefixed("weights", weights)
        state |= prefixed("memory", self.memory)
        state["random"] = self._dropout_rng.get_state()
        for number, moments in self.optimiser.state_dict()["state"].items():
            state |= prefixed(f"optimiser/{number}", moments)
        return state

    def restore(self, state: State) -> None:
        self.clock.step = int(state["step"])
        self.ended = bool(state["ended"])
        self.totals.copy_(state["totals"])
        self.student.load_state_dict(under("weights", state), strict=False)
        self.memory.update(under("memory", state))
        self._dropout_rng.set_state(state["random"])
        weights = [weight for group in self.optimiser.param_groups for weight in group["params"]]
        for number, weight in enumerate(weights):
            for name, saved in under(f"optimiser/{number}", state).items():
                # In the weight's own layout: a fused optimiser walks the memory of both in step.
                like = torch.empty_like(weight) if saved.shape == weight.shape else saved.to(weight.device)
                self.optimiser.state[weight][name] = like.copy_(saved)
