"""Other tuners' search spaces as entries of `search`: NNI's `search_space.json`, and EasyRec's `hyperparams.json`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpo.config import paths
from hpo.config.document import Config
from hpo.config.paths import Address
from hpo.config.scanner import Node, scalar
from hpo.errors import InputError, located, suggest
from hpo.files import read_text

MAX_MB = 1
MOST_VALUES = 1000
"""That a quantised range may have: it becomes a list."""

_NNI = ("choice", "randint", "uniform", "loguniform", "quniform", "qloguniform")


def imported(path: Path, config: Config) -> dict[str, Any]:
    text = read_text(path, MAX_MB).removeprefix("\ufeff")
    with located(path):
        try:
            given = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON: {error}.") from None
        if isinstance(given, dict) and "param" in given:
            raise InputError(
                "it holds one trial's values, not ranges. Give the hyperparams.json that it came from."
            )
        if not isinstance(given, list | dict) or not given:
            raise InputError(
                "expected NNI's search_space.json, or EasyRec's list of hyperparameters."
            )
        listed = given.items() if isinstance(given, dict) else enumerate(given)
        search = {}
        for key, item in listed:
            with located(item.get("name", key) if isinstance(item, dict) else key):
                try:
                    name = _path(key if isinstance(key, str) else item["name"], config)
                    search[name] = (
                        _nni(item["_type"], item["_value"])
                        if isinstance(key, str)
                        else _easyrec(item)
                    )
                except KeyError, TypeError, IndexError, ArithmeticError:
                    raise InputError(
                        f"cannot read {json.dumps(item):.100}. Check its keys and values."
                    ) from None
                search[name] = _unquoted(search[name], name, config)
        return search


def _nni(kind: str, value: Any) -> Any:
    match kind:
        case "choice":
            return list(value)
        case "randint":
            return {"low": value[0], "high": value[1] - 1, "type": "int"}
        case "uniform" | "loguniform":
            return {
                "low": value[0],
                "high": value[1],
                "scale": "linear" if kind == "uniform" else "log",
                "type": "float",
            }
        case "quniform" | "qloguniform":
            low, high, step = value[:3]
            multiples = range(round(low / step), round(high / step) + 1)
            if len(multiples) > MOST_VALUES:
                raise InputError(
                    f"it has over {MOST_VALUES} values. Use a larger step, or uniform or randint."
                )
            return list(dict.fromkeys(min(max(round(n * step, 12), low), high) for n in multiples))
    raise InputError(
        f"{kind} has no bounds, or is not NNI's. {suggest(str(kind), _NNI, 'Use one of')}"
    )


def _easyrec(item: dict[str, Any]) -> Any:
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
    """Both formats write numbers and lists as strings, which EasyRec converts to the field's type."""
    address = paths.resolve(config.tree, path)[0]
    is_text = config.tree.literal(paths.nodes_at(config.tree.root, address)[-1])[0] in "\"'"

    def converted(value: Any) -> Any:
        if isinstance(value, str) and value.startswith("["):
            return [converted(item.strip(" '\"")) for item in value.strip("[]").split(",")]
        return scalar(value) if isinstance(value, str) and value and not is_text else value

    return [converted(value) for value in entry] if isinstance(entry, list) else entry


def _path(key: str, config: Config) -> str:
    """A `${placeholder}` stands for the one field of that name."""
    if not (placeholder := re.fullmatch(r"\$\{(\w+)\}", key)):
        return key
    found = list(dict.fromkeys(_named(config.tree.root, (), placeholder[1])))
    if len(found) != 1:
        raise InputError(
            f"the config has {len(found)} fields of that name. Put the field's path in its place."
        )
    return paths.spell(found[0])


def _named(parent: Node, address: Address, name: str) -> Iterator[Address]:
    for node in parent.children or ():
        here = (*address, (node.name, None))
        yield from (
            _named(node, here, name) if node.children is not None else [here] * (node.name == name)
        )
