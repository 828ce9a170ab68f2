"""Lets a study of opt-hpo 0.1 go on, where its results still hold.

Such a study has one hash for its command or function together with their files, and does not say which of the
trainer's values it read. Both are worked out here once, and then stored as a new study stores them.
"""

import dataclasses
import glob
import hashlib
import math
from collections.abc import Iterable
from pathlib import Path

from hpo.errors import InputError
from hpo.job import LOG, Job, Outcome
from hpo.readings.printed import Printed
from hpo.readings.tracker import Tracker
from hpo.search.records import Reference
from hpo.space.file import SpaceFile
from hpo.study.inputs import Inputs, ends_of
from hpo.study.store import TRIALS, Setup, Store, short_hash
from hpo.trainers.choose import goal_of, train_of


def migrate(old: Store, file: SpaceFile, setup: Setup, inputs: Inputs) -> list[str]:
    """Brings a study up to date, if it is of 0.1. Where it cannot go on, gives what has changed instead."""
    if old.input_digests is not None:
        return []
    train = train_of(file)
    expected = (
        setup.identity if train.can.fingerprints_model else setup.identity | _identity_of_0_1(file)
    )
    if changed := [key for key in expected if old.setup.identity.get(key) != expected[key]]:
        return changed
    baseline = old.records[0].outcome if old.records else None
    if (
        train.command
        and baseline
        and baseline.value is not None
        and not (file.spec.metric.file or file.spec.metric.events)
    ):
        again = _read_again(old, file)
        if again is None or not math.isclose(again.value or 0, baseline.value):
            return ["way to read the metric"]
        if (
            not file.spec.proxy_steps
            and file.length.after_baseline(again.extent, train.is_told_steps) != file.length
        ):
            return ["steps"]
        old.reference = Reference(again.selection, again.extent)
    old.update(dataclasses.replace(old.setup, identity=setup.identity))
    old.input_digests = inputs.digests()
    return []


def _identity_of_0_1(file: SpaceFile) -> dict[str, str]:
    train, folder = train_of(file), file.folder
    patterns = ",".join(
        str(file.config.get(key, "")) for key in ("train_input_path", "eval_input_path")
    ).split(",")
    data = sorted(
        folder / name for part in patterns if part for name in glob.glob(part, root_dir=folder)
    )  # noqa: PTH207
    identity = {"data": _digest(filter(Path.is_file, data)) if data else ""}
    if train.command:
        named = [
            folder / argument.rpartition("=")[2]
            for argument in train.command
            if len(argument) < 255
        ]
        read = [
            path
            for path in named
            if path.suffix not in (".log", ".txt", ".json", ".jsonl") and path.is_file()
        ]
        return identity | {"command": short_hash(f"{train.command} {_digest(read)}")}
    path, _, name = str(train.python).rpartition(":")
    return identity | {"function": short_hash(f"{name} {_digest([folder / path])}")}


def _digest(files: Iterable[Path]) -> str:
    hashed = hashlib.sha256()
    for path in files:
        hashed.update(str(path.stat().st_size).encode() + ends_of(path))
    return hashed.hexdigest()[:16]


def _read_again(old: Store, file: SpaceFile) -> Outcome | None:
    """The baseline's outcome as it is read today, from its log. None where that gives no clear one."""
    folder, goal = old.folder / TRIALS / "0", goal_of(file)
    source = Printed(goal.metric, file.spec.metric.regex, needs_every_value=goal.pick == "best")
    tracker = Tracker(Job("0", "", None, old.setup.steps, 0, folder), lambda *_: None, goal)
    try:
        with (folder / LOG).open("rb") as log:
            while lines := log.readlines(1 << 20):
                for reading in source.take(b"".join(lines)):
                    tracker.add(reading)
        return tracker.finished(source.extent) if tracker.has_readings else None
    except FileNotFoundError, InputError:
        return None
