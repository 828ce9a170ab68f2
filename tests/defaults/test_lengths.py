"""Schedules are fitted to the length that the trainer will really run."""

import gzip
import json
import math
from pathlib import Path

import duckdb
import pytest
from support import cli, corpus

import hpo
from hpo.config.length import RunLength

PIPELINE = """\
train_input_path: "{rows}"
train_config {{
  optimizer_config {{
    adam_optimizer {{
      learning_rate {{
        exponential_decay_learning_rate {{ initial_learning_rate: 0.001 decay_steps: 1000 }}
      }}
    }}
  }}
  save_checkpoints_steps: 20
  {steps}
}}
data_config {{ batch_size: 10 num_epochs: 2 {more} }}
"""
# As EasyRec does, on 285 rows.
TRAINER = """
count = lambda field, default: int((re.findall(field + r": (\\d+)", text) or [default])[0])
batches = math.ceil(285 * count("num_epochs", 10**6) / count("batch_size", 10))
steps = min(batches, count("num_steps", 10**6))
print(f"step {steps // 2} loss = 1")
print(f"Saving dict for global step {steps}: auc = {0.9 - miss + 1 / steps:.4f}")
"""
COSINE = {"optimizer": "adam", "schedule": "cosine_decay"}


def pipeline(rows="rows.csv", steps="num_steps: 2500", more=""):
    return PIPELINE.format(rows=rows, steps=steps, more=more)


def trial_configs(found):
    files = sorted(found.folder.glob("trials/[1-9]*/base.config"))
    assert files
    return [hpo.Config(file.read_text()) for file in files]


def cosine_steps(config):
    return config.message.adam_optimizer.learning_rate.cosine_decay_learning_rate.total_steps


@pytest.fixture
def rows(write):
    write("rows.csv", "1,a\n" * 285)


def test_check_counts_the_rows_and_finds_the_dead_decay(rows, write):
    write("base.config", pipeline())
    for checked in ("base.config", write("space.yaml", "config: base.config\nsteps: 57")):
        assert (
            "its first drop is at step 1000, and the run has 57 steps"
            in cli("check", checked).stdout
        )
    refusal = cli("check", write("space.yaml", "config: base.config\nsteps: 2500"), status=2).stderr
    assert (
        "2500 contradicts the config's 57 (num_epochs: 2, over 285 rows in batches of 10)"
        in refusal
    )


@corpus("easyrec/deepfm_on_movielens.config")
def test_easyrecs_movielens_example_ends_after_57_steps(write, path):
    Path("examples/data/movielens_1m").mkdir(parents=True)
    write("examples/data/movielens_1m/movies_train_data", "1\t2\n" * 58_000)
    assert "A run ends after 57 steps" in cli("check", path).stdout


@pytest.mark.parametrize(
    ("name", "more", "steps"),
    [
        ("part-*", "", 4),
        ("part-0,part-1", "with_header: true", 4),
        ("rows.gz", "", 57),
        ("rows.parquet", "input_type: ParquetInput", 57),
        ("rows.tfrecord", "input_type: TFRecordInput", 57),
        ("rows.gz", "input_type: KafkaInput", 2500),
        ("rows.gz,oss://bucket/more", "", 2500),
    ],
)
def test_rows_are_counted_in_each_local_format(write, name, more, steps):
    header = "label\n" if "header" in more else ""
    write("part-0", header + "1\r\n" * 10)
    write("part-1", header + "1\n" * 9 + "1")
    Path("rows.gz").write_bytes(gzip.compress(b"1\n" * 285))
    Path("rows.tfrecord").write_bytes(((3).to_bytes(8, "little") + b"crc.abccrc.") * 285)
    duckdb.sql("COPY (FROM range(285)) TO 'rows.parquet'")
    assert RunLength.of(hpo.Config(pipeline(name, more=more)), Path()).steps == steps


def test_a_config_with_no_num_steps_is_still_easyrecs(rows, write):
    cli("init", write("base.config", pipeline(steps="")))
    assert "schema: easyrec" in Path("space.yaml").read_text()
    assert "for 57 steps" in cli("check", "space.yaml").stdout


@pytest.mark.parametrize("steps", ["num_steps: 2500", ""])
@pytest.mark.parametrize("source", ["rows.csv", "odps://project/table"])
def test_schedules_fit_the_counted_or_the_learned_length(rows, study, source, steps):
    keys = {"config": pipeline(source, steps), "search": COSINE, "confirm": False}
    study(TRAINER, trials=2, **keys)
    found = study(TRAINER, trials=4, **keys)
    assert "Resuming" in found.said
    assert found.summary["steps"] == 57
    assert {cosine_steps(config) for config in trial_configs(found)} == {57}


def test_the_baseline_overrules_a_count_of_rows_that_the_trainer_does_not_read(write, study):
    write("rows.csv", "1\n" * 1000)
    found = study(TRAINER, config=pipeline(), search=COSINE, trials=2, confirm=False)
    assert "The baseline ran 57 steps, and not 200" in found.said
    assert cosine_steps(trial_configs(found)[0]) == 57


def test_a_length_that_stays_unknown_or_is_contradicted_stops_at_the_baseline(study):
    assert "Add steps: N" in study('print("auc = 1")', config=pipeline(steps=""), status=2).said
    assert (
        "the baseline ran 57 steps, and not 300"
        in study(TRAINER, config=pipeline(), steps=300, status=2).said
    )


@pytest.mark.parametrize("source", ["rows.csv", "odps://project/table"])
def test_each_batch_size_gets_a_schedule_of_its_own_length(rows, study, source):
    found = study(
        TRAINER,
        config=pipeline(source),
        search=COSINE | {"data_config.batch_size": [5, 57]},
        trials=8,
    )
    assert found.summary["trials"]["complete"] == 8
    searched = [config for config in trial_configs(found) if cosine_steps(config)]
    assert {
        (config.get("data_config.batch_size"), cosine_steps(config)) for config in searched
    } == {(5, 114), (57, 10)}
    assert found.verdict == "improved"
    assert cosine_steps(hpo.Config(cli("export", "space").stdout)) == 10


def test_another_schemas_schedule_is_refitted_to_the_batch_size_too(study):
    optimizer = "optimizer { learning_rate: 0.001 total_steps: 57 }"
    config = f"train_config {{ {optimizer} num_epochs: 2 batch_size: 10 }}"
    found = study(
        TRAINER,
        config=config,
        schema="text",
        search={"train_config.batch_size": 5},
        trials=2,
        confirm=False,
    )
    assert "total_steps: 114" in (found.folder / "trials/1/base.config").read_text()


def short_config(study, config, proxy_steps, **keys):
    found = study(
        'print("auc = 1")', config=config, proxy_steps=proxy_steps, trials=1, search={}, **keys
    )
    return hpo.Config((found.folder / "trials/0/base.config").read_text(), "text")


def test_proxy_steps_scales_all_of_caffes_counts(study):
    solver = (
        "base_lr: 0.01 max_iter: 10000 stepsize: 5000 "
        "test_interval: 500 test_iter: 100 display: 100 snapshot: 5000"
    )
    short = short_config(study, solver, 330, schema="text")
    counts = [
        short.get(name)
        for name in ("max_iter", "stepsize", "test_interval", "test_iter", "snapshot")
    ]
    assert counts == [330, 165, 15, 100, 165]


@pytest.mark.parametrize("steps", ["num_steps: 2500", ""])
def test_proxy_steps_shortens_an_easyrec_run_that_epochs_bound(rows, study, steps):
    short = short_config(study, pipeline(steps=steps), 19)
    assert [
        short.get(f"train_config.{name}") for name in ("num_steps", "save_checkpoints_steps")
    ] == [19, 7]
    assert f"decay_steps: {math.ceil(1000 / 3)}" in short.text


def test_proxy_steps_shortens_other_runs_that_epochs_bound(study):
    torch_easyrec = """train_config {
      sparse_optimizer {
        adagrad_optimizer { learning_rate: 0.1 }
        cosine { T_max: 2 by_epoch: true }
      }
      num_epochs: 2
    }"""
    short = short_config(study, torch_easyrec, 100, schema="text", steps=1000)
    assert (short.steps, short.get("train_config.num_epochs", None)) == (100, None)
    assert "T_max: 100 by_epoch: false" in short.text
    assert (
        short_config(study, "base_lr: 0.1 epochs: 10", 200, schema="text", steps=1000).get("epochs")
        == 2
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [("base_lr: 0.1 epochs: 10", "multiple of 100 steps"), ("base_lr: 0.1", '"{steps}"')],
)
def test_proxy_steps_that_cannot_shorten_the_run_are_refused(write, config, message):
    write("base.config", config)
    space = {"config": "base.config", "schema": "text", "train": {"command": "echo {config}"}}
    write("space.yaml", json.dumps(space | {"steps": 1000, "proxy_steps": 150}))
    assert message in cli("check", "space.yaml", status=2).stderr
