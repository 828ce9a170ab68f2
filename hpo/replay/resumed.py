"""The state that an optimizer takes over from a `fine_tune_checkpoint`.

EasyRec restores every variable that the checkpoint has under the same name, and an optimizer's
slots are variables too. So a trial whose optimizer wrote the checkpoint starts with its momentum
and its accumulators, and Adam goes on with its bias correction. Any other starts afresh.
"""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from hpo.engine.loop import TrainState
from hpo.engine.tensors import Tensor
from hpo.optim.plan import Plan, Update
from hpo.optim.schedules import Schedule
from hpo.replay.recording import Recording

SLOT_NAMES = {
    "adam": ("Adam", "Adam_1"),
    "lazy_adam": ("Adam", "Adam_1"),
    "adamw": ("AdamW", "AdamW_1"),
    "momentum": ("Momentum",),
    "momentumw": ("MomentumW",),
    "adagrad": ("Adagrad",),
    "rms_prop": ("RMSProp", "RMSProp_1"),
    "ftrl": ("Ftrl", "Ftrl_1"),
}
"""TensorFlow's names for each optimizer's slots, in the order in which the update rule has them."""


class ResumedOptimizers:
    """What a recording's checkpoint holds of optimizers. Without a checkpoint, nothing changes."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._names = {variable.name for variable in recording.manifest.variables}
        self._restored_pack = functools.cache(self._read_pack)

    def plan(self, plan: Plan) -> Plan:
        """The plan with each Adam's bias correction carried on."""
        updates = []
        adams_before = 0
        for update in plan.updates:
            if update.rule == "adam":
                suffix = f"_{adams_before}" if adams_before else ""
                adams_before += 1
                update = self._carried_on(update, f"beta1_power{suffix}", f"beta2_power{suffix}")
            updates.append(update)
        return dataclasses.replace(plan, updates=tuple(updates))

    def state(self, state: TrainState, plan: Plan) -> TrainState:
        """The first state of a trial, with the slots that its optimizers would restore."""
        trainable = []
        for index, (weight, *slots) in enumerate(state.trainable):
            update = plan.updates[self._recording.packs[index].key.block or 0]
            for position, slot_name in enumerate(SLOT_NAMES.get(update.optimizer, ())):
                restored = self._restored_pack(index, slot_name)
                if restored is not None:
                    slots[position] = tf.where(tf.math.is_nan(restored), slots[position], restored)
            trainable.append((weight, *slots))
        return state._replace(trainable=trainable)

    def _read_pack(self, index: int, slot_name: str) -> Tensor | None:
        """A slot of a pack, flat, with NaN wherever the checkpoint has nothing."""
        pack = self._recording.packs[index]
        names = {variable.name: f"{variable.name}/{slot_name}" for variable in pack.variables}
        if not self._names.issuperset(names.values()):
            return None
        values = {name: self._recording.first_value(slot) for name, slot in names.items()}
        return tf.reshape(pack.joined(values, spare=np.nan), [-1])

    def _carried_on(self, update: Update, *power_names: str) -> Update:
        """An update of Adam whose rate makes up for a bias correction that starts anew."""
        if not self._names.issuperset(power_names):
            return update
        powers = [float(self._recording.first_value(name)) for name in power_names]
        if np.isnan(powers).any():
            return update
        betas = [update.numbers["beta1"], update.numbers["beta2"]]

        def rates(xp: object, steps: np.ndarray) -> np.ndarray:
            ratio = _correction(powers, betas, steps) / _correction(betas, betas, steps)
            return np.asarray(update.schedule.rates(steps) * ratio)

        return dataclasses.replace(update, schedule=Schedule(rates, {}))


def _correction(first_powers: list[float], betas: list[float], steps: np.ndarray) -> np.ndarray:
    """The factor on Adam's rate at each step, given the powers of its betas at step 0."""
    power1, power2 = (power * beta**steps for power, beta in zip(first_powers, betas, strict=True))
    return np.asarray(np.sqrt(1 - power2) / (1 - power1))
