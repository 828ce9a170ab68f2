"""Wording that several displays share."""

import re
from collections.abc import Mapping
from typing import IO, Any

from rich.console import Console


def console(stderr: bool = False, file: IO[str] | None = None, quiet: bool = False) -> Console:
    return Console(
        stderr=stderr,
        file=file,
        quiet=quiet,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
    )


def harmless(text: str) -> str:
    """Without the control characters with which a log or a comment could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)


def number(value: Any, digits: int = 5) -> str:
    if isinstance(value, float):
        return f"{float(f'{value:.{digits}g}'):.12g}"
    return "" if value is None else str(value)


def brief(settings: Mapping[str, Any]) -> str:
    """Optimizer, schedule and rate; or, where no block is tuned, the fields."""
    main = [value for name, value in settings.items() if is_main(name)]
    return " ".join(map(number, main)) or " ".join(
        f"{name}={number(value)}" for name, value in settings.items()
    )


def stand_in(model: str) -> str:
    return f"This result is for the built-in {model}, which stood in for the config's own model."


def is_main(name: str) -> bool:
    return name.rpartition(".")[2] in ("optimizer", "schedule", "learning_rate")
