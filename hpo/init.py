"""What `opt-hpo init` does: works out a config's schema, and writes a space file for it."""

import json
import os
import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpo import dialects
from hpo.config import blocks, document, paths
from hpo.config.document import Config
from hpo.config.length import Origin
from hpo.config.scanner import Tree
from hpo.config.schema import Schema, named
from hpo.easyrec import pipeline
from hpo.errors import InputError, located
from hpo.files import read_text
from hpo.optim.lint import dead_settings
from hpo.space.block import BlockSpace
from hpo.space.domains import Choice, Range
from hpo.space.file import SpaceFile
from hpo.space.imports import imported
from hpo.space.space import Space

COMMENT_WIDTH = 120

_COMMAND_EXAMPLE = [
    "",
    "# How a trial trains: fill in your trainer's command. For a Python function, a Keras model or "
    "a CSV file, use python,",
    "# keras or data in its place. `opt-hpo check` needs none of them.",
    "# train:",
    '#   command: [python, train.py, --config, "{config}", --out, "{trial_dir}"]',
    '# metric: {name: loss, goal: minimize}    # read from lines such as "loss = 0.41"',
    "trials: 40",
]
_PLAIN_YAML = re.compile(r"(\.\./)*[A-Za-z_][\w./()-]*")


def init(
    path: Path,
    output: Path,
    schema: str | None,
    message: str | None,
    include: Sequence[Path],
    source: Path | None,
    steps: int | None,
    python: str | None = None,
) -> list[str]:
    """Writes a space file for a config, and gives the lines to tell the user.

    Args:
        path: The config. It is written if it is missing, and the schema is a library's.
        output: Where the space file goes. It must not exist.
        schema: A schema's name, or the path of the user's own. With None, it is recognised.
        message: The config's type in the user's own schema.
        include: The folders that the imports of that schema start from.
        source: Another tuner's search space, to turn into entries of `search`.
        steps: The run's length, where the config does not give it.
        python: For an EasyRec pipeline, the Python that has EasyRec.
    """
    if output.exists():
        raise InputError(f"{output} exists. Name another file with -o, or remove it.")
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}: there is no folder {output.parent}.")
    is_own_schema = bool(schema) and schema not in dialects.names()
    if (message or include) and not is_own_schema:
        raise InputError("--message and --include go with --schema PATH.")
    is_new_config = _start_config(path, schema)
    config = _read(path, schema, message, include) if schema else recognised(path)
    dialect = config.dialect

    folder = output.resolve().parent
    lines = [f"config: {_yaml(_relative(path, folder))}"]
    if is_own_schema:
        lines.append(_own_schema_line(Path(str(schema)), message, include, folder))
    elif dialect.schema_remark:
        lines.append(f"schema: {dialect.name}    # {dialect.schema_remark}")
    else:
        lines.append(f"schema: {dialect.name}")
    if steps or dialect.default_steps:
        lines.append(f"steps: {steps or dialect.default_steps}")
    if source:
        lines += _imported_lines(source, config)
    lines += _train_lines(config, python)

    space = Space(SpaceFile(output, text=_text_of(lines)))
    if not source:
        lines += _derived_lines(space)
    _create(output, _text_of(lines))
    summary = _summary(space, output)
    if is_new_config:
        summary.insert(0, f"Wrote {path}, the baseline. Edit it to be the optimizer you use now.")
    return summary


def _start_config(path: Path, schema: str | None) -> bool:
    """Writes a missing config, for a library whose users have none. It says whether it did."""
    if path.exists() or schema not in dialects.names():
        return False
    dialect = dialects.named(str(schema))
    if dialect.can_paste:
        _create(path, dialect.default_config)
    return dialect.can_paste


def _create(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def recognised(path: Path) -> Config:
    """A config, read against the schema that its fields show."""
    text = read_text(path, document.MAX_MB)
    with located(path):
        return Config(text, _schema_of(text))


def _schema_of(text: str) -> str:
    """The dialect whose pipeline this is; else the first that reads it as a block; else `text`."""
    tree = Tree(text)
    if not blocks.top_names(tree):
        raise InputError("it has no fields. Give the config that your trainer reads.")
    for name in dialects.names():
        if dialects.named(name).is_pipeline(tree):
            return name
    for name in dialects.names():
        if dialects.named(name).may_be_block(tree) and Config.is_valid(text, name):
            return name
    return dialects.TEXT


def _read(path: Path, schema: str, message: str | None, include: Sequence[Path]) -> Config:
    """A config, read against a schema that is given by its name or by its path."""
    text = read_text(path, document.MAX_MB)
    is_named = schema in dialects.names()
    loaded = named(schema) if is_named else Schema.load(Path(schema), message, include)
    with located(path):
        return Config(text, loaded)


def _own_schema_line(
    proto: Path, message: str | None, include: Sequence[Path], folder: Path
) -> str:
    keys: dict[str, Any] = {"proto": _relative(proto, folder)}
    if message:
        keys["message"] = message
    if include:
        keys["include"] = [_relative(path, folder) for path in include]
    return f"schema: {_yaml(keys)}"


def _train_lines(config: Config, python: str | None) -> list[str]:
    """The section `train`. It is ready to run for a pipeline, and else an example."""
    if pipeline.is_whole(config):
        if python and os.sep in python:
            python = str(Path(python).expanduser().absolute())
        return [
            "",
            "# The pipeline's own model, data and metric. Its paths start from this file's folder.",
            "train:",
            f"  easyrec: {_yaml(python or True)}    # EasyRec's Python; true looks for it",
            "trials: 60",
        ]
    if python:
        raise InputError("--python goes with a whole EasyRec pipeline.")
    example = config.dialect.train_example
    return [f"# train: {example}"] if example else _COMMAND_EXAMPLE


def _imported_lines(source: Path, config: Config) -> Iterator[str]:
    """Another tuner's search space, as the `search` of a space file."""
    yield "block: []    # only the fields below are searched; remove this to tune the optimizer too"
    yield "search:"
    for key, entry in imported(source, config).items():
        yield f"  {_yaml(key)}: {_yaml(entry)}"


def _derived_lines(space: Space) -> Iterator[str]:
    """The derived space, as entries of `search` that are commented out."""
    yield ""
    yield (
        "# Left out, all of the search is derived: `opt-hpo check` prints it. "
        "An entry narrows, pins or adds."
    )
    yield "# search:"
    for block in space.blocks:
        for key, entry in _entries_for_baseline(block):
            yield f"#   {_yaml(key)}: {_yaml(entry)}"
        if block.candidates:
            names = ", ".join(block.prefix + name for name in block.candidates)
            comment = f"Candidates, with no known role. Give one a range to search it: {names}."
            yield from textwrap.wrap(
                comment, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# "
            )


def _entries_for_baseline(block: BlockSpace) -> Iterator[tuple[str, Any]]:
    """A key and an entry of `search` for each knob of the base config's optimizer and schedule."""
    variant = block.variant(block.baseline)
    decisions = dict(block.decisions[variant[:depth]] for depth in range(len(variant)))
    for name, knob in (decisions | block.knobs.get(variant, {})).items():
        domain = knob.domain
        if isinstance(domain, Range):
            key = knob.name if knob.name.endswith(name) else name
            yield key, {"low": domain.low, "high": domain.high, "scale": domain.scale}
        elif isinstance(domain, Choice) and len(domain.values) > 1:
            yield block.prefix + name, list(domain.values)


def _summary(space: Space, output: Path) -> list[str]:
    """What to tell the user about the file that was written."""
    places = [paths.spell(block.address) or "the whole file" for block in space.blocks]
    tuned = ", ".join(places) or "the fields listed"
    steps = 0 if space.length.origin is Origin.UNKNOWN else space.steps
    runs = f", for runs of {steps} steps" if steps else ""
    lines = [f"Wrote {output}. It tunes {tuned}{runs}."]
    explanation = space.length.explanation()
    if explanation:
        lines.append(explanation)
    lines += [f"Dead setting: {sentence}." for sentence in dead_settings(space.base, steps)]
    if space.file.spec.train:
        lines.append(f"Next: opt-hpo run {shlex.quote(str(output))}")
    else:
        lines.append(
            "Next: fill in its train section, and run opt-hpo check and opt-hpo run on it."
        )
    return lines


def _relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path.resolve(), folder)).as_posix()


def _text_of(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _yaml(value: Any) -> str:
    """A value as YAML on one line, with quotes only where they are needed."""
    if isinstance(value, dict):
        items = ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items())
        return f"{{{items}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    is_word = isinstance(value, str) and _PLAIN_YAML.fullmatch(value)
    if is_word and value.lower() not in ("true", "false", "null"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
