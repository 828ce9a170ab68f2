"""A workload's callbacks: which are refused, which are left out, and a fresh set for each run."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from hpo.engine.copies import fresh_copy
from hpo.errors import InputError

UNDOES_THE_SCHEDULE = (
    "sets the learning rate, which would undo the schedule that is being tuned. Leave it out."
)

_SETTING_THE_RATE = (keras.callbacks.LearningRateScheduler, keras.callbacks.ReduceLROnPlateau)
_ONLY_RECORDING = tuple(
    getattr(keras.callbacks, name)
    for name in (
        *("ModelCheckpoint", "OrbaxCheckpoint", "BackupAndRestore", "CSVLogger", "TensorBoard"),
        *("RemoteMonitor", "ProgbarLogger", "History"),
    )
    # Earlier releases of Keras lack some.
    if hasattr(keras.callbacks, name)
)
"""Trials would write over the user's own files with these, or resume from each other's."""


class Callbacks:
    """The callbacks that can change how a run trains.

    Args:
        given: `Workload.callbacks`: a list of callbacks, or a function that makes one.
        say: Takes each message for the user.

    Attributes:
        names: The names of their classes. There are none if no callback needs `fit`.
        run_users_code: Whether any may do more than stop a run, such as write a file.
        variables: The variables that they hold, such as the weight of a loss that they anneal.
    """

    def __init__(self, given: Any, say: Callable[[str], None]) -> None:
        self._given = given
        all_callbacks = self._listed()
        for callback in all_callbacks:
            if isinstance(callback, _SETTING_THE_RATE):
                name = type(callback).__name__
                raise InputError(f"Workload.callbacks: {name} {UNDOES_THE_SCHEDULE}")
        recording = [each for each in all_callbacks if isinstance(each, _ONLY_RECORDING)]
        if recording:
            say(f"Trials run without {_names_of(recording)}, so they leave your own records alone.")
        kept = _kept(all_callbacks)
        self.names = _names_of(kept)
        self.run_users_code = any(type(each) is not keras.callbacks.EarlyStopping for each in kept)
        held = [value for callback in kept for value in vars(callback).values()]
        self.variables = [value for value in held if hasattr(value, "assign_add")]

    def for_a_run(self) -> list[keras.callbacks.Callback]:
        """The callbacks, with no state from an earlier run."""
        kept = _kept(self._listed())
        return kept if callable(self._given) else [fresh_copy(callback) for callback in kept]

    def _listed(self) -> list[keras.callbacks.Callback]:
        given = self._given() if callable(self._given) else self._given
        listed = list(given) if isinstance(given, list | tuple) else [given]
        callbacks = [each for each in listed if each is not None]
        for callback in callbacks:
            if not isinstance(callback, keras.callbacks.Callback):
                raise InputError(
                    f"Workload.callbacks holds a {type(callback).__name__}. "
                    "Give a list of keras.callbacks.Callback, or a function that makes one."
                )
        return callbacks


def _kept(callbacks: Sequence[keras.callbacks.Callback]) -> list[keras.callbacks.Callback]:
    """Those that matter to a trial. One whose loss is NaN ends anyway, as diverged."""
    left_out = (*_ONLY_RECORDING, keras.callbacks.TerminateOnNaN)
    return [callback for callback in callbacks if not isinstance(callback, left_out)]


def _names_of(callbacks: Sequence[keras.callbacks.Callback]) -> str:
    return " and ".join(dict.fromkeys(type(callback).__name__ for callback in callbacks))
