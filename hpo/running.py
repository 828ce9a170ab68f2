"""One run of a study: its folder is opened, the search is carried out, and results are written."""

import dataclasses
import os
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from hpo.config.length import Origin
from hpo.config.paths import spell
from hpo.errors import RunError
from hpo.execute.coordinator import Coordinator
from hpo.execute.pool import Pool
from hpo.files import write_text
from hpo.housekeeping import Housekeeper
from hpo.search import findings
from hpo.search.search import Search
from hpo.space.domains import Range
from hpo.space.file import SpaceFile
from hpo.space.space import Space
from hpo.study import folder as folders
from hpo.study.inputs import Inputs
from hpo.study.status import StatusWriter
from hpo.study.store import SPACE, TRIALS, Findings, Setup, Store, short_hash
from hpo.study.view import StudyView, view_of
from hpo.trainers.base import Cache, Trainer, TrainerInfo
from hpo.trainers.choose import learn_from, trainer_of
from hpo.views.result_files import write_results
from hpo.views.terminal.progress import Progress

CAPTURES = ".captures"
"""The folder among the studies in which their trainers keep what they have prepared."""


def run_study(
    file: SpaceFile,
    studies: Path,
    pool: Pool,
    progress: Progress,
    status: StatusWriter,
    seconds_left: Callable[[], float | None],
) -> StudyView:
    """Starts or resumes the study of a space file, on workers that are already starting."""
    # Building the space names any fault in `search` before the data is read.
    Space(file)
    folder = folders.folder_of(file, studies)
    with folders.claimed(folder):
        earlier = folders.existing(folder)
        seed = _seed(file, earlier)
        inputs = Inputs(file, studies)
        cache = Cache(studies.resolve() / CAPTURES / folder.name, inputs.digests)
        trainer = trainer_of(file, seed, progress.say, cache)
        info = pool.start(trainer)
        learn_from(info, file, progress.say)
        space = Space(file, info.embeddings)
        setup = _setup(space, trainer, info, seed, pool.slots, folder)
        try:
            space, store = _opened(folder, earlier, setup, space, inputs, progress)
            write_text(folder / SPACE, trainer.masker().text(file.text))
            search = Search(space, seed, folder.resolve() / TRIALS)
            housekeeper = Housekeeper(search, store, inputs, progress, status)
            try:
                with status.writing_to(folder, trainer.masker().text):
                    Coordinator(search, store, pool, housekeeper, seconds_left).run()
                    _note_findings(search.space, store)
            finally:
                housekeeper.close()
                view = write_results(store)
        except OSError as error:
            cause = f"cannot write to {folder}: {error.strerror}"
            raise RunError(f"{cause}. Put that right, and run again.") from error
    return view


def _seed(file: SpaceFile, earlier: Store | None) -> int:
    if file.spec.seed is not None:
        return file.spec.seed
    return earlier.setup.seed if earlier else 0


def _opened(
    folder: Path,
    earlier: Store | None,
    setup: Setup,
    space: Space,
    inputs: Inputs,
    progress: Progress,
) -> tuple[Space, Store]:
    """The study to go on with, which is the earlier one where that can go on; and its space."""
    obstacle = folders.obstacle(earlier, space.file, setup, inputs) if earlier else ""
    if earlier is None or obstacle:
        progress.begin(setup, space.length)
        store = folders.started(folder, setup, space, obstacle, progress.say)
    else:
        space = _with_learned_length(space, earlier)
        setup = dataclasses.replace(setup, steps=space.steps, ranges=short_hash(space.ranges()))
        progress.begin(setup, space.length)
        store = folders.resumed(earlier, setup, space, progress.say)
    if not store.finished:
        store.input_digests = inputs.digests()
    return space, store


def _with_learned_length(space: Space, earlier: Store) -> Space:
    """The space for the run length that an earlier study's baseline showed, if it showed one."""
    was_learned = earlier.setup.steps != space.steps or space.length.origin is Origin.UNKNOWN
    if earlier.finished and was_learned:
        return space.with_length(space.length.learned(earlier.setup.steps))
    return space


def _note_findings(space: Space, store: Store) -> None:
    winner = store.records[view_of(store).require_winner().number]
    store.findings = Findings(findings.edges(space, winner))


def _setup(
    space: Space, trainer: Trainer, info: TrainerInfo, seed: int, workers: int, folder: Path
) -> Setup:
    """How a study of this space is set up."""
    file, spec = space.file, space.file.spec
    config_path = os.path.relpath(file.config_path, folder.resolve()) if file.config_path else None
    versions = {name: metadata.version(name) for name in ("opt-hpo", "optuna")}
    return Setup(
        schema=space.base.schema.name,
        metric=spec.metric.name,
        sign=spec.metric.sign,
        steps=space.steps,
        seed=seed,
        identity=_identity(space, info, seed),
        ranges=short_hash(space.ranges()),
        rate_ranges=_rate_ranges(space),
        workers=workers,
        blocks=[spell(address) for address in space.base.addresses],
        space_path=os.path.relpath(file.path.resolve(), folder.resolve()),
        config_path=config_path,
        working_folder=os.path.relpath(file.folder, folder.resolve()),
        stand_in=trainer.stand_in(),
        proxy_steps=spec.proxy_steps,
        device=info.device,
        versions=versions | info.versions,
    )


def _identity(space: Space, info: TrainerInfo, seed: int) -> dict[str, str]:
    """All that must stay the same for results to be comparable, under names fit for a message."""
    spec = space.file.spec
    # `decimal` is newer than some studies. It counts only where it is set, so they keep their hash.
    left_out = {"goal"} if spec.metric.decimal else {"goal", "decimal"}
    identity = {
        "base config": short_hash([space.base.text, space.base.schema.name]),
        "steps": f"{space.steps} {spec.proxy_steps}",
        "metric": short_hash([spec.metric.model_dump(exclude=left_out), spec.metric.sign]),
        "seed": str(seed),
        "data": "",
    }
    return identity | {name: short_hash(text) for name, text in info.identity.items()}


def _rate_ranges(space: Space) -> dict[str, list[float]]:
    """The ends of each optimizer's range of learning rates, for the report's charts."""
    ranges = {}
    for block in space.blocks:
        for variant, knobs in block.knobs.items():
            knob = knobs.get("learning_rate")
            if knob and isinstance(knob.domain, Range):
                optimizer = variant[0] if "optimizer" in block.baseline else ""
                ranges[block.prefix + optimizer] = [knob.domain.low, knob.domain.high]
    return ranges
