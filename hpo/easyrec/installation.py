"""Finds the Python that has the user's EasyRec. It is seldom the one that runs opt-hpo."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from hpo.errors import InputError

HOW_TO_NAME = (
    "Name the Python that has it, as --python PATH, or in a space file as train: {easyrec: PATH}."
)
NOT_FOUND = f"no Python on the PATH has EasyRec. {HOW_TO_NAME}"
PROBE_SECONDS = 20

_PROGRAM_NAME = re.compile(r"python(3(\.\d+)?)?")
_PROBE = "import importlib.util as u, sys; sys.exit(u.find_spec('easy_rec') is None)"
"""It imports neither EasyRec nor TensorFlow, which would take many seconds."""


def find_python(folder: Path) -> str | None:
    """The first Python on the PATH that can import EasyRec when it is started in a folder."""
    return next((each for each in _pythons_on_path() if _has_easyrec(each, folder)), None)


def python_with_easyrec(given: str | bool, folder: Path) -> str:
    """The absolute path of the Python that is named, or for `True`, of the first that has EasyRec.

    `folder` is where EasyRec is started. Raises `InputError` where there is no such Python.
    """
    if isinstance(given, bool):
        found = find_python(folder)
        if found is None:
            raise InputError(NOT_FOUND)
        return found
    named = _program(given, folder)
    if not _has_easyrec(named, folder):
        raise InputError(f"{given} cannot import easy_rec. {HOW_TO_NAME}")
    return named


def _program(given: str, folder: Path) -> str:
    """The program behind a name or a path. Links stay, since they select a virtual environment."""
    path = folder / Path(given).expanduser()
    if path.is_dir():
        raise InputError(f"{given} is a folder. Name the program, such as {given}/bin/python.")
    found = shutil.which(path if os.sep in given else given)
    if found is None:
        raise InputError(f"there is no program {given}. {HOW_TO_NAME}")
    return str(Path(found).absolute())


def _pythons_on_path() -> Iterator[str]:
    for folder in dict.fromkeys(os.get_exec_path()):
        for path in sorted(Path(folder).glob("python*")):
            if _PROGRAM_NAME.fullmatch(path.name) and shutil.which(path):
                yield str(path.absolute())


def _has_easyrec(python: str, folder: Path) -> bool:
    try:
        probe = subprocess.run(
            [python, "-c", _PROBE],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=PROBE_SECONDS,
        )
    except OSError, subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0
