"""Wording and formatting that several views share."""

import re
from collections.abc import Mapping, Sequence

from rich.console import Console

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""All of them but the tab and the line feed."""

_MAIN_SETTINGS = ("optimizer", "schedule", "learning_rate")


def console(stderr: bool = False, quiet: bool = False) -> Console:
    """A console that prints text as it is, without reading markup or wrapping lines."""
    return Console(
        stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True
    )


def harmless(text: str) -> str:
    """A text without the control characters with which a log could drive the terminal."""
    return _CONTROL_CHARACTERS.sub("", text)


def number(value: object, digits: int = 5) -> str:
    """A value for display. A float is rounded to some significant digits, and None is empty."""
    if value is None:
        return ""
    if not isinstance(value, float):
        return str(value)
    rounded = float(f"{value:.{digits}g}")
    # Formatting it again with more digits gives 123460 rather than 1.2346e+05.
    return f"{rounded:.12g}"


def columns(rows: Sequence[Sequence[str]]) -> str:
    """A table in plain columns, so that no row is cut, and grep and less work on it."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(padded).rstrip())
    return harmless("\n".join(lines))


def field_name(setting_name: str) -> str:
    """A setting's name without the path of its block."""
    return setting_name.rpartition(".")[2]


def is_main(setting_name: str) -> bool:
    """Whether a setting is an optimizer, a schedule or a learning rate."""
    return field_name(setting_name) in _MAIN_SETTINGS


def main_values(settings: Mapping[str, object]) -> list[str]:
    """The optimizer, the schedule and the learning rate of each block."""
    return [number(value) for name, value in settings.items() if is_main(name)]


def assignments(settings: Mapping[str, object]) -> list[str]:
    """Each setting as `name=value`."""
    return [f"{name}={number(value)}" for name, value in settings.items()]


def brief(settings: Mapping[str, object]) -> str:
    """A trial in a few words: its main values, or all its settings where no block is tuned."""
    return " ".join(main_values(settings)) or " ".join(assignments(settings))


def stand_in(model: str) -> str:
    """The warning that a built-in model was trained in place of the user's."""
    return f"This result is for the built-in {model}, which stood in for the config's own model."
