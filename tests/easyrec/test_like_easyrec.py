"""From the same weights and batches, a replayed run ends where the real one does."""

import dataclasses
import re
import subprocess
from pathlib import Path

import pytest
from pipelines import EVERYTHING, TWO_BLOCKS, write_rows
from support import EASYREC_PYTHON, needs_easyrec

from hpo.engine import feed
from hpo.job import Job
from hpo.optim.lowering import plan_of
from hpo.space.implied import space_file_for
from hpo.trainers.base import Cache
from hpo.trainers.choose import trainer_of

pytestmark = needs_easyrec
STEPS = 32


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    return start(EVERYTHING, tmp_path_factory.mktemp("pipeline"))


def start(text, folder):
    """A started trainer and a job, for a pipeline that goes on from a checkpoint."""
    write_rows(folder)
    path = folder / "pipeline.config"
    path.write_text(text + 'train_config { num_steps: 1 } export_config { exporter_type: "none" }')
    command = ["-m", "easy_rec.python.train_eval", "--pipeline_config_path", path]
    done = subprocess.run([EASYREC_PYTHON, *command], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
    path.write_text(text + 'train_config { fine_tune_checkpoint: "mine/model.ckpt-1" }')

    file = space_file_for(path, EASYREC_PYTHON)
    trainer = trainer_of(file, 0, print, Cache(folder / "captures" / "one", dict))
    info = trainer.start(print)
    plan = plan_of(file.config, STEPS)
    return trainer, info, Job("0", file.config.text, plan, STEPS, 0, folder / "run", holdout=True)


def outcome_of(trainer, job, **changes):
    (outcome,) = trainer.run([dataclasses.replace(job, **changes)], lambda *_: None)
    assert outcome.state == "complete", outcome.reason
    return outcome


def test_the_final_metric_is_the_real_trainers(started):
    trainer, info, job = started
    assert (info.real_trainer.obstacle, info.real_trainer.steps) == ("", STEPS)
    assert info.real_trainer.metric == "gauc_click"
    real = outcome_of(trainer, job, on_real_trainer=True)
    assert real.value > 0.6
    assert outcome_of(trainer, job).on_all_rows == pytest.approx(real.value, abs=3e-4)


def test_each_block_moves_its_own_variables(tmp_path):
    trainer, info, job = start(TWO_BLOCKS, tmp_path)
    assert info.real_trainer.metric == "loss"
    real = outcome_of(trainer, job, on_real_trainer=True)
    assert real.value < 0.6
    assert outcome_of(trainer, job).on_all_rows == pytest.approx(real.value, rel=1e-4)


def test_a_seed_repeats_and_another_reorders_the_batches(started):
    trainer, _, job = started
    values = [outcome_of(trainer, job, seed=seed).value for seed in (0, 1, 1)]
    assert values[0] != values[1] == values[2]


def test_the_rows_of_a_user_stay_together(started):
    trainer, _, _ = started
    users = re.findall(r",(u\d+),", (trainer.folder / "eval.csv").read_text())
    parts = trainer._engine.scorer._parts
    assert len(set(zip(users, parts, strict=True))) == len(set(users))
    assert len(set(parts)) == 21


def test_batches_that_outgrow_memory_stream_from_disk(started, monkeypatch):
    trainer, _, job = started
    from_memory = outcome_of(trainer, job, seed=2).value
    trainer._engine.feed._cached_run.cache_clear()
    monkeypatch.setattr(feed, "memory_budget", lambda: 0)
    assert outcome_of(trainer, job, seed=2).value == from_memory
    assert trainer._engine.feed.streams


@pytest.mark.parametrize("figure", ["loss", "gradient input_layer/item", "gradient click", "state"])
def test_a_replay_that_differs_from_easyrec_is_refused(started, monkeypatch, figure):
    from hpo.easyrec.manifest import NotReplayableError

    engine = started[0]._engine
    read = engine.recording.arrays

    def altered(file_name):
        arrays = read(file_name)
        return {
            key: 1.05 * each if key.startswith(figure) else each for key, each in arrays.items()
        }

    monkeypatch.setattr(engine.recording, "arrays", altered)
    # A moving mean may be near 0, and its error is then a smaller share of the size that counts.
    share = r"0\.0" if figure == "state" else r"0\.0[45]"
    with pytest.raises(NotReplayableError, match=f"differs from EasyRec's by {share}"):
        engine.verify()


def test_a_capture_is_kept_only_for_the_same_pipeline_and_data(started):
    capture = started[0].capture
    assert capture.kept().metric == "gauc_click"
    assert dataclasses.replace(capture, depends_on="other rows").kept() is None
    assert dataclasses.replace(capture, metric="auc_buy").kept() is None
    assert not list(Path(capture.folder).rglob("*.config"))
