"""Reads a space file and the config that it names. Errors give the file, the line and the key."""

import dataclasses
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from hpo.config import document
from hpo.config.document import Config
from hpo.config.length import PLACEHOLDER_STEPS, Origin, RunLength
from hpo.config.scanner import Tree
from hpo.config.schema import Schema, named
from hpo.errors import InputError, located, suggest
from hpo.files import read_text
from hpo.optim.lowering import plan_of
from hpo.space import spec
from hpo.space.spec import Spec

MAX_MB = 1
MAX_VALUES = 100_000
"""After aliases are expanded."""
MAX_DEPTH = 100

_TOO_DEEP = f"it is nested too deeply: the limit is {MAX_DEPTH} levels."
_TOO_MANY = f"over {MAX_VALUES:,} values once its aliases are expanded."
NO_STEPS = "the config does not say how many steps a run has. Add that, as steps: 1000."

_SECTIONS: dict[str, type[spec.Keys]] = {
    "train": spec.Train,
    "metric": spec.Metric,
    "confirm": spec.Confirm,
    "validation": spec.Latest,
    "schema": spec.OwnSchema,
}


class SpaceFile:
    """
    Attributes:
        spec: The keys, with any overrides from the command line.
    """

    def __init__(self, path: Path, text: str | None = None, **overrides: Any) -> None:
        """`text` stands in for the file's."""
        self.path, self.folder = path, path.resolve().parent
        self.text = read_text(path, MAX_MB) if text is None else text
        self._default_config: str | None = None
        with located(path):
            self._document, keys = _parse(self.text)
        given = {key: value for key, value in overrides.items() if value is not None}
        try:
            self.spec = Spec.model_validate(keys | given)
        except ValidationError as error:
            raise self._explained(error, given) from None
        self.name = self.spec.name or path.stem
        if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,150}", self.name):
            with self.at("name"):
                raise InputError(
                    f"{self.name!r} cannot name a folder. Use no slash, and no dot at the start."
                )

    def at(self, *keys: str | int) -> AbstractContextManager[None]:
        """Puts the file, line and key in front of any `InputError` raised inside."""
        return located(self._where(keys))

    @property
    def config_path(self) -> Path | None:
        return None if self.spec.config is None else self.folder / self.spec.config

    @property
    def config_name(self) -> str:
        """What a trial's copy of the config is called."""
        return self.config_path.name if self.config_path else "optimizer.config"

    @cached_property
    def schema(self) -> Schema:
        given = self.spec.schema_
        if (
            "schema_" not in self.spec.model_fields_set
            and self.spec.train
            and self.spec.train.keras
        ):
            given = "easyrec" if self._is_spelled_as_easyrec() else "keras"
        with self.at("schema"):
            if isinstance(given, str):
                return named(given)
            return Schema.load(
                self.folder / given.proto,
                given.message,
                [self.folder / each for each in given.include],
            )

    @cached_property
    def config(self) -> Config:
        """The base config: the one to improve."""
        schema = self.schema
        with self.at("config"):
            if schema.name == "text" and not self.config_path:
                raise InputError(
                    "it is missing. With schema: text, the config is all there is to go by."
                )
        text = (
            self._config_text
            if self.config_path
            else self._default_config or document.default(schema)
        )
        with self._in_config():
            return Config(text, schema)

    @cached_property
    def length(self) -> RunLength:
        """The length of a run, as far as it is known before the baseline has run."""
        varies = any(re.search("batch_size|epochs", key) for key in self.spec.search)
        with self._in_config():
            length = RunLength.of(self.config, self.folder, counts_all_rows=varies)
        with self.at("steps"):
            if self.spec.steps:
                length = length.given(self.spec.steps)
            if length.origin is Origin.UNKNOWN:
                length = self._until_baseline(length)
        if self.config.is_trainable:
            with self._in_config():
                plan_of(self.config, length.steps)
        with self.at("proxy_steps"):
            if self.spec.proxy_steps and self.spec.proxy_steps >= length.steps:
                raise InputError(f"it must be below the full length of {length.steps} steps.")
        return length

    def use_default_config(self, text: str) -> None:
        """Makes this the base config, in a file that names none."""
        self._default_config = text
        for cached in ("config", "length"):
            vars(self).pop(cached, None)

    def _until_baseline(self, length: RunLength) -> RunLength:
        """What stands for a length that only the baseline can show. A schema whose maths are unknown does without."""
        train = self.spec.train
        baseline_can_show = self.config_path and not (train and train.is_told_steps)
        if self.spec.proxy_steps or (self.config.is_trainable and not baseline_can_show):
            raise InputError(NO_STEPS)
        return (
            dataclasses.replace(length, steps=PLACEHOLDER_STEPS)
            if self.config.is_trainable
            else length
        )

    @cached_property
    def _config_text(self) -> str:
        assert self.config_path
        with self.at("config"):
            return read_text(self.config_path, document.MAX_MB)

    def _in_config(self) -> AbstractContextManager[None]:
        return located(self.config_path or self._where(["schema"]))

    def _is_spelled_as_easyrec(self) -> bool:
        """Whether the config is EasyRec's. No field of the `keras` schema has any of these names."""
        if not self.config_path:
            return False
        text = self._config_text
        with self._in_config():
            fields = Tree(text).root.children or ()
        return any(field.name.endswith(("_optimizer", "_config")) for field in fields)

    def _where(self, keys: Sequence[str | int]) -> str:
        inside, line = self._document, ""
        for key in keys:
            if not isinstance(inside, dict) or key not in inside:
                break
            if key in (inside.lc.data or ()):  # type: ignore[attr-defined]
                line = f": line {inside.lc.key(key)[0] + 1}"  # type: ignore[attr-defined]
            inside = inside[key]
        return f"{self.path}{line}" + (f": {'.'.join(map(str, keys))}" if keys else "")

    def _explained(self, error: ValidationError, overrides: dict[str, Any]) -> InputError:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        keys = fault["loc"]
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            section = _SECTIONS[str(keys[-2])] if len(keys) > 1 else Spec
            names = [field.alias or name for name, field in section.model_fields.items()]
            home = (
                "It belongs under train. "
                if section is Spec and keys[-1] in spec.Train.model_fields
                else ""
            )
            cause = f"no such key. {home}{suggest(str(keys[-1]), names, 'Keys')[:-1]}"
        elif fault["type"] in ("model_type", "dict_type"):
            cause = f"expected keys and values, not {fault['input']!r:.60}"
        elif fault["type"] not in ("value_error", "missing"):
            cause = f"{cause.replace('Input should', 'it should')}, not {fault['input']!r:.60}"
        where = keys[0] if keys and keys[0] in overrides else self._where(keys)
        return InputError(f"{where}: {cause}.")


def _require_within_limits(text: str) -> None:
    """Counts the values with libyaml, in a hundredth of the time that the parser which keeps positions would take."""
    count = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                open_collections.append((event.anchor, count))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, count_at_start = open_collections.pop()
                sizes[anchor] = count - count_at_start
            if isinstance(event, yaml.NodeEvent):
                count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if count > MAX_VALUES:
                raise InputError(_TOO_MANY)
            if len(open_collections) > MAX_DEPTH:
                raise InputError(_TOO_DEEP)
    except yaml.YAMLError as error:
        # Any other fault is left to the other parser, which has no more to read before it than this one had.
        if "nesting depth" in str(error):
            raise InputError(_TOO_DEEP) from None


def _parse(text: str) -> tuple[Any, dict[str, Any]]:
    """The document with its positions, and as plain values."""
    _require_within_limits(text)
    values_left = MAX_VALUES

    def plain(value: Any) -> Any:
        nonlocal values_left
        values_left -= 1
        if values_left < 0:
            raise InputError(_TOO_MANY)
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bool | ScalarBoolean):
            return bool(value)
        return next(
            (kind(value) for kind in (int, float) if isinstance(value, kind)), value and str(value)
        )

    try:
        parsed = YAML().load(text)
        keys = plain(parsed)
    except RecursionError:
        raise InputError("it is nested too deeply, or an alias contains itself.") from None
    except (YAMLError, AssertionError) as error:
        # An unknown %YAML version fails one of the library's assertions.
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{where}not valid YAML: {problem}. Indent with spaces, and quote text that has : or {{."
        ) from None
    if not isinstance(keys, dict):
        raise InputError("expected a space file, with keys such as config, train and trials.")
    return parsed, keys
