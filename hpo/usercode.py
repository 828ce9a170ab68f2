"""Finds the function that `file.py:name` points to."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from hpo.errors import InputError, suggest


def split(reference: str, folder: Path) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{reference} does not name a function. Write it as file.py:function.")
    if not (folder / file).is_file():
        raise InputError(f"{folder / file}: no such file. Paths are relative to the space file.")
    return (folder / file).resolve(), name


@contextmanager
def blamed(reference: str, folder: Path) -> Iterator[None]:
    """Runs the user's code in their folder. Its failure is bad input, told by the last line of theirs that ran."""
    try:
        with chdir(folder):
            yield
    except InputError:
        raise
    except Exception as error:
        file = str(split(reference, folder)[0])
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f"{file}: line {lines[-1]}" if lines else reference
        raise InputError(f"{where}: {type(error).__name__}: {str(error).strip()}") from error


def load(reference: str, folder: Path) -> Any:
    """Imports the file as `python file.py` would find its neighbours, but not as `__main__`."""
    file, name = split(reference, folder)
    spec = importlib.util.spec_from_file_location(f"_hpo_user_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    with blamed(reference, folder):
        # From source: cached bytecode can miss an edit that was made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise InputError(f"{file} has no {name}. {suggest(name, own, 'It defines')}")
    return getattr(module, name)


def call(reference: str, folder: Path) -> Any:
    """What the function returns; or the object itself, where the name holds no function."""
    found: Callable[[], Any] = load(reference, folder)
    with blamed(reference, folder):
        return found() if callable(found) else found
