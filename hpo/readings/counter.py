"""How far a run has come, from the step and epoch numbers that its trainer reports."""

from hpo.job import Extent


class StepCounter:
    """Counts steps from the start of the run, also where the trainer's own counter starts again in each epoch."""

    def __init__(self) -> None:
        self._earlier_passes = 0
        """The steps that were made before the trainer's counter last started again."""
        self._first: int | None = None
        self._last: int | None = None
        self._pass_length = 0
        self._pass_has_values = False
        self._epoch: float | None = None
        self._is_new_epoch = False
        self._is_evaluating = False
        self._furthest = self._spacing = 0
        self.has_restarted = False

    @property
    def step(self) -> int | None:
        """The present step, or None before any was reported."""
        return None if self._last is None else self._earlier_passes + self._last

    @property
    def extent(self) -> Extent:
        return Extent(self._furthest, self._spacing, self._epoch or 0)

    def see_epoch(self, epoch: float) -> None:
        if self._epoch is not None and int(epoch) > int(self._epoch):
            self._is_new_epoch = True
        self._epoch = max(epoch, self._epoch or 0)

    def see_step(self, step: int, of: int = 0, is_evaluation: bool = False) -> None:
        """Takes the trainer's own number. `of` is the 200 of "step 50/200", and `is_evaluation` marks "eval step 3"."""
        goes_back = self._last is not None and step < self._last
        if is_evaluation and (self._is_evaluating or (goes_back and not self._is_new_epoch)):
            # An evaluation is counting its own batches.
            self._is_evaluating = True
            return
        self._is_evaluating = False
        if self._starts_again(step):
            self._earlier_passes += max(self._last or 0, self._pass_length)
            self.has_restarted = True
            self._first, self._pass_has_values = step, False
        elif self._first is None or step < self._first:
            self._first = step
        if step != self._last or self._first == step:
            self._is_new_epoch = False
        self._last, self._pass_length = step, of

    def see_value(self) -> None:
        """Notes that something was measured at the present step. A step that is only mentioned does not count."""
        self._pass_has_values = True
        if self.step is not None and self.step > self._furthest:
            self._spacing = max(self._spacing, self.step - self._furthest)
            self._furthest = self.step

    def _starts_again(self, step: int) -> bool:
        if self._first is None or self._last is None or not self._pass_has_values:
            return False
        if self._is_new_epoch:
            return step < self._last or step == self._first == self._last
        return step <= self._first < self._last
