"""From the settings of a shape to a schedule's fields, and back."""

import pytest

from hpo.dialects.easyrec_schedules import poly_decay
from hpo.optim import checks, shapes
from hpo.optim.schedules import Schedule, constant


def builder(recipe=None, steps=100, searched=(), **settings):
    return shapes.ScheduleBuilder(
        recipe or {}, steps, settings.__getitem__, searched.__contains__, False
    )


def test_a_searched_field_bypasses_its_recipe_and_reaches_the_others():
    recipe = {"half": lambda fields: fields["total"] // 2, "total": shapes.run_steps}
    assert builder(recipe).fields() == {"half": 50, "total": 100}
    assert builder(recipe, searched=["total"], total=8).fields() == {"half": 4, "total": 8}


@pytest.mark.parametrize(
    ("share", "steps", "warmup_steps"), [(0, 100, 0), (0.07, 100, 7), (0.001, 100, 1), (0.99, 2, 1)]
)
def test_a_warmup_is_rounded_up_and_ends_within_the_run(share, steps, warmup_steps):
    assert shapes.warmup_steps(builder(steps=steps, warmup=share)) == warmup_steps


def test_the_drops_divide_what_follows_the_warmup():
    assert shapes.period(builder(drops=2), start=10) == 30


def test_two_drops_follow_the_hold_and_fall_by_equal_factors():
    shape = builder(steps=220, learning_rate=1, hold=0.5, final_ratio=0.01)
    assert shapes.two_drops(shape, start=20) == [(170, 0.1), (200, 0.01)]


def test_two_drops_never_share_a_step():
    shape = builder(steps=1, learning_rate=1, hold=0, final_ratio=0.01)
    assert [step for step, _ in shapes.two_drops(shape, start=0)] == [1, 2]


def test_a_factor_close_to_1_keeps_its_digits():
    assert shapes.rounded(0.123456) == 0.1235
    assert shapes.rounded(0.99999876543) == 0.999998765


@pytest.mark.parametrize("ratio", [0, 1])
@pytest.mark.parametrize("curve", [shapes.exponential_curve, shapes.inverse_time_curve])
def test_a_curve_holds_at_the_ends_of_the_final_ratio(curve, ratio):
    assert curve({"final_ratio": ratio}, 100) == pytest.approx((ratio, ratio), abs=0.08)


def test_a_schedule_is_measured_over_the_run_and_not_over_its_own_length():
    numbers = {"learning_rate_base": 0.5, "total_steps": 200, "power": 1, "end_learning_rate": 0}
    shape = shapes.measured(Schedule(poly_decay, numbers), 101, hold=0, drops=0)
    assert shape == {"learning_rate": 0.5, "warmup": 0, "hold": 0, "final_ratio": 0.5, "drops": 0}


def test_a_drop_after_the_last_step_is_no_stair():
    assert shapes.stairs_in({"staircase": True, "decay_steps": 25}, 100) == 3
    assert shapes.stairs_in({"staircase": False, "decay_steps": 25}, 100) == 0


def test_a_schedule_is_checked_at_its_marks_within_the_run():
    schedule = Schedule(constant, {"boundaries": [9, 500], "warmup_steps": 5})
    assert list(checks.turning_steps(schedule, 100)) == [0, 5, 10, 99]
    assert list(checks.turning_steps(schedule, 0)) == [0, 5, 10, 501]


@pytest.mark.parametrize(
    ("numbers", "fault"),
    [
        ({"epsilon": float("nan")}, "epsilon is nan. Use a finite number."),
        ({"values": [1, -1]}, "values is -1. It cannot be negative."),
        ({"schedule": [{"step": -2}]}, "step is -2. It cannot be negative."),
        ({"beta_2": 1.0}, "beta_2 is 1 as a 32-bit float. It must be below 1."),
        ({"rho": 1.5}, "rho is 1.5. It must be at most 1."),
        ({"span": 0}, "span is 0 or missing, and the schedule divides by it. Set it to 1 or more."),
        ({"offset": -1, "momentum": 1.0, "epsilon": 0}, None),
    ],
)
def test_faults_that_a_name_shows(numbers, fault):
    found = list(checks.number_faults(numbers, signed=["offset"], divisors=["span"]))
    assert found == ([fault] if fault else [])
