"""A whole dialect, for `toy.proto`. Nothing in `hpo` knows of it."""

from pathlib import Path

from hpo.config import descriptors
from hpo.dialects.known import KnownDialect
from hpo.dialects.specs import OptimizerSpec, ScheduleSpec, by_name, by_rule
from hpo.optim import roles, shapes
from hpo.optim.ranges import Range

SIGN_FAMILY = roles.Family("sign", roles.Role(Range(1e-6, 1e-3), 1e-4), log_step=-4.0)


def steady(xp, s, lr):
    return xp.ones_like(s) * lr


def ramp(xp, s, lr, ramp_steps, end_lr):
    return lr + (end_lr - lr) * xp.minimum(s / float(ramp_steps), 1.0)


SPELLINGS = {"inertia": "momentum", "memory": "beta1"}
OPTIMIZERS = {
    "ball": OptimizerSpec(roles.MOMENTUM, by_rule("momentum", "full")),
    "signs": OptimizerSpec(
        SIGN_FAMILY,
        by_rule("lion", "full", beta2=0.99),
        roles={"memory": roles.Role(Range(0.6, 0.95, "linear"), 0.8)},
    ),
}
SCHEDULES = by_name(
    ScheduleSpec(steady, shapes.flat_curve, {"lr": shapes.peak}),
    ScheduleSpec(
        ramp,
        shapes.polynomial_curve,
        {"lr": shapes.peak, "ramp_steps": shapes.run_steps, "end_lr": shapes.final_rate},
    ),
)


class ToyDialect(KnownDialect):
    name = "toy"
    package = "toy"
    default_config = "ball { learning_rate { steady { lr: 0.001 } } }\n"
    divisor_fields = ("ramp_steps",)
    spellings = SPELLINGS
    optimizers = OPTIMIZERS
    schedules = SCHEDULES

    def descriptors(self):
        return descriptors.load(Path(__file__).with_name("toy.proto"))


DIALECT = ToyDialect()
