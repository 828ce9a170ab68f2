"""Finding and claiming a study's folder, and deciding what a new run may keep of the last."""

import dataclasses
import glob
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from hpo.errors import InputError
from hpo.space.file import SpaceFile
from hpo.space.params import params_of
from hpo.space.space import Space
from hpo.study.inputs import Inputs
from hpo.study.migration import migrate
from hpo.study.store import JOURNAL, Setup, Store, stored_setup


def folder_of(file: SpaceFile, studies: Path) -> Path:
    """The folder of a space file's study, or the one that it would get.

    That is `studies/<name>`, unless another space file has it. Then the file's own folder is added, as `<name>@b`.
    """
    plain = studies / file.name
    others = sorted(
        path
        for path in studies.glob(f"{glob.escape(file.name)}@*")
        if not re.search(r"\.\d+$", path.name)
    )
    sources = {folder: _space_file_of(folder) for folder in (plain, *others)}
    for folder, source in sources.items():
        if source and source.samefile(file.path):
            return folder
    if sources[plain] is None:
        return plain
    stem = f"{file.name}@{file.folder.name.replace('.', '_')[:60]}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(studies / name for name in names if sources.get(studies / name) is None)


def _space_file_of(folder: Path) -> Path | None:
    """The file that a folder's study was made from. One that has been moved or removed has given its study up."""
    if not (folder / JOURNAL).is_file():
        return None
    source = Path(os.path.normpath(folder.resolve() / stored_setup(folder).space_path))
    return source if source.is_file() else None


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The lock is the operating system's, so it goes when its process does."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder.with_name(f".{folder.name}.lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{folder} is in use by another run. Wait for it, or stop it; show works meanwhile."
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder.parent}: {error.strerror}. Choose a folder with --studies."
        ) from None
    with held:
        yield


def existing(folder: Path) -> Store | None:
    if (folder / JOURNAL).exists():
        return Store(folder, writable=True)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} exists, but holds no study. Move it, or give the space another name."
        )
    return None


def obstacle(old: Store, file: SpaceFile, setup: Setup, inputs: Inputs) -> str:
    """Why none of an earlier study's results can be kept; or nothing, if they can."""
    changed = migrate(old, file, setup, inputs)
    changed = changed or [
        key for key in setup.identity if old.setup.identity.get(key) != setup.identity[key]
    ]
    if old.finished and not changed:
        changed = [f"file {name}" for name in inputs.changed(old.input_digests or {})]
    if changed:
        return f"The {' and '.join(changed)} changed"
    baseline = old.records[0].outcome if old.records else None
    if baseline and baseline.state in ("failed", "stopped"):
        return "The baseline did not finish last time"
    return ""


def resumed(old: Store, setup: Setup, space: Space, say: Callable[[str], None]) -> Store:
    """An earlier study, to go on with. If the search has changed, a new one takes over the trials that still fit."""
    if old.setup.ranges == setup.ranges:
        old.update(setup)
        say(f"Resuming {old.folder} after {len(old.finished)} trials.")
        return old
    new = _draft(old.folder, setup, space)
    _carry_over(old, new, space)
    kept = _set_aside(old.folder)
    say(
        f"The search changed: {len(new.records)} of {len(old.finished)} trials still fit. All are kept in {kept}."
    )
    return _put_in_place(new, old.folder)


def started(
    folder: Path, setup: Setup, space: Space, cause: str, say: Callable[[str], None]
) -> Store:
    """A new study. `cause` says why an earlier one cannot go on: that moves to `<name>.1`, and is never deleted."""
    new = _draft(folder, setup, space)
    if cause:
        say(f"{cause}, so the study starts anew. The old one is kept in {_set_aside(folder)}.")
    return _put_in_place(new, folder)


def _draft(folder: Path, setup: Setup, space: Space) -> Store:
    """A study is built aside and then renamed, so that a crash leaves no half-made one."""
    draft = folder.with_name(f".{folder.name}.new")
    shutil.rmtree(draft, ignore_errors=True)
    new = Store.create(draft, folder.name, setup, space.base.text)
    new.input_digests = {}
    return new


def _set_aside(folder: Path) -> Path:
    numbered = (folder.with_name(f"{folder.name}.{number}") for number in itertools.count(1))
    return folder.rename(next(path for path in numbered if not path.exists()))


def _put_in_place(draft: Store, folder: Path) -> Store:
    draft.folder.rename(folder)
    return Store(folder, writable=True)


def _carry_over(old: Store, new: Store, space: Space) -> None:
    new.reference, new.input_digests = old.reference, old.input_digests
    for record in old.records:
        is_baseline = record.number == 0
        if is_baseline or (record.outcome and space.knobs_of(record.settings)):
            settings = space.baseline() if is_baseline else record.settings
            copy = dataclasses.replace(
                record, number=len(new.records), settings=settings, outcome=None
            )
            new.add(copy, *params_of(space, settings))
            if record.outcome:
                new.finish(copy.number, record.outcome)
