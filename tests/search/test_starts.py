import pytest

import hpo
from hpo.config.blocks import family
from hpo.optim.lowering import plan_of
from hpo.search.starts import placed, starts_of
from hpo.space.file import SpaceFile


@pytest.mark.parametrize("embeddings", [True, False])
@pytest.mark.parametrize("schema", ["easyrec", "keras", "keras_v2"])
def test_the_first_starts_span_three_families_and_all_lie_in_the_space(write, schema, embeddings):
    space = hpo.Space(SpaceFile(write("space.yaml", f"schema: {schema}\nsteps: 5000")), embeddings)
    starts = starts_of(space)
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
