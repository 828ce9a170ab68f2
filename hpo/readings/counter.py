"""Works out how far a run has come, from the step and epoch numbers that its trainer reports."""

from hpo.job import Extent


class StepCounter:
    """Counts steps from the start of the run.

    Many trainers start their own count again in each epoch. Each stretch of that count is called
    a pass here, and the passes are added up.

    Attributes:
        epoch: The highest epoch so far, or None before any was reported.
        has_restarted: Whether there has been more than one pass.
    """

    def __init__(self) -> None:
        self.epoch: float | None = None
        self.has_restarted = False
        self._steps_of_earlier_passes = 0

        # The present pass, in the trainer's own numbers.
        self._first: int | None = None
        self._last: int | None = None
        self._total = 0
        self._pass_has_values = False

        self._is_new_epoch = False
        """Whether the epoch has changed since the step last did."""
        self._is_evaluating = False
        self._furthest = 0
        self._spacing = 0

    @property
    def step(self) -> int | None:
        """The present step, or None before any was reported."""
        if self._last is None:
            return None
        return self._steps_of_earlier_passes + self._last

    @property
    def extent(self) -> Extent:
        """How far the run had come when it last measured something."""
        return Extent(self._furthest, self._spacing, self.epoch or 0)

    def see_epoch(self, epoch: float) -> None:
        """Takes an epoch's number, which may have a fraction."""
        if self.epoch is not None and int(epoch) > int(self.epoch):
            self._is_new_epoch = True
        self.epoch = max(epoch, self.epoch or 0)

    def see_step(self, step: int, total: int = 0, is_evaluation: bool = False) -> None:
        """Takes the trainer's own number for a step.

        Args:
            total: The 200 of "step 50/200".
            is_evaluation: Whether it was written like "eval step 3".
        """
        self._is_evaluating = is_evaluation and self._counts_evaluation_batches(step, total)
        if self._is_evaluating:
            return
        if self._starts_again(step):
            # The last steps of a pass are seldom printed, but its total tells of them.
            self._steps_of_earlier_passes += max(self._last or 0, self._total)
            self.has_restarted = True
            self._first = step
            self._pass_has_values = False
        elif self._first is None or step < self._first:
            self._first = step
        if step != self._last or step == self._first:
            self._is_new_epoch = False
        self._last = step
        self._total = total

    def see_value(self) -> None:
        """Notes that something was measured. A step that is only mentioned does not count."""
        self._pass_has_values = True
        step = self.step
        if step is not None and step > self._furthest:
            self._spacing = max(self._spacing, step - self._furthest)
            self._furthest = step

    def goes_back(self, step: int) -> bool:
        """Whether this number is below the trainer's last one."""
        return self._last is not None and step < self._last

    def _counts_evaluation_batches(self, step: int, total: int) -> bool:
        """Whether an "eval step" is a batch of the evaluation, rather than a step of training."""
        if self._is_evaluating:
            return True
        if total and self._total and total != self._total:
            return True
        return self.goes_back(step) and not self._is_new_epoch

    def _starts_again(self, step: int) -> bool:
        """Whether this step begins a new pass."""
        if self._first is None or self._last is None or not self._pass_has_values:
            return False
        if self._is_new_epoch:
            is_only_step_of_each_epoch = step == self._first == self._last
            return self.goes_back(step) or is_only_step_of_each_epoch
        # With no new epoch to show it, only a fall all the way back counts.
        return step <= self._first < self._last
