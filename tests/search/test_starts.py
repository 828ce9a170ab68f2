import pytest

import hpo
from hpo.config.blocks import family
from hpo.job import Outcome
from hpo.optim.lowering import plan_of
from hpo.search.starts import placed, shows_overfitting, starts_of
from hpo.space.file import SpaceFile

ADAM = "adam { learning_rate { constant { learning_rate: 0.001 } } }"


@pytest.mark.parametrize("overfits", [True, False])
@pytest.mark.parametrize("embeddings", [True, False])
@pytest.mark.parametrize("schema", ["easyrec", "keras", "keras_v2"])
def test_the_first_starts_span_three_families_and_all_lie_in_the_space(
    write, schema, embeddings, overfits
):
    space = hpo.Space(SpaceFile(write("space.yaml", f"schema: {schema}\nsteps: 5000")), embeddings)
    starts = starts_of(space, overfits)
    assert {family(start["optimizer"]) for start in starts[:3]} == {"adam", "momentum", "adagrad"}
    assert all(
        space.knobs_of(start) and space.config(start).text != space.base.text for start in starts
    )


@pytest.mark.parametrize("steps", [1000, 200_000])
@pytest.mark.parametrize("schema", ["easyrec", "keras"])
def test_a_start_decays_its_weights_as_much_in_a_run_of_any_length(write, schema, steps):
    space = hpo.Space.load(write("space.yaml", f"schema: {schema}\nsteps: {steps}"))
    start = {
        "optimizer": "adamw",
        "schedule": "cosine_decay",
        "learning_rate": 0.01,
        "weight_decay": 2,
    }
    config = space.config(placed(start, space))
    (update,) = plan_of(config).updates
    reach = hpo.learning_rates(config, steps).sum() if update.decays_by_rate else steps
    assert update.numbers["weight_decay"] * reach == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("curve", "overfits"),
    [
        ([0.28, 0.18, 0.18, 0.19, 0.2, 0.21, 0.22, 0.23, 0.24, 0.25], True),
        ([0.5, 0.6], True),
        ([-0.78, -0.79, -0.76, -0.74, -0.73], True),
        ([0.76, 0.27, 0.16, 0.13, 0.11, 0.1, 0.1, 0.08, 0.08, 0.09], False),
        ([0.278, 0.279, 0.276, 0.278, 0.281, 0.283], False),
        ([0.3, 0.2, 0.2, 0.2, 0.2, 0.9], False),
        ([-0.7, -0.75, -0.78], False),
        ([0.5], False),
        ([], False),
    ],
)
def test_overfitting_is_a_clear_and_lasting_rise(curve, overfits):
    assert shows_overfitting(curve) is overfits


@pytest.mark.parametrize(
    ("metric", "values", "overfits"),
    [
        ("loss", [0.5, 0.6, 0.7], True),
        ("loss", [0.7, 0.6, 0.5], False),
        ("auc", [0.7, 0.6, 0.5], True),
        ("auc", [0.5, 0.6, 0.7], False),
    ],
)
def test_the_baselines_curve_decides_which_starts_are_tried(simulated, metric, values, overfits):
    keys = {"schema": "keras", "steps": 3000, "metric": metric, "sampler": "auto", "trials": 7}
    study = simulated.study(0, ADAM, **keys)
    curve = list(zip((1000, 2000, 3000), values, strict=True))
    study.run(lambda job: Outcome("complete", values[-1], curve))
    tried = [record.settings for record in study.journal.records[1:]]
    assert tried == starts_of(study.space(), overfits)[:6]
    assert tried != starts_of(study.space(), not overfits)[:6]


def test_a_start_with_strong_weight_decay_is_not_stopped_for_gaining_late(simulated):
    def train(job):
        (update,) = job.plan.updates
        total = update.numbers["weight_decay"] * update.schedule.rates(range(job.steps)).sum()
        losses = [0.5, 0.6, 0.7] if job.name.startswith("0") else [0.5, 0.5, 0.5]
        if 8 < total < 12:
            losses = [0.9, 0.9, 0.4]
        curve = list(zip((900, 1800, 3000), losses, strict=True))
        if not job.limits.passed(*curve[0]):
            return Outcome("stopped", curve=curve[:1])
        return Outcome("complete", losses[-1], curve)

    study = simulated.study(0, ADAM, schema="keras", steps=3000, sampler="auto", trials=8)
    assert study.run(train).winner.value == 0.4
