"""What `opt-hpo init` does: works out a config's schema, and writes a space file for it."""

import json
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hpo.config import blocks, document, paths
from hpo.config.document import Config
from hpo.config.length import Origin
from hpo.config.scanner import Tree
from hpo.config.schema import SCHEMAS, TRAINABLE, Schema, named
from hpo.errors import InputError, located
from hpo.files import read_text
from hpo.optim.lint import dead_settings
from hpo.space.domains import Choice, Range
from hpo.space.file import SpaceFile
from hpo.space.foreign import Foreign
from hpo.space.imports import imported
from hpo.space.space import Space

_TRAIN = """
# How a trial trains: fill in your trainer's command. For a Python function, a Keras model or a CSV file, use python,
# keras or data in its place. `opt-hpo check` needs none of them.
# train:
#   command: [python, train.py, --config, "{config}", --out, "{trial_dir}"]
# metric: {name: loss, goal: minimize}    # read from lines such as "loss = 0.41"
trials: 40
"""


def init(
    path: Path,
    output: Path,
    schema: str | None,
    message: str | None,
    include: Sequence[Path],
    source: Path | None,
    steps: int | None,
) -> list[str]:
    """Writes the space file, and gives what to tell the user."""
    if output.exists():
        raise InputError(f"{output} exists. Name another file with -o, or remove it.")
    if (message or include) and schema in (None, *SCHEMAS):
        raise InputError("--message and --include go with --schema PATH.")
    text = read_text(path, document.MAX_MB)
    given = (
        None
        if not schema
        else named(schema)
        if schema in SCHEMAS
        else Schema.load(Path(schema), message, include)
    )
    with located(path):
        config = Config(text, given) if given else _recognised(text)

    def relative(file: Path | str) -> str:
        return Path(os.path.relpath(Path(file).resolve(), output.resolve().parent)).as_posix()

    lines, name = [f"config: {_yaml(relative(path))}"], config.schema.name
    if name == "own":
        keys = {
            "proto": relative(str(schema)),
            "message": message,
            "include": [*map(relative, include)],
        }
        lines.append(f"schema: {_yaml({key: value for key, value in keys.items() if value})}")
    else:
        lines.append(
            f"schema: {name}"
            + "    # no schema: the fields in the text, around their values" * (name == "text")
        )
    if steps or name == "rewriter":
        lines.append(f"steps: {steps or 200}")
    if source:
        lines += [
            "block: []    # only the fields below are searched; remove this to tune the optimizer too",
            "search:",
        ]
        lines += [
            f"  {_yaml(key)}: {_yaml(entry)}" for key, entry in imported(source, config).items()
        ]
    head = (
        "\n".join(lines)
        + "\n"
        + (_TRAIN if name != "rewriter" else "# train: {keras: model.py:make}\n")
    )
    space = Space(SpaceFile(output, text=head))
    try:
        with output.open("x", encoding="utf-8") as file:
            file.write(head + "".join(f"{line}\n" for line in ([] if source else _derived(space))))
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror}.") from None
    where = (
        ", ".join(paths.spell(block.address) or "the whole file" for block in space.blocks)
        or "the fields listed"
    )
    steps = 0 if space.length.origin is Origin.UNKNOWN else space.steps
    return [
        f"Wrote {output}. It tunes {where}" + (f", for runs of {steps} steps." if steps else "."),
        *filter(None, [space.length.explanation()]),
        *(f"Dead setting: {found}." for found in dead_settings(config, steps)),
        "Next: fill in its train section, and run opt-hpo check and opt-hpo run on it.",
    ]


def recognised(path: Path) -> Config:
    text = read_text(path, document.MAX_MB)
    with located(path):
        return _recognised(text)


def _recognised(text: str) -> Config:
    """EasyRec's by its `optimizer_config`; a bare block by the first bundled schema that reads it; else plain text."""
    tree = Tree(text)
    top, found = {node.name for node in tree.root.children or ()}, blocks.find(tree)
    if not top:
        raise InputError("it has no fields. Give the config that your trainer reads.")
    if any(at and at[-1][0] == "optimizer_config" for at in found) or (
        found == [()] and "model_config" in top
    ):
        return Config(text)
    for name in (
        TRAINABLE
        if found == [()] and any(map(blocks.family, top - {"momentum", "momentum2", "rms_decay"}))
        else ()
    ):
        try:
            return Config(text, name)
        except InputError:
            continue
    return Config(text, "text")


def _derived(space: Space) -> Iterator[str]:
    yield ""
    yield "# Left out, all of the search is derived: `opt-hpo check` prints it. An entry narrows, pins or adds."
    yield "# search:"
    for block in space.blocks:
        variant = block.variant(block.baseline)
        knobs = dict(block.forks[variant[:i]] for i in range(len(variant)))
        for name, knob in (knobs | block.knobs.get(variant, {})).items():
            domain = knob.domain
            if isinstance(domain, Range):
                entry = {"low": domain.low, "high": domain.high, "scale": domain.scale}
                yield f"#   {_yaml(knob.name if knob.name.endswith(name) else name)}: {_yaml(entry)}"
            elif isinstance(domain, Choice) and len(domain.values) > 1:
                yield f"#   {_yaml(block.prefix + name)}: {_yaml(list(domain.values))}"
        if isinstance(block, Foreign) and block.candidates:
            names = ", ".join(block.prefix + name for name in block.candidates)
            yield from _comment(
                f"Candidates, with no known role. Give one a range to search it: {names}."
            )


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 120, initial_indent="# ", subsequent_indent="# ")


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(r"(\.\./)*[A-Za-z_][\w./()-]*", value)
    return (
        value
        if is_plain and value.lower() not in ("true", "false", "null")
        else json.dumps(value, ensure_ascii=False)
    )
