"""The two failures that users see without a traceback, and the wording that they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user gave is wrong. The message says where, why and how to fix it. Exit status 2."""


class RunError(RuntimeError):
    """The input was accepted, but the study could not go on. Finished trials are kept. Exit status 1."""


def suggest(given: str, allowed: Iterable[str], noun: str = "Choices") -> str:
    """The closest allowed name, if one is close, then the list of them."""
    names = list(dict.fromkeys(allowed))
    close = difflib.get_close_matches(given, names, n=1)
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return (f"Did you mean {close[0]}? " if close else "") + f"{noun}: {listed or 'none'}."


@contextmanager
def located(where: object) -> Iterator[None]:
    """Puts a file, line or field in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
