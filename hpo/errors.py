"""The two failures that users see without a traceback, and the wording that they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

MOST_LISTED = 30
"""How many allowed names a message lists."""


class InputError(ValueError):
    """Something that the user gave is wrong. The command exits with status 2.

    The message says where, why and how to fix it.
    """


class RunError(RuntimeError):
    """The input was accepted, but the study could not go on. The command exits with status 1.

    Finished trials are kept.
    """


def suggest(given: str, allowed: Iterable[str], noun: str = "Choices") -> str:
    """Sentences that give the closest allowed name, if one is close, and then list them all."""
    names = list(dict.fromkeys(allowed))
    listed = ", ".join(names[:MOST_LISTED]) or "none"
    if len(names) > MOST_LISTED:
        listed += ", ..."
    listing = f"{noun}: {listed}."
    close = difflib.get_close_matches(given, names, n=1)
    if close:
        return f"Did you mean {close[0]}? {listing}"
    return listing


@contextmanager
def located(where: object) -> Iterator[None]:
    """Puts a file, line or field in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
