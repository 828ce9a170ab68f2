"""The folder of a trial that runs the user's command or function."""

import shutil
from pathlib import Path

from hpo.config import outputs
from hpo.config.edit import apply
from hpo.config.scanner import Tree
from hpo.job import Job


def prepare(job: Job, config_name: str) -> tuple[Path, str]:
    """Makes a job's folder afresh, and gives the path and the text of its config."""
    return with_config(job.dir, job.text, config_name)


def with_config(place: Path, text: str, config_name: str) -> tuple[Path, str]:
    """Makes a folder afresh with a copy of a config, and gives the copy's path and text.

    Whatever the config has the trainer write goes into this folder, and so never over the user's
    own results.
    """
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir(parents=True)
    tree = Tree(text)
    changes, folders = outputs.redirected(tree, place)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    text = apply(tree, changes)
    (place / config_name).write_bytes(text.removeprefix("\ufeff").encode())
    return place / config_name, text
