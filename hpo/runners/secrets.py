"""Keeps the secrets of a command's environment out of its log, and so out of the study and its report."""

import os
import re
from collections.abc import Mapping
from typing import IO

_SECRET = re.compile(r"(?i)secret|token|passw|credential|auth|(^|_)(pass|pwd.|.*key)(_|$)")
_IN_URL = re.compile(r"://[^/:@]*:([^/@]+)@")
SHORTEST = 6


def secrets_of(environment: Mapping[str, str]) -> dict[bytes, bytes]:
    """Each secret, longest first, and what stands in for it. A number is left alone: it could be part of a metric."""
    found = {}
    for name, value in environment.items():
        for secret in value.splitlines() if _SECRET.search(name) else _IN_URL.findall(value):
            if len(secret) >= SHORTEST and not re.fullmatch(r"[\d.]{1,11}", secret):
                found[os.fsencode(secret)] = os.fsencode(f"[{name}]")
    return dict(sorted(found.items(), key=lambda pair: -len(pair[0])))


def copy_masked(source: IO[bytes], log: IO[bytes], secrets: Mapping[bytes, bytes]) -> None:
    """Until the source ends. Whole lines at a time, so that no secret is cut in two."""
    waiting = b""
    with source, log:
        while (chunk := os.read(source.fileno(), 1 << 16)) or waiting:
            waiting += chunk
            end = max(waiting.rfind(b"\n"), waiting.rfind(b"\r")) + 1 if chunk and len(waiting) < 1 << 22 else None
            lines, waiting = waiting[:end], waiting[end:] if end is not None else b""
            for secret, mask in secrets.items():
                lines = lines.replace(secret, mask)
            log.write(lines)
            log.flush()
