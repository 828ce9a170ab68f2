"""Finding and claiming a study's folder, and deciding what a new run may keep of the last."""

import dataclasses
import glob
import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from hpo.errors import InputError
from hpo.search.records import Record
from hpo.space.file import SpaceFile
from hpo.space.params import params_of
from hpo.space.space import Space
from hpo.study.inputs import Inputs
from hpo.study.lookup import SET_ASIDE
from hpo.study.migration import migrate
from hpo.study.store import JOURNAL, Setup, Store, holds_study, path_from, stored_setup

_MAX_QUALIFIER_LENGTH = 60
"""How much of the space file's folder goes into a study's name, after the `@`."""


def folder_of(file: SpaceFile, studies: Path) -> Path:
    """The folder of a space file's study, or the one that it would get.

    That is `studies/<name>`, unless another space file has it. Then the name of the file's own
    folder is added, as in `<name>@b`, and if need be a number, as in `<name>@b-2`.
    """
    plain = studies / file.name
    qualified = sorted(studies.glob(f"{glob.escape(file.name)}@*"))
    in_use = [folder for folder in qualified if not SET_ASIDE.search(folder.name)]
    taken = set()
    for folder in (plain, *in_use):
        owner = _space_file_of(folder)
        if owner is None:
            continue
        if owner.samefile(file.path):
            return folder
        taken.add(folder)

    # Without dots, the name cannot end like that of a study that was set aside.
    qualifier = file.folder.name.replace(".", "_")[:_MAX_QUALIFIER_LENGTH]
    folder = plain
    if folder in taken:
        folder = studies / f"{file.name}@{qualifier}"
    numbers = itertools.count(2)
    while folder in taken:
        folder = studies / f"{file.name}@{qualifier}-{next(numbers)}"
    return folder


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Holds a study's lock. It is the operating system's lock, so it goes when its process does."""
    lock_file = folder.with_name(f".{folder.name}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        held_lock = filelock.FileLock(lock_file).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{folder} is in use by another run. Wait for it, or stop it; show works meanwhile."
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder.parent}: {error.strerror}. Choose a folder with --studies."
        ) from None
    with held_lock:
        yield


def existing(folder: Path) -> Store | None:
    """The study in a claimed folder, open for writing, or None where the place is still free."""
    if (folder / JOURNAL).exists():
        return Store(folder, writable=True)
    is_empty_folder = folder.is_dir() and not any(folder.iterdir())
    if folder.exists() and not is_empty_folder:
        raise InputError(
            f"{folder} exists, but holds no study. Move it, or give the space another name."
        )
    return None


def obstacle(old: Store, file: SpaceFile, setup: Setup, inputs: Inputs) -> str:
    """Why none of an earlier study's results can be kept, or an empty string if they can."""
    changed = _what_changed(old, file, setup, inputs)
    if changed:
        return f"The {' and '.join(changed)} changed"
    baseline = old.records[0].outcome if old.records else None
    if baseline and baseline.state in ("failed", "stopped"):
        return "The baseline did not finish last time"
    return ""


def resumed(old: Store, setup: Setup, space: Space, say: Callable[[str], None]) -> Store:
    """An earlier study, to go on with.

    If the search has changed, a new study takes over the trials that still fit.
    """
    if old.setup.ranges == setup.ranges:
        old.update(setup)
        say(f"Resuming {old.folder} after {len(old.finished)} trials.")
        return old
    draft = _draft(old.folder, setup, space)
    _carry_over(old, draft, space)
    old_place = _set_aside(old.folder)
    say(
        f"The search changed: {len(draft.records)} of {len(old.finished)} trials still fit. "
        f"All are kept in {old_place}."
    )
    return _put_in_place(draft, old.folder)


def started(
    folder: Path, setup: Setup, space: Space, cause: str, say: Callable[[str], None]
) -> Store:
    """A new study.

    `cause` says why an earlier study in the folder cannot go on, and is empty where there is none.
    The earlier one moves to `<name>.1`, and is never deleted.
    """
    draft = _draft(folder, setup, space)
    if cause:
        old_place = _set_aside(folder)
        say(f"{cause}, so the study starts anew. The old one is kept in {old_place}.")
    return _put_in_place(draft, folder)


def _space_file_of(folder: Path) -> Path | None:
    """The file that a folder's study was made from. One that is gone has given its study up."""
    if not holds_study(folder):
        return None
    space_file = path_from(folder, stored_setup(folder).space_path)
    return space_file if space_file.is_file() else None


def _what_changed(old: Store, file: SpaceFile, setup: Setup, inputs: Inputs) -> list[str]:
    """The names of the things that make an earlier study's results incomparable with new ones."""
    changed = migrate(old, file, setup, inputs)
    if not changed:
        changed = old.setup.differing_from(setup.identity)
    if not changed and old.finished:
        changed = [f"file {name}" for name in inputs.changed(old.input_digests or {})]
    return changed


def _draft(folder: Path, setup: Setup, space: Space) -> Store:
    """A new study in a hidden folder. It is renamed when whole, so no crash leaves half of one."""
    draft_folder = folder.with_name(f".{folder.name}.new")
    if draft_folder.exists():
        shutil.rmtree(draft_folder)
    draft = Store.create(draft_folder, folder.name, setup, space.base.text)
    # No digests at all would mark it as a study of opt-hpo 0.1.
    draft.input_digests = {}
    return draft


def _set_aside(folder: Path) -> Path:
    """Renames a study to `<name>.1` or the next free number, and gives its new path."""
    number = 1
    while folder.with_name(f"{folder.name}.{number}").exists():
        number += 1
    return folder.rename(folder.with_name(f"{folder.name}.{number}"))


def _put_in_place(draft: Store, folder: Path) -> Store:
    draft.folder.rename(folder)
    return Store(folder, writable=True)


def _carry_over(old: Store, new: Store, space: Space) -> None:
    """Copies the baseline, and each finished trial that lies in the new space."""
    new.reference = old.reference
    new.input_digests = old.input_digests
    for record in old.records:
        if record.number == 0:
            _append(new, dataclasses.replace(record, settings=space.baseline()), space)
        elif record.outcome and space.knobs_of(record.settings):
            _append(new, record, space)


def _append(store: Store, record: Record, space: Space) -> None:
    """Adds another study's trial under the next free number."""
    copy = dataclasses.replace(record, number=len(store.records), outcome=None)
    params, distributions = params_of(space, copy.settings)
    store.add(copy, params, distributions)
    if record.outcome:
        store.finish(copy.number, record.outcome)
