"""Keeps the secrets of the environment, and of a command's arguments, out of a study."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

SHORTEST = 6
"""A shorter value would match too much harmless text."""

_SECRET_NAME = re.compile(r"(?i)secret|token|passw|credential|auth|(^|_)(pass|pwd.|.*key)(_|$)")
_PASSWORD_IN_URL = re.compile(r"://[^/:@]*:([^/@]+)@")
_COUNT_OF_TOKENS = re.compile(r"(?i)tokens|tokenizer")
"""Names such as `MAX_TOKENS` or `--tokenizer`, which are about text and not about access."""


class Masker:
    """Replaces each secret with the name that it goes by, as `[API_TOKEN]`."""

    def __init__(self, arguments: Sequence[str] = ()) -> None:
        self._arguments = arguments
        self._environment: dict[str, str] | None = None
        self._masks: dict[bytes, bytes] = {}

    def __call__(self, output: bytes) -> bytes:
        # The user's code may add to the environment at any time, as `load_dotenv` does.
        environment = dict(os.environ)
        if environment != self._environment:
            self._environment = environment
            self._masks = _masks([*environment.items(), *_options(self._arguments)])
        for secret, mask in self._masks.items():
            output = output.replace(secret, mask)
        return output

    def text(self, text: str) -> str:
        return self(text.encode(errors="backslashreplace")).decode(errors="replace")


def _masks(named_values: Sequence[tuple[str, str]]) -> dict[bytes, bytes]:
    """Each spelling of each secret, longest first, with what stands in for it."""
    masks = {}
    for name, value in named_values:
        for secret in _secrets_in(name, value):
            for spelling in _spellings(secret):
                masks[os.fsencode(spelling)] = os.fsencode(f"[{name}]")
    longest_first = sorted(masks, key=len, reverse=True)
    return {secret: masks[secret] for secret in longest_first}


def _secrets_in(name: str, value: str) -> list[str]:
    """Each line of a value with a secret's name; or, of any other, the passwords in its URLs."""
    is_secret = _SECRET_NAME.search(name) and not _COUNT_OF_TOKENS.search(name)
    found = value.splitlines() if is_secret else _PASSWORD_IN_URL.findall(value)
    return [secret for secret in found if len(secret) >= SHORTEST]


def _spellings(secret: str) -> tuple[str, ...]:
    """A secret as it is, as Python's `repr` escapes it, and as a URL does."""
    return secret, repr(secret)[1:-1], quote(os.fsencode(secret), safe="")


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument's name and value, from `--name=value`, `NAME=value` or `--name value`."""
    for previous, argument in itertools.pairwise(["", *arguments]):
        with_equals = re.fullmatch(r"-*([\w.-]+)=(.*)", argument)
        follows_option = previous.startswith("-") and "=" not in previous
        if with_equals:
            name, value = with_equals.groups()
        elif follows_option and not argument.startswith("-"):
            name, value = previous.lstrip("-"), argument
        else:
            name, value = "URL", argument
        yield name.replace("-", "_"), value
