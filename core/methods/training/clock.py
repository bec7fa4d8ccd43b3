"""How much of a training is done: by steps, or by time where that runs out first."""

import time


class TrainingClock:
    def __init__(self, steps: int, seconds: float | None) -> None:
        self.steps = steps
        self.step = 0
        self._seconds = seconds
        self._start = time.monotonic()

    def tick(self) -> float:
        """Begin the next step, and return the share of training that is done in the middle of it."""
        self.step += 1
        share_of_steps = (self.step - 0.5) / self.steps
        return min(1.0, max(share_of_steps, self._share_of_time()))

    @property
    def out_of_time(self) -> bool:
        return self._share_of_time() >= 1

    @property
    def over(self) -> bool:
        return self.step >= self.steps or self.out_of_time

    def _share_of_time(self) -> float:
        if self._seconds is None:
            return 0.0
        return (time.monotonic() - self._start) / max(self._seconds, 1e-9)
