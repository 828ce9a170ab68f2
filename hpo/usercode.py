"""Loads the function that a reference such as `file.py:name` points to, and reports its faults."""

import importlib.util
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from hpo.errors import InputError, suggest


def split(reference: str, folder: Path) -> tuple[Path, str]:
    """The absolute path and the name in a reference that is relative to `folder`."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{reference} does not name a function. Write it as file.py:function.")
    path = folder / file
    if not path.is_file():
        raise InputError(f"{path}: no such file. Paths are relative to the space file.")
    return path.resolve(), name


def load(reference: str, folder: Path) -> Any:
    """The object that a reference names.

    The file is imported as `import file` would from its own folder, so that a child process of
    `multiprocessing` can do the same.
    """
    file, name = split(reference, folder)
    module = _empty_module(file)
    sys.modules[module.__name__] = module
    home = str(file.parent)
    sys.path[:] = [home, *(entry for entry in sys.path if entry != home)]
    with blamed(reference, folder):
        # From source: cached bytecode can miss an edit that was made within the same second.
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    if not hasattr(module, name):
        hint = suggest(name, _defined_in(module), "It defines")
        raise InputError(f"{file} has no {name}. {hint}")
    return getattr(module, name)


def call(reference: str, folder: Path) -> Any:
    """What the named function returns; or the object itself, where the name holds no function."""
    found = load(reference, folder)
    if not callable(found):
        return found
    with blamed(reference, folder):
        return found()


def local_source(reference: str, folder: Path) -> str:
    """The source of the user's file, and of the modules that have been imported from beside it."""
    file, _ = split(reference, folder)
    homes = (file.parent, folder.resolve())
    standard_library = sysconfig.get_path("stdlib")
    paths = {file}
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute could import it.
        path = Path(inspect.getattr_static(module, "__file__", None) or "")
        is_local = any(path.is_relative_to(home) for home in homes)
        is_installed = "site-packages" in path.parts or path.is_relative_to(standard_library)
        is_library = is_installed or name.partition(".")[0] == "hpo"
        if is_local and path.suffix == ".py" and not is_library:
            paths.add(path)
    return "\n".join(path.read_text(errors="replace") for path in sorted(paths))


@contextmanager
def blamed(reference: str, folder: Path) -> Iterator[None]:
    """Runs the user's code in their folder, and turns its failure into an `InputError`."""
    try:
        with chdir(folder):
            yield
    except InputError:
        raise
    except Exception as error:
        raise fault(error, reference, folder) from error


def fault(error: Exception, reference: str, folder: Path) -> InputError:
    """An exception from the user's code as bad input, placed at the last line of theirs to run."""
    file, _ = split(reference, folder)
    frames = traceback.extract_tb(error.__traceback__)
    # Keras raises an error of its own in place of one from a loss or a metric.
    cause = error.__cause__ or error.__context__
    if cause:
        frames += traceback.extract_tb(cause.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(file)]
    where = f"{file}: line {lines[-1]}" if lines else reference
    message = _without_stack(str(error).strip())
    return InputError(f"{where}: {type(error).__name__}: {message}")


def _without_stack(message: str) -> str:
    """Drops the stack that made a failing operation, which TensorFlow puts into its message."""
    if "\n\n  File " not in message:
        return message
    lines = [line for line in message.splitlines() if line and not line.startswith(("  ", "\t"))]
    return "\n".join(lines)


def _empty_module(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_module_name(file), file)
    assert spec
    return importlib.util.module_from_spec(spec)


def _module_name(file: Path) -> str:
    """The file's own name, unless another module has that."""
    holder = sys.modules.get(file.stem)
    is_taken = holder is not None and getattr(holder, "__file__", None) != str(file)
    if is_taken or file.stem in sys.stdlib_module_names:
        return f"_hpo_user_{file.stem}"
    return file.stem


def _defined_in(module: ModuleType) -> list[str]:
    """The names of a module's own functions and classes, without those that it imports."""
    return [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__
    ]
