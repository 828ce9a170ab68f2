"""Reads a space file and the config that it names. Errors give the file, the line and the key."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from hpo import dialects
from hpo.config import document
from hpo.config.document import Config
from hpo.config.length import PLACEHOLDER_STEPS, Origin, RunLength, TrainingData
from hpo.config.scanner import Tree
from hpo.config.schema import Schema, named
from hpo.easyrec import pipeline
from hpo.errors import InputError, located, suggest
from hpo.files import read_text
from hpo.metrics import known_sign
from hpo.optim.lowering import plan_of
from hpo.space import epochs, spec
from hpo.space.spec import Spec

MAX_MB = 1
MAX_VALUES = 100_000
"""The most keys and values that a space file may have, once its aliases are expanded."""
MAX_DEPTH = 100

_TOO_DEEP = f"it is nested too deeply: the limit is {MAX_DEPTH} levels."
_TOO_MANY = f"over {MAX_VALUES:,} values once its aliases are expanded."
NO_STEPS = "the config does not say how many steps a run has. Add that, as steps: 1000."

_FOLDER_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,150}")

_PASTE_MARKS = {
    r"^```": "``` is a Markdown code fence. Remove the fences.",
    # In the indent, after a list's dash, or after a key's colon.
    r"^ *(-|(- +)?[\w.]+:)? *\u00a0": "it has a no-break space. Type a plain space in its place.",
}

_SECTIONS: dict[str, type[spec.Keys]] = {
    "train": spec.Train,
    "metric": spec.Metric,
    "confirm": spec.Confirm,
    "validation": spec.Latest,
    "schema": spec.OwnSchema,
}


class SpaceFile:
    """A space file, with the schema, the base config and the run's length that follow from it.

    Attributes:
        path: Where it is.
        folder: The folder that its paths are relative to.
        spec: Its keys, with any overrides from the command line.
        name: The name of its study.
        has_default_metric: Whether the metric is a pipeline's own, since the file names none.
        optimizer_fields: The fields of each optimizer that the user's trainer has, where the
            trainer has said so. An older release lacks some of the schema's.
        training_data: The data that the trainer holds, once it has read that.
    """

    def __init__(
        self, path: Path, text: str | None = None, *, folder: Path | None = None, **overrides: Any
    ) -> None:
        """Reads the file, or `text` in its place. An override that is None is left out.

        `folder` is for a text that the user never saw, and that stands for the config at `path`.
        """
        self.path = path
        self.folder = folder or path.resolve().parent
        self.text = read_text(path, MAX_MB) if text is None else text
        self._default_config: str | None = None
        self._is_implied = folder is not None
        self.optimizer_fields: Mapping[str, Sequence[str]] | None = None
        self.training_data: TrainingData | None = None
        with located(path):
            self._document, keys = _parse(self.text)
        given = {key: value for key, value in overrides.items() if value is not None}
        try:
            self.spec = Spec.model_validate(keys | given)
        except ValidationError as error:
            raise self._explained(error, given) from None
        self.name = self.spec.name or path.stem
        if not _FOLDER_NAME.fullmatch(self.name):
            with self.at("name"):
                raise InputError(
                    f"{self.name!r} cannot name a folder. Use no slash, and no dot at the start."
                )
        train = self.spec.train
        self.has_default_metric = bool(train and train.easyrec) and "metric" not in keys
        if self.has_default_metric:
            self._use_metric(*pipeline.own_metric(self.config))

    def at(self, *keys: str | int) -> AbstractContextManager[None]:
        """Puts the file, line and key in front of any `InputError` raised inside."""
        return located(self._where(keys))

    @property
    def config_path(self) -> Path | None:
        """Where the base config is, if the file names one."""
        return None if self.spec.config is None else self.folder / self.spec.config

    @property
    def config_name(self) -> str:
        """What a trial's copy of the config is called."""
        return self.config_path.name if self.config_path else "optimizer.config"

    @cached_property
    def schema(self) -> Schema:
        """The schema that the file names, or else the one that its way of training suggests."""
        given = self.spec.schema_
        trains_keras_model = self.spec.train and self.spec.train.keras
        if trains_keras_model and "schema_" not in self.spec.model_fields_set:
            given = self._schema_for_keras_model()
        with self.at("schema"):
            if isinstance(given, str):
                return named(given)
            include = [self.folder / folder for folder in given.include]
            return Schema.load(self.folder / given.proto, given.message, include)

    @cached_property
    def config(self) -> Config:
        """The base config: the one to improve."""
        schema = self.schema
        if self.config_path:
            text = self._config_text
        elif schema.dialect.needs_config:
            with self.at("config"):
                raise InputError(
                    f"it is missing. With schema: {schema.name}, the config is all there is "
                    "to go by."
                )
        else:
            text = self._default_config or schema.dialect.default_config_for(schema)
        with self.in_config():
            return Config(text, schema)

    @cached_property
    def length(self) -> RunLength:
        """The length of a run, as far as it is known before the baseline has run."""
        length_varies = any(re.search("batch_size|epochs", key) for key in self.spec.search)
        with self.in_config():
            length = RunLength.of(self.config, self.folder, counts_all_rows=length_varies)
        if epochs.awaits_trainer(self):
            return epochs.placeholder(self, length)
        length = epochs.with_epochs(self, length)
        with self.at("steps"):
            if self.spec.steps:
                length = length.given(self.spec.steps)
            if length.origin is Origin.UNKNOWN:
                length = self._until_baseline(length)
        return self._checked(length)

    def _checked(self, length: RunLength) -> RunLength:
        """The length, if the config's schedule and `proxy_steps` suit it."""
        if self.config.is_trainable:
            with self.in_config():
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

    def use_training_data(self, data: TrainingData) -> None:
        """Takes the data that the trainer holds, from which the run's length may follow."""
        self.training_data = data
        vars(self).pop("length", None)

    def use_python(self, python: str) -> None:
        """Makes this the Python of `train.easyrec`."""
        train = self.spec.train
        if not (train and train.easyrec):
            raise InputError("--python goes with an EasyRec pipeline, or with train.easyrec.")
        with_python = train.model_copy(update={train.key: python})
        self.spec = self.spec.model_copy(update={"train": with_python})

    def rename_metric(self, name: str) -> None:
        """Gives the metric the name under which the trainer really reports it."""
        if name != self.spec.metric.name:
            self._use_metric(name, known_sign(name) or self.spec.metric.sign)

    def use_steps(self, steps: int) -> None:
        """Makes this the run's length, which the trainer has found from the data."""
        if steps == self.length.steps and self.length.is_certain:
            return
        if self.length.origin is Origin.SPACE_FILE:
            with self.at("steps"):
                raise InputError(f"a run has {steps} steps. Remove steps, or correct it.")
        self.length = self._checked(self.length.learned(steps))

    def _use_metric(self, name: str, sign: int) -> None:
        metric = spec.Metric(name=name, goal="minimize" if sign > 0 else "maximize")
        self.spec = self.spec.model_copy(update={"metric": metric})

    def _until_baseline(self, length: RunLength) -> RunLength:
        """What stands for a length that only the baseline can show.

        A config whose maths are not known needs none, since no schedule is shaped for it.
        """
        train = self.spec.train
        baseline_can_show = self.config_path and not (train and train.is_told_steps)
        if self.spec.proxy_steps or (self.config.is_trainable and not baseline_can_show):
            raise InputError(NO_STEPS)
        if self.config.is_trainable:
            return dataclasses.replace(length, steps=PLACEHOLDER_STEPS)
        return length

    @cached_property
    def _config_text(self) -> str:
        assert self.config_path
        with self.at("config"):
            return read_text(self.config_path, document.MAX_MB)

    def in_config(self) -> AbstractContextManager[None]:
        """Puts the config's path in front of any `InputError` raised inside."""
        return located(self.config_path or self._where(["schema"]))

    def _schema_for_keras_model(self) -> str:
        """Keras's own schema, unless the config has names that show another."""
        if self.config_path:
            text = self._config_text
            with self.in_config():
                tree = Tree(text)
            for name in dialects.with_known_maths():
                if dialects.named(name).has_own_names(tree):
                    return name
        return dialects.FOR_KERAS_MODELS

    def _where(self, keys: Sequence[str | int]) -> str:
        """The file, the line of the deepest of these keys that it has, and the keys."""
        if self._is_implied:
            return str(self.path)
        section, line = self._document, None
        for key in keys:
            if not isinstance(section, CommentedMap) or key not in section:
                break
            # A key that comes from a merged alias has no position.
            if key in (section.lc.data or ()):
                line = section.lc.key(key)[0] + 1
            section = section[key]
        parts = [str(self.path)]
        if line:
            parts.append(f"line {line}")
        if keys:
            parts.append(".".join(map(str, keys)))
        return ": ".join(parts)

    def _explained(self, error: ValidationError, overrides: dict[str, Any]) -> InputError:
        """One fault in plain words. An unknown key comes first, as it often causes the others."""
        faults = error.errors()
        unknown_keys = [fault for fault in faults if fault["type"] == "extra_forbidden"]
        fault = (unknown_keys or faults)[0]
        keys = fault["loc"]
        where = keys[0] if keys and keys[0] in overrides else self._where(keys)
        return InputError(f"{where}: {_cause(fault)}.")


def _cause(fault: ErrorDetails) -> str:
    """What pydantic found wrong, with no full stop at its end."""
    message = fault["msg"].removeprefix("Value error, ")
    given = f"{fault['input']!r:.60}"
    match fault["type"]:
        case "extra_forbidden":
            return _no_such_key(fault["loc"])
        case "model_type" | "dict_type":
            return f"expected keys and values, not {given}"
        case "value_error" | "missing":
            return message
    return f"{message.replace('Input should', 'it should')}, not {given}"


def _no_such_key(keys: Sequence[str | int]) -> str:
    section = _SECTIONS[str(keys[-2])] if len(keys) > 1 else Spec
    key = str(keys[-1])
    names = [field.alias or name for name, field in section.model_fields.items()]
    hint = suggest(key, names, "Keys").removesuffix(".")
    if section is Spec and key in spec.Train.model_fields:
        hint = f"It belongs under train. {hint}"
    return f"no such key. {hint}"


def _require_within_limits(text: str) -> None:
    """Refuses a text with too many values or levels.

    It counts them with libyaml, in a hundredth of the time of the parser that keeps positions.
    """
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
        # Any other fault is left to the other parser, which explains it better. That one has no
        # more to read before the fault than this one had.
        if "nesting depth" in str(error):
            raise InputError(_TOO_DEEP) from None


def _require_no_paste_marks(text: str) -> None:
    """Refuses what comes along with text that is copied from a web page or a chat.

    YAML takes a no-break space for a letter, so it would blame another line, or none.
    """
    for pattern, cause in _PASTE_MARKS.items():
        found = re.search(pattern, text.removeprefix("\ufeff"), re.MULTILINE)
        if found:
            line = found.string.count("\n", 0, found.start()) + 1
            raise InputError(f"line {line}: {cause}")


def _parse(text: str) -> tuple[Any, dict[str, Any]]:
    """Reads YAML. It gives the document that has positions, and the same as plain values."""
    _require_within_limits(text)
    _require_no_paste_marks(text)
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
        if isinstance(value, int):
            return int(value)
        if isinstance(value, float):
            return float(value)
        return None if value is None else str(value)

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
            f"{where}not valid YAML: {problem}. "
            "Indent with spaces, and quote text that has : or {."
        ) from None
    if not isinstance(keys, dict):
        raise InputError("expected a space file, with keys such as config, train and trials.")
    return parsed, keys
