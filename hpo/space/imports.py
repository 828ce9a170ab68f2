"""Other tuners' search spaces as entries of `search`.

It reads NNI's `search_space.json`, and EasyRec's `hyperparams.json`.
"""

import json
import re
from pathlib import Path
from typing import Any

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.scanner import scalar
from hpo.errors import InputError, located, suggest
from hpo.files import read_text

MAX_MB = 1
MOST_VALUES = 1000
"""The most values that a quantised range may have, since it becomes a list."""

_NNI_TYPES = ("choice", "randint", "uniform", "loguniform", "quniform", "qloguniform")
_PLACEHOLDER = re.compile(r"\$\{(\w+)\}")


def imported(path: Path, config: Config) -> dict[str, Any]:
    """The entries of `search` that mean what the file at `path` means, by their keys."""
    text = read_text(path, MAX_MB).removeprefix("\ufeff")
    search = {}
    with located(path):
        items = _parse(text)
        # NNI keys its items by their names. EasyRec lists them, each with a `name`.
        for key, item in items.items() if isinstance(items, dict) else enumerate(items):
            with located(item.get("name", key) if isinstance(item, dict) else key):
                field_path, entry = _read_item(key, item, config)
                search[field_path] = _unquoted(entry, field_path, config)
    return search


def _parse(text: str) -> dict[str, Any] | list[Any]:
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}.") from None
    if isinstance(items, dict) and "param" in items:
        raise InputError(
            "it holds one trial's values, not ranges. Give the hyperparams.json that it came from."
        )
    if not isinstance(items, list | dict) or not items:
        raise InputError("expected NNI's search_space.json, or EasyRec's list of hyperparameters.")
    return items


def _read_item(key: str | int, item: Any, config: Config) -> tuple[str, Any]:
    """The path of the field that an item names, and its entry of `search`."""
    try:
        if isinstance(key, str):
            return _field_path(key, config), _nni_entry(item["_type"], item["_value"])
        return _field_path(item["name"], config), _hyperparams_entry(item)
    except KeyError, TypeError, IndexError, ArithmeticError:
        shown = f"{json.dumps(item):.100}"
        raise InputError(f"cannot read {shown}. Check its keys and values.") from None


def _nni_entry(kind: str, value: Any) -> Any:
    match kind:
        case "choice":
            return list(value)
        case "randint":
            # NNI excludes the upper bound.
            return {"low": value[0], "high": value[1] - 1, "type": "int"}
        case "uniform" | "loguniform":
            scale = "linear" if kind == "uniform" else "log"
            return {"low": value[0], "high": value[1], "scale": scale, "type": "float"}
        case "quniform" | "qloguniform":
            return _quantised(low=value[0], high=value[1], step=value[2])
    hint = suggest(str(kind), _NNI_TYPES, "Use one of")
    raise InputError(f"{kind} has no bounds, or is not NNI's. {hint}")


def _quantised(low: float, high: float, step: float) -> list[float]:
    """The multiples of a step, clipped to the bounds as NNI does."""
    counts = range(round(low / step), round(high / step) + 1)
    if len(counts) > MOST_VALUES:
        raise InputError(
            f"it has over {MOST_VALUES} values. Use a larger step, or uniform or randint."
        )
    multiples = [round(count * step, 12) for count in counts]
    return list(dict.fromkeys(min(max(multiple, low), high) for multiple in multiples))


def _hyperparams_entry(item: dict[str, Any]) -> Any:
    if item["type"] == "Categorical":
        return list(item["candidates"])
    kind = {"Integer": "int", "Real": "float"}[item["type"]]
    return {
        "low": scalar(str(item["min_value"])),
        "high": scalar(str(item["max_value"])),
        "scale": "linear",
        "type": kind,
    }


def _unquoted(entry: Any, path: str, config: Config) -> Any:
    """An entry with values of the field's type. Both formats write numbers and lists as strings."""
    address = paths.resolve(config.tree, path)[0]
    node = paths.nodes_at(config.tree.root, address)[-1]
    holds_text = blocks.is_quoted(config.tree.literal(node))

    def converted(value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return value
        if value.startswith("["):
            return [converted(item.strip(" '\"")) for item in value.strip("[]").split(",")]
        return value if holds_text else scalar(value)

    return [converted(value) for value in entry] if isinstance(entry, list) else entry


def _field_path(key: str, config: Config) -> str:
    """The path that a key stands for. A `${placeholder}` is the one field of that name."""
    placeholder = _PLACEHOLDER.fullmatch(key)
    if not placeholder:
        return key
    matches = {
        paths.dotted(address)
        for address, node, _ in paths.walk(config.tree.root)
        if node.children is None and node.name == placeholder[1]
    }
    if len(matches) != 1:
        raise InputError(
            f"the config has {len(matches)} fields of that name. Put the field's path in its place."
        )
    return matches.pop()
