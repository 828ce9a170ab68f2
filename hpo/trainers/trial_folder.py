"""The folder of a trial that runs the user's command or function."""

import shutil
from pathlib import Path

from hpo.config import outputs
from hpo.config.edit import apply
from hpo.config.scanner import Tree
from hpo.job import Job


def prepare(job: Job, config_name: str) -> tuple[Path, str]:
    """Makes the folder afresh, and gives the path and the text of its config.

    Whatever the config has the trainer write goes into this folder, and so never over the user's
    own results.
    """
    shutil.rmtree(job.dir, ignore_errors=True)
    job.dir.mkdir(parents=True)
    tree = Tree(job.text)
    changes, folders = outputs.redirected(tree, job.dir)
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
    text = apply(tree, changes)
    (job.dir / config_name).write_bytes(text.removeprefix("\ufeff").encode())
    return job.dir / config_name, text
