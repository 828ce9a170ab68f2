"""Lets a study of opt-hpo 0.1 go on, where its results still hold.

Such a study has one hash for its command or function together with their files, and does not say
which of the trainer's values it read. Both are worked out here once, and then stored as a new
study stores them.
"""

import dataclasses
import glob
import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from hpo.errors import InputError
from hpo.job import LOG, Job, Outcome
from hpo.readings.printed import Printed
from hpo.readings.tracker import Tracker
from hpo.search.records import Reference
from hpo.space.file import SpaceFile
from hpo.study.digests import DIGEST_LENGTH, ends_of
from hpo.study.inputs import MAX_NAME_BYTES, Inputs
from hpo.study.store import TRIALS, Setup, Store, short_hash
from hpo.trainers.choose import goal_of, train_of

_DATA_FIELDS_OF_0_1 = ("train_input_path", "eval_input_path")
_OUTPUT_SUFFIXES_OF_0_1 = (".log", ".txt", ".json", ".jsonl")

_LOG_CHUNK_BYTES = 2**20


def migrate(old: Store, file: SpaceFile, setup: Setup, inputs: Inputs) -> list[str]:
    """Brings a study of 0.1 up to date, and leaves a later one as it is.

    Where the study cannot go on, this gives the names of what has changed instead.
    """
    if old.input_digests is not None:
        return []
    expected_identity = dict(setup.identity)
    if not train_of(file).can.fingerprints_model:
        expected_identity |= _identity_of_0_1(file)
    changed = old.setup.differing_from(expected_identity)
    if not changed:
        changed = _recover_reference(old, file)
    if changed:
        return changed
    old.update(dataclasses.replace(old.setup, identity=setup.identity))
    old.input_digests = inputs.digests()
    return []


def _recover_reference(old: Store, file: SpaceFile) -> list[str]:
    """Stores which printed value is the metric, from the baseline's log.

    Where today's reading of that log differs from the stored one, this names the difference.
    """
    train = train_of(file)
    metric = file.spec.metric
    is_printed = train.command and not metric.file and not metric.events
    stored_value = old.records[0].value if old.records else None
    if not is_printed or stored_value is None:
        return []
    baseline = _read_baseline_again(old, file)
    if baseline is None or not math.isclose(baseline.value or 0, stored_value):
        return ["way to read the metric"]
    if not file.spec.proxy_steps:
        length = file.length.after_baseline(baseline.extent, train.is_told_steps)
        if length != file.length:
            return ["steps"]
    old.reference = Reference(baseline.selection, baseline.extent)
    return []


def _read_baseline_again(old: Store, file: SpaceFile) -> Outcome | None:
    """The baseline's outcome as its log is read today, or None where that gives no clear one."""
    folder = old.folder / TRIALS / "0"
    goal = goal_of(file)
    printed = Printed(goal.metric, file.spec.metric.regex, needs_every_value=goal.pick == "best")
    job = Job(name="0", text="", plan=None, steps=old.setup.steps, seed=0, dir=folder)
    tracker = Tracker(job, lambda *_: None, goal)
    try:
        with (folder / LOG).open("rb") as log:
            while lines := log.readlines(_LOG_CHUNK_BYTES):
                for reading in printed.take(b"".join(lines)):
                    tracker.add(reading)
        return tracker.finished(printed.extent) if tracker.has_readings else None
    except FileNotFoundError, InputError:
        # The study then starts anew, and its new baseline reports any fault in full.
        return None


def _identity_of_0_1(file: SpaceFile) -> dict[str, str]:
    """The hashes that 0.1 would take today of the data, and of the command or the function."""
    train = train_of(file)
    identity = {"data": _data_digest_of_0_1(file)}
    if train.command:
        # 0.1 had no chains, so the arguments of a chain match none of its hashes.
        arguments = [argument for command in train.command for argument in command]
        files = _files_of_command(arguments, file.folder)
        identity["command"] = short_hash(f"{arguments} {_digest_of_0_1(files)}")
    else:
        script, _, function_name = str(train.python).rpartition(":")
        digest = _digest_of_0_1([file.folder / script])
        identity["function"] = short_hash(f"{function_name} {digest}")
    return identity


def _data_digest_of_0_1(file: SpaceFile) -> str:
    matches = []
    for field_name in _DATA_FIELDS_OF_0_1:
        for pattern in str(file.config.get(field_name, "")).split(","):
            # Unlike Path.glob, this takes an empty or an absolute pattern too.
            matches += glob.glob(pattern, root_dir=file.folder)  # noqa: PTH207
    if not matches:
        return ""
    found = sorted(file.folder / name for name in matches)
    return _digest_of_0_1(path for path in found if path.is_file())


def _files_of_command(command: Sequence[str], folder: Path) -> list[Path]:
    """The files that 0.1 took for a command's inputs."""
    files = []
    for argument in command:
        path = folder / argument.rpartition("=")[2]
        may_be_input = len(argument) < MAX_NAME_BYTES and path.suffix not in _OUTPUT_SUFFIXES_OF_0_1
        if may_be_input and path.is_file():
            files.append(path)
    return files


def _digest_of_0_1(files: Iterable[Path]) -> str:
    hashed = hashlib.sha256()
    for path in files:
        hashed.update(str(path.stat().st_size).encode())
        hashed.update(ends_of(path))
    return hashed.hexdigest()[:DIGEST_LENGTH]
