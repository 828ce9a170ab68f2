"""The space file that `opt-hpo run pipeline.config` stands for, where the user has written none."""

import json
import os
from pathlib import Path
from typing import Any

from hpo import dialects
from hpo.config import document
from hpo.config.document import Config
from hpo.config.scanner import Tree
from hpo.easyrec import pipeline
from hpo.errors import InputError, located
from hpo.files import read_text
from hpo.space.file import SpaceFile

CONFIG_SUFFIXES = (".config", ".cfg", ".pbtxt", ".pbtext", ".prototxt", ".textproto", ".txtpb")
"""A file with one of these is taken for a config, and any other for a space file."""


def is_config(path: Path) -> bool:
    return path.suffix.lower() in CONFIG_SUFFIXES


def space_file_for(path: Path, python: str | None = None, **overrides: Any) -> SpaceFile:
    """The space file at a path, or the one that the EasyRec pipeline at that path implies.

    `python` is the user's Python with EasyRec, as they would type it in the working folder.
    """
    if python is not None and os.sep in python:
        python = str(Path(python).expanduser().absolute())
    if is_config(path):
        return _implied_by(path, python, overrides)
    file = SpaceFile(path, **overrides)
    if python is not None:
        file.use_python(python)
    return file


def _implied_by(path: Path, python: str | None, overrides: dict[str, Any]) -> SpaceFile:
    config = _whole_pipeline(path)
    # EasyRec takes a pipeline's paths from where it is started.
    places = (Path.cwd().resolve(), path.resolve().parent)
    with_data = [place for place in places if not pipeline.missing_data(config, place)]
    folder = (with_data or places)[0]
    config_name = os.path.relpath(path.parent.resolve() / path.name, folder)
    text = f"config: {_as_yaml(config_name)}\ntrain: {{easyrec: {_as_yaml(python or True)}}}\n"
    return SpaceFile(path, text, folder=folder, **overrides)


def _whole_pipeline(path: Path) -> Config:
    text = read_text(path, document.MAX_MB)
    with located(path):
        tree = Tree(text)
        if dialects.named(dialects.DEFAULT).is_pipeline(tree):
            config = Config(text, dialects.DEFAULT)
            if pipeline.is_whole(config):
                return config
        raise InputError(
            "only a whole EasyRec pipeline, with its model_config, can be tuned without a space "
            "file. Write one with opt-hpo init."
        )


def _as_yaml(value: str | bool) -> str:
    return json.dumps(value, ensure_ascii=False)
