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
    """Runs the user's code in their folder. Its failure is bad input."""
    try:
        with chdir(folder):
            yield
    except InputError:
        raise
    except Exception as error:
        raise fault(error, reference, folder) from error


def fault(error: Exception, reference: str, folder: Path) -> InputError:
    """An exception from the user's code as bad input, told by the last line of theirs that ran."""
    file = str(split(reference, folder)[0])
    frames = traceback.extract_tb(error.__traceback__)
    # Keras raises an error of its own in place of one from a loss or a metric.
    if cause := error.__cause__ or error.__context__:
        frames += traceback.extract_tb(cause.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == file]
    where = f"{file}: line {lines[-1]}" if lines else reference
    message = str(error).strip()
    # TensorFlow puts the stack that made the failing operation before its message.
    if "\n\n  File " in message:
        message = "\n".join(
            line for line in message.splitlines() if line and not line.startswith(("  ", "\t"))
        )
    return InputError(f"{where}: {type(error).__name__}: {message}")


def load(reference: str, folder: Path) -> Any:
    """Imports the file as `import file` would from its folder, so that a child of `multiprocessing` can do the same."""
    file, name = split(reference, folder)
    spec = importlib.util.spec_from_file_location(_module_name(file), file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path[:] = [str(file.parent), *(entry for entry in sys.path if entry != str(file.parent))]
    with blamed(reference, folder):
        # From source: cached bytecode can miss an edit that was made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == spec.name
        ]
        raise InputError(f"{file} has no {name}. {suggest(name, own, 'It defines')}")
    return getattr(module, name)


def _module_name(file: Path) -> str:
    """The file's own name, unless another module has that."""
    taken = sys.modules.get(file.stem)
    is_free = taken is None or getattr(taken, "__file__", None) == str(file)
    return (
        file.stem
        if is_free and file.stem not in sys.stdlib_module_names
        else f"_hpo_user_{file.stem}"
    )


def call(reference: str, folder: Path) -> Any:
    """What the function returns; or the object itself, where the name holds no function."""
    found: Callable[[], Any] = load(reference, folder)
    with blamed(reference, folder):
        return found() if callable(found) else found
