"""A config as a Keras optimizer, for a training loop of the user's own."""

from collections.abc import Sequence
from typing import Any

import keras
from google.protobuf import text_format
from keras import ops

from hpo import dialects
from hpo.config.document import Config
from hpo.config.schema import Message
from hpo.engine.backend import backend
from hpo.engine.internals import JointOptimizer
from hpo.engine.tensors import Tensor
from hpo.engine.update import Hyperparameters, Updater, kind_of
from hpo.errors import InputError
from hpo.optim.lowering import plan_of
from hpo.optim.plan import Plan
from hpo.optim.schedules import Schedule


def keras_optimizer(config: Config | Message) -> ConfigOptimizer:
    """An optimizer that does what the config's own trainer does, for a block or a whole config."""
    # A config that cannot train is refused here, where the error can still name its source.
    plan_of(config)
    dialect = dialects.of_message(config.message if isinstance(config, Config) else config)
    if not dialect.runs_on_engine:
        raise InputError(f"Keras cannot train the optimizers of {dialect.name}. Use schema: keras.")
    text = config.text if isinstance(config, Config) else text_format.MessageToString(config)
    return ConfigOptimizer(text, dialect.name)


class _KerasSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """One of our schedules as a Keras schedule, so that callbacks can read the current rate."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def __call__(self, step: Tensor) -> Tensor:
        return self.schedule(ops, ops.cast(step, "float32"))


@keras.saving.register_keras_serializable("hpo")
class ConfigOptimizer(JointOptimizer):
    """A Keras optimizer that follows a config. It is saved with a model as the config's text."""

    def __init__(
        self, text: str, schema: str, name: str = "hpo", plan: Plan | None = None, **options: Any
    ) -> None:
        """`plan` is the config's, where the caller has made it for a run of known length."""
        plan = plan or plan_of(Config(text, schema))
        schedule = _KerasSchedule(plan.updates[0].schedule)
        super().__init__(learning_rate=schedule, name=name, **options)
        self._text = text
        self._schema = schema
        self._plan = plan

    def get_config(self) -> dict[str, Any]:
        return {"text": self._text, "schema": self._schema, "name": self.name}

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Creates the slots of each variable."""
        if self.built:
            return
        super().build(variables)
        updater = Updater(self._plan, [kind_of(variable) for variable in variables])
        hyperparameters = Hyperparameters.of(self._plan)
        self._slots = [
            self._add_slots(variable, updater.initial_slots(index, hyperparameters))
            for index, variable in enumerate(variables)
        ]

    def update_all(self, gradients: Sequence[Any], variables: Sequence[Any]) -> None:
        """Makes one update, in place. It may be given only some of the variables."""
        kinds = [kind_of(self.keras_variable(variable)) for variable in variables]
        states = [(variable, *self._slots[self.index_of(variable)]) for variable in variables]
        steps_done = ops.cast(self.iterations, "float32")
        new_states, _ = Updater(self._plan, kinds).step(
            states=[tuple(map(ops.convert_to_tensor, state)) for state in states],
            gradients=[
                backend.as_gradient(gradient, variable)
                for gradient, variable in zip(gradients, variables, strict=True)
            ],
            hyperparameters=Hyperparameters.of(self._plan),
            rates=[update.schedule(ops, steps_done) for update in self._plan.updates],
            count=steps_done + 1,
            table_states={},
        )
        for state, new_state in zip(states, new_states, strict=True):
            for variable, value in zip(state, new_state, strict=True):
                variable.assign(value)

    def _add_slots(
        self, variable: keras.Variable, initial_values: Sequence[float]
    ) -> list[keras.Variable]:
        slots = []
        for position, value in enumerate(initial_values):
            initializer = keras.initializers.Constant(value)
            slots.append(
                self.add_variable_from_reference(variable, f"slot_{position}", initializer)
            )
        return slots
