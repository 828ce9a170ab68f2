"""The trainers of `train.easyrec`: a replay on the engine, and else the real trainer."""

import dataclasses
import functools
import gc
import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hpo import machine
from hpo.easyrec import pipeline
from hpo.easyrec.installation import python_with_easyrec
from hpo.easyrec.manifest import Description, NotReplayableError
from hpo.errors import InputError, suggest
from hpo.job import Job, Outcome, Report
from hpo.optim.lowering import plan_of
from hpo.readings.tracker import Goal
from hpo.space.space import Space
from hpo.trainers.base import RealTrainerInfo, Request, Say, Trainer, TrainerInfo
from hpo.trainers.capture import Capture
from hpo.trainers.command import CommandTrainer
from hpo.trainers.engine import prepare_device

SAMPLE_BATCHES = 8
"""How many batches `check` captures."""

_ENGINE_VARIABLES = {"XLA_FLAGS": "", "TF_CPP_MIN_LOG_LEVEL": "0"}
"""What a worker of the engine changes, and the usual values. An older XLA aborts on our flags."""
_NO_EXPORT = json.dumps({"export_config.exporter_type": "none"})


class RealTrainer(CommandTrainer):
    """EasyRec's own `train_eval`. It exports no model, which would change no metric."""

    @classmethod
    def from_request(cls, request: Request) -> RealTrainer:
        file = request.file
        with file.at("train", request.train.key):
            if not pipeline.is_whole(file.config):
                raise InputError("it takes a whole EasyRec pipeline, with its model_config.")
            python = python_with_easyrec(request.train.easyrec or True, file.folder)
        with file.in_config():
            pipeline.require_data(file.config, file.folder)
        command = [python, "-m", "easy_rec.python.train_eval", "--pipeline_config_path", "{config}"]
        command += ["--model_dir", "{trial_dir}/model", "--edit_config_json", _NO_EXPORT]
        # EasyRec takes a file with any other suffix for JSON, or refuses it.
        config_name = Path(file.config_name).with_suffix(".config").name
        environment = {
            name: os.environ.get(name, usual) for name, usual in _ENGINE_VARIABLES.items()
        }
        trainer = cls(file.folder, [command], config_name, request.goal, environment=environment)
        return trainer.reading(request.goal)

    def reading(self, goal: Goal) -> Self:
        """The same trainer, which reads this metric from the line that ends an evaluation."""
        name = re.escape(goal.metric)
        regex = rf"Saving dict for global step (?P<step>\d+):(.*,)? {name} = (?P<value>[^,\s]+)"
        return dataclasses.replace(self, goal=goal, regex=regex)

    def embeddings(self) -> bool:
        return True


@dataclass
class ReplayTrainer(Trainer):
    """Trains a pipeline's captured graph on the engine.

    TensorFlow is imported only inside the methods that a worker calls.

    Attributes:
        capture: What to capture.
        real: Makes the runs that check the result.
        kinds_by_block: For each optimizer block, a kind of variable that only it owns.
    """

    capture: Capture
    real: RealTrainer
    kinds_by_block: list[str]
    batch_size: int
    seed: int

    needs_trial_step = True

    @classmethod
    def from_request(cls, request: Request) -> ReplayTrainer:
        file, config, cache = request.file, request.file.config, request.cache
        assert cache
        real = RealTrainer.from_request(request)
        capture = Capture(
            folder=cache.folder,
            python=real.commands[0][0],
            environment=real.environment,
            pipeline=config.text,
            depends_on=repr([pipeline.without_optimizer(config), cache.input_digests()]),
            metric=request.goal.metric,
            metric_is_a_guess=file.has_default_metric,
            obstacle=pipeline.obstacle(config) or _obstacle_in_search(Space(file)),
            expected_steps=file.length.steps if file.length.is_certain else 0,
            most_batches=SAMPLE_BATCHES if cache.is_for_a_check else 0,
        )
        kinds = [update.owns[0] for update in plan_of(config, file.length.steps).updates]
        return cls(file.folder, capture, real, kinds, file.length.batch_size, request.seed)

    def moved_to(self, folder: Path) -> Self:
        """Each node of a cluster captures for itself, beside its copy of the user's files."""
        capture = dataclasses.replace(self.capture, folder=folder / ".captures" / "pipeline")
        real = self.real.moved_to(folder)
        return dataclasses.replace(self, folder=folder, capture=capture, real=real)

    def start(self, say: Say) -> TrainerInfo:
        # Each thread would say the same thing.
        self._say = functools.cache(say)
        os.environ["KERAS_BACKEND"] = "tensorflow"
        with self.capture.lock(), ThreadPoolExecutor() as background:
            description = self.capture.kept()
            is_new = description is None
            if description is None:
                data = "a few batches" if self.capture.most_batches else "the data for all trials"
                say(f"EasyRec builds the model and reads {data}.")
                capturing = background.submit(self.capture.make, self.folder, say)
            # TensorFlow is imported meanwhile. The collector need not scan its objects again.
            gpu = prepare_device(say)
            gc.freeze()
            description = description or capturing.result()
            self._require_metric(description)
            description.obstacle = description.obstacle or self._start_engine(description, is_new)
            if is_new:
                self.capture.seal(description)
        return self._info(description, gpu)

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        (job,) = jobs
        if job.on_real_trainer:
            return self.real.run(jobs, report)
        return self._engine.train(jobs, report)

    def _require_metric(self, description: Description) -> None:
        if description.metrics and not description.metric:
            wanted = self.capture.metric
            hint = suggest(wanted, description.metrics, "It has")
            raise InputError(f"metric: the pipeline has no metric called {wanted}. {hint}")

    def _start_engine(self, description: Description, is_new: bool) -> str:
        """Builds the engine, and gives the reason if that cannot be done."""
        from hpo.replay.engine import started_engine

        if description.error:
            return f"its capture failed with {description.error}"
        try:
            self._engine = started_engine(
                self.capture.folder,
                self.kinds_by_block,
                self.batch_size,
                self.seed,
                self._say,
                verifies=is_new,
            )
        except NotReplayableError as error:
            return str(error)
        goal = dataclasses.replace(self.real.goal, metric=description.metric)
        self.real = self.real.reading(goal)
        self.real.start(self._say)
        return ""

    def _info(self, description: Description, gpu: str | None) -> TrainerInfo:
        from hpo.engine.backend import backend

        real_trainer = RealTrainerInfo(
            metric=description.metric,
            optimizer_fields=description.optimizers,
            release=f"EasyRec {description.version}",
            obstacle=self.masker().text(description.obstacle),
        )
        if description.obstacle:
            return TrainerInfo({}, real_trainer=real_trainer)
        recording = self._engine.recording
        device = f"GPU {gpu}" if gpu else "CPU"
        steps = 0 if self.capture.most_batches else recording.training.layout.batches
        return TrainerInfo(
            identity={"model": recording.fingerprint(), "trainer": description.version},
            device=f"{device}, {backend.NAME}",
            embeddings=any(self._engine.network.multiplied),
            versions={"easy_rec": description.version},
            has_unusable_gpu=bool(machine.gpus()) and not gpu,
            real_trainer=dataclasses.replace(real_trainer, steps=steps),
        )


def _obstacle_in_search(space: Space) -> str:
    """Why the search changes the graph or the batches from trial to trial, if it does."""
    for key, field in space.fields.items():
        names = {address[-1][0] for address in field.addresses}
        if names != {space.base.dialect.clipping_field}:
            return f"the search changes {key}, which is not a part of the optimizer"
    return ""
