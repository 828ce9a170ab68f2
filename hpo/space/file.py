"""Reads a space file and the config that it names. Errors give the file, the line and the key."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from hpo.config import document
from hpo.config.document import Config
from hpo.config.schema import Schema, named
from hpo.errors import InputError, located, suggest
from hpo.files import read_text
from hpo.optim.lowering import plan_of
from hpo.space import spec
from hpo.space.spec import Spec

MAX_MB = 1
MAX_VALUES = 100_000
"""After aliases are expanded."""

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
                raise InputError(f"{self.name!r} cannot name a folder. Use no slash, and no dot at the start.")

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
        with self.at("schema"):
            if isinstance(given, str):
                return named(given)
            return Schema.load(self.folder / given.proto, given.message, [self.folder / each for each in given.include])

    @cached_property
    def base(self) -> tuple[Config, int]:
        """The base config, and the length of a run. That is 0 where it is unknown, and the schema can do without."""
        schema = self.schema
        with self.at("config"):
            if schema.name == "text" and not self.config_path:
                raise InputError("it is missing. With schema: text, the config is all there is to go by.")
            text = read_text(self.config_path, document.MAX_MB) if self.config_path else document.default(schema)
        with located(self.config_path or self._where(["schema"])):
            config = Config(text, schema)
            steps = config.steps or self.spec.steps or 0
            if config.is_trainable:
                plan_of(config, steps)
        with self.at("steps"):
            if not steps and (config.is_trainable or self.spec.proxy_steps):
                raise InputError("the config does not say how many steps a run has. Add that, as steps: 1000.")
            if self.spec.steps not in (None, steps):
                raise InputError(
                    f"{self.spec.steps} contradicts the config's {steps}, and a schedule suits one length "
                    "only. Remove steps; to search on shorter runs, use proxy_steps."
                )
        with self.at("proxy_steps"):
            if self.spec.proxy_steps and self.spec.proxy_steps >= steps:
                raise InputError(f"it must be below the full length of {steps} steps.")
        return config, steps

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
            home = "It belongs under train. " if section is Spec and keys[-1] in spec.Train.model_fields else ""
            cause = f"no such key. {home}{suggest(str(keys[-1]), names, 'Keys')[:-1]}"
        elif fault["type"] in ("model_type", "dict_type"):
            cause = f"expected keys and values, not {fault['input']!r:.60}"
        elif fault["type"] not in ("value_error", "missing"):
            cause = f"{cause.replace('Input should', 'it should')}, not {fault['input']!r:.60}"
        where = keys[0] if keys and keys[0] in overrides else self._where(keys)
        return InputError(f"{where}: {cause}.")


def _parse(text: str) -> tuple[Any, dict[str, Any]]:
    """The document with its positions, and as plain values."""
    left = MAX_VALUES

    def plain(value: Any) -> Any:
        nonlocal left
        if (left := left - 1) < 0:
            raise InputError(f"over {MAX_VALUES:,} values once its aliases are expanded.")
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, bool | ScalarBoolean):
            return bool(value)
        return next((kind(value) for kind in (int, float) if isinstance(value, kind)), value and str(value))

    try:
        parsed = YAML().load(text)
        keys = plain(parsed)
    except RecursionError:
        raise InputError("it is nested too deeply, or an alias contains itself.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{where}not valid YAML: {problem}. Indent with spaces, and quote text that has : or {{."
        ) from None
    if not isinstance(keys, dict):
        raise InputError("expected a space file, with keys such as config, train and trials.")
    return parsed, keys
