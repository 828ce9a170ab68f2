"""Claiming a study's folder, and deciding what a new run may keep of the last."""

import dataclasses
import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from hpo.errors import InputError
from hpo.space.params import params_of
from hpo.space.space import Space
from hpo.study.store import JOURNAL, Setup, Store


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """The lock is the operating system's, so it goes when its process does."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder.with_name(f".{folder.name}.lock")).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another run. Wait for it, or stop it; show works meanwhile.") from None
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
        raise InputError(f"{folder} exists, but holds no study. Move it, or give the space another name.")
    return None


def opened(folder: Path, old: Store | None, setup: Setup, space: Space, say: Callable[[str], None]) -> Store:
    """The study to go on with. One that cannot go on as it is moves to `<name>.1`, and is never deleted."""
    changed = [key for key in setup.identity if old and old.setup.identity.get(key) != setup.identity[key]]
    baseline = old.records[0].outcome if old and old.records else None
    retry = baseline is not None and baseline.state in ("failed", "stopped")
    if old and not changed and not retry and old.setup.ranges == setup.ranges:
        old.remember("setup", dataclasses.asdict(setup))
        old.setup = setup
        say(f"Resuming {folder} after {len(old.finished)} trials.")
        return old
    # Built aside and then renamed, so that a crash leaves no half-made study.
    draft = folder.with_name(f".{folder.name}.new")
    shutil.rmtree(draft, ignore_errors=True)
    new = Store.create(draft, folder.name, setup, space.base.text)
    if old:
        if not changed and not retry:
            _carry_over(old, new, space)
        kept = next(path for n in itertools.count(1) if not (path := folder.with_name(f"{folder.name}.{n}")).exists())
        folder.rename(kept)
        if changed:
            say(f"The {' and '.join(changed)} changed, so the study starts anew. The old one is kept in {kept}.")
        elif retry:
            say(f"The baseline did not finish last time, so the study starts anew. The old one is kept in {kept}.")
        else:
            fitting = f"{len(new.records)} of {len(old.finished)}"
            say(f"The search changed: {fitting} trials still fit. All are kept in {kept}.")
    draft.rename(folder)
    return Store(folder, writable=True)


def _carry_over(old: Store, new: Store, space: Space) -> None:
    for record in old.records:
        is_baseline = record.number == 0
        if is_baseline or (record.outcome and space.knobs_of(record.settings)):
            settings = space.baseline() if is_baseline else record.settings
            copy = dataclasses.replace(record, number=len(new.records), settings=settings, outcome=None)
            new.add(copy, *params_of(space, settings))
            if record.outcome:
                new.finish(copy.number, record.outcome)
