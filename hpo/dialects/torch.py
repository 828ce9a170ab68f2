"""PyTorch's optimizers. PyTorch itself trains them, so nothing here imports it."""

from collections.abc import Iterator

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.dialects import torch_calls
from hpo.dialects.known import KnownDialect, adam_at_usual_rate
from hpo.dialects.specs import OptimizerSpec, without_rule
from hpo.dialects.torch_schedules import SCHEDULES
from hpo.errors import InputError
from hpo.optim import roles
from hpo.optim.checks import Numbers
from hpo.optim.plan import Plan
from hpo.optim.ranges import Range
from hpo.optim.roles import Role, WeightDecay
from hpo.optim.schedules import Schedule


def _rmsprop_faults(numbers: Numbers) -> Iterator[str]:
    if numbers["alpha"] >= 1:
        yield f"alpha is {numbers['alpha']:g}. It must be below 1."


OPTIMIZERS = {
    "sgd": OptimizerSpec(
        roles.MOMENTUM,
        without_rule,
        # The customary 1e-4 and 5e-4 lie in the middle, and short runs want more.
        roles={"weight_decay": Role(Range(1e-6, 3e-2, off=True), 0.0)},
        weight_decay=WeightDecay.L2,
    ),
    "adam": OptimizerSpec(roles.ADAM, without_rule, weight_decay=WeightDecay.L2),
    "adamw": OptimizerSpec(roles.ADAM, without_rule, always_decays=True),
    "rmsprop": OptimizerSpec(
        roles.RMS_PROP,
        without_rule,
        _rmsprop_faults,
        roles={"momentum": Role(Range(0.5, 0.99, "log(1-x)", off=True), 0.0)},
        weight_decay=WeightDecay.L2,
    ),
    "adagrad": OptimizerSpec(
        roles.ADAGRAD,
        without_rule,
        roles={"initial_accumulator_value": Role(Range(1e-6, 1.0, off=True), 0.0)},
        weight_decay=WeightDecay.L2,
    ),
}


class TorchDialect(KnownDialect):
    """One optimizer of `torch.optim`, with a scheduler that is stepped after each batch."""

    name = "torch"
    package = "hpo.torch"
    optimizers = OPTIMIZERS
    schedules = SCHEDULES
    default_config = adam_at_usual_rate("adam", "constant", "lr")

    runs_on_engine = False
    can_paste = True
    pasted_pattern = torch_calls.MODULE_PATTERN
    train_example = "{python: train.py:objective}    # a function that calls hpo.torch_optimizer"

    spellings = roles.SPELLINGS | {"eps": "epsilon", "alpha": "rho"}
    divisor_fields = ("total_steps", "step_size", "T_0", "T_mult", "div_factor", "final_div_factor")

    def schedule_in(self, learning_rate: Message, steps: int) -> Schedule:
        """It also refuses a rate of 0, and a `one_cycle` that ends before the run does."""
        name, member = chosen(learning_rate)
        if not member.lr:
            raise InputError(f"{name}: lr is 0 or missing. Set it to the peak rate.")
        schedule = super().schedule_in(learning_rate, steps)
        if name == "one_cycle" and member.total_steps < steps:
            raise InputError(
                f"one_cycle: total_steps is {member.total_steps}, and PyTorch refuses to step "
                f"past it. Set it to the run's {steps} steps."
            )
        return schedule

    def usual_numbers(self, schedule: Schedule) -> Numbers:
        numbers = dict(schedule.numbers)
        if "step_size" in numbers:
            numbers["decay_steps"] = numbers["warmup_steps"] + numbers["step_size"]
        if "milestones" in numbers:
            numbers["boundaries"] = numbers["milestones"]
        return numbers

    def dead_in_block(self, block: Message, index: int, plan: Plan) -> Iterator[str]:
        numbers = plan.updates[index].numbers
        if numbers.get("nesterov") and not numbers["momentum"]:
            yield "nesterov does nothing without momentum"

    def paste(self, block: Message, form: str) -> str:
        return torch_calls.written(block, form)


DIALECT = TorchDialect()
