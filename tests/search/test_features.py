"""The sampler sees what a config does, and not how it is spelled."""

import pytest

import hpo
from hpo.search.features import features_of


@pytest.fixture
def features(write):
    def features(schema, **wanted):
        space = hpo.Space.load(write("space.yaml", f"schema: {schema}\nsteps: 1000"))
        coordinates = features_of(space, space.nearest(wanted))
        return {name: value for (_, name), value in coordinates.items()}

    return features


def test_momentum_lengthens_the_step_under_either_spelling(features):
    slow = features("keras", optimizer="sgd", learning_rate=0.1, momentum=0.9)
    fast = features(
        "easyrec", optimizer="momentum", learning_rate=0.01, momentum_optimizer_value=0.99
    )
    assert slow["step"] == pytest.approx(0.3)
    assert fast["step"] == pytest.approx(0.3)


def test_schedules_of_one_curve_agree_across_schemas(features):
    shape = {"optimizer": "adam", "final_ratio": 0.1, "power": 2}
    keras = features("keras", schedule="polynomial_decay", **shape)
    easyrec = features("easyrec", schedule="poly_decay", **shape)
    assert (keras["mean"], keras["last"]) == pytest.approx((0.2, -0.4))
    assert (easyrec["mean"], easyrec["last"]) == pytest.approx((0.2, -0.4))


def test_weight_decay_counts_by_its_sum_over_the_run(features):
    adamw = {"optimizer": "adamw", "schedule": "constant", "learning_rate": 0.01}
    by_rate = features("keras", weight_decay=0.3, **adamw)
    per_step = features("easyrec", weight_decay=0.003, **adamw)
    assert by_rate["total decay"] == pytest.approx(1 / 1.5)
    assert per_step["total decay"] == pytest.approx(1 / 1.5)


def test_a_field_with_unknown_maths_is_measured_from_its_usual_value(write):
    write("solver.prototxt", 'base_lr: 0.01 lr_policy: "step"')
    keys = "config: solver.prototxt\nschema: text\nsearch: {lr_policy: [step, poly]}"
    space = hpo.Space.load(write("space.yaml", keys))
    assert set(features_of(space, space.baseline()).values()) == {0}
    assert features_of(space, {"learning_rate": 0.3, "lr_policy": "poly"}) == pytest.approx(
        {"learning_rate": 0.5 / 0.3, ("lr_policy", "poly"): 0.5}, rel=0.01
    )
