"""A config as a Keras optimizer, for a training loop of the user's own."""

from collections.abc import Sequence
from typing import Any

import keras
from google.protobuf import text_format
from keras import ops

from hpo.config.document import Config
from hpo.config.schema import Message, schema_name
from hpo.engine.backend import backend
from hpo.engine.rules import Tensor
from hpo.engine.update import Dials, Stepper, kind_of
from hpo.optim.lowering import plan_of
from hpo.optim.schedules import Schedule


def keras_optimizer(config: Config | Message) -> ConfigOptimizer:
    """An optimizer that does what the config's own trainer does, for one block or a whole `Config`."""
    plan_of(config)
    if isinstance(config, Config):
        return ConfigOptimizer(config.text, schema_name(config.message))
    return ConfigOptimizer(text_format.MessageToString(config), schema_name(config))


class _Rate(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def __call__(self, step: Tensor) -> Tensor:
        return self.schedule(ops, ops.cast(step, "float32"))


@keras.saving.register_keras_serializable("hpo")
class ConfigOptimizer(keras.optimizers.Optimizer):
    """Saved with the model as the text of its config."""

    def __init__(self, text: str, schema: str, name: str = "hpo", **options: Any) -> None:
        plan = plan_of(Config(text, schema))
        super().__init__(learning_rate=_Rate(plan.updates[0].schedule), name=name, **options)
        self._text, self._schema, self._plan = text, schema, plan

    def get_config(self) -> dict[str, Any]:
        return {"text": self._text, "schema": self._schema, "name": self.name}

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        starts = Stepper(self._plan, [kind_of(variable) for variable in variables]).starts(
            Dials.of(self._plan)
        )
        self._slots = [
            [
                self.add_variable_from_reference(
                    variable, f"slot_{i}", keras.initializers.Constant(start)
                )
                for i, start in enumerate(numbers)
            ]
            for variable, numbers in zip(variables, starts, strict=True)
        ]

    def _backend_update_step(
        self, gradients: Sequence[Any], variables: Sequence[Any], learning_rate: Tensor
    ) -> None:
        """Takes the place of `update_step`, which sees one variable at a time and so cannot clip them together."""
        step = ops.cast(self.iterations, "float32")
        held = [
            (variable, *self._slots[self._get_variable_index(variable)]) for variable in variables
        ]
        owners = [
            self._trainable_variables[self._get_variable_index(variable)] for variable in variables
        ]
        moved, _ = Stepper(self._plan, [kind_of(variable) for variable in owners]).step(
            [tuple(ops.convert_to_tensor(part) for part in state) for state in held],
            [
                backend.as_rows(gradient, variable)
                for gradient, variable in zip(gradients, variables, strict=True)
            ],
            Dials.of(self._plan),
            [update.schedule(ops, step) for update in self._plan.updates],
            step + 1,
            {},
        )
        for state, values in zip(held, moved, strict=True):
            for part, value in zip(state, values, strict=True):
                part.assign(value)
