"""Keeps secrets out of a study: those in the environment, and those in a command's own arguments."""

import os
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

SHORTEST = 6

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
        if self._environment != (environment := dict(os.environ)):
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
        is_secret = _SECRET_NAME.search(name) and not _COUNT_OF_TOKENS.search(name)
        for secret in value.splitlines() if is_secret else _PASSWORD_IN_URL.findall(value):
            if len(secret) >= SHORTEST:
                for spelling in (secret, repr(secret)[1:-1], quote(os.fsencode(secret), safe="")):
                    masks[os.fsencode(spelling)] = os.fsencode(f"[{name}]")
    return dict(sorted(masks.items(), key=lambda pair: -len(pair[0])))


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument's value with its name, from `--name=value`, `NAME=value` or `--name value`."""
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if named := re.fullmatch(r"-*([\w.-]+)=(.*)", argument):
            name, value = named.groups()
        elif previous.startswith("-") and "=" not in previous and not argument.startswith("-"):
            name, value = previous.lstrip("-"), argument
        else:
            name, value = "password", ""
            yield from ((name, password) for password in _PASSWORD_IN_URL.findall(argument))
        yield name.replace("-", "_"), value
