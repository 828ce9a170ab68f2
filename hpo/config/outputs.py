"""The fields of a config that make its trainer write somewhere, and what a trial gets in their place.

The names cover every such field of EasyRec, TorchEasyRec, TF Object Detection, Caffe and Paddle's `TrainerDesc`
(SECOND has none), and the usual ones of home-made schemas.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hpo.config import paths
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.config.scanner import Tree, quoted

_STREAMS = ("incr_save_config", "feature_store_config")
"""Messages that publish weights as they train: to Kafka, DataHub, a mounted folder or a feature store."""

_ALWAYS_WRITTEN = re.compile(
    r"(\w+_)?(out|outputs?|save|logs?|logging|summary|summaries|tensorboard|export|snapshot|dump|dump_fields|results?)"
    r"_?(dir|directory|folder|root|path|prefix|file)|hdf5_output_param\.file_name"
)
_READ_BACK = re.compile(r"(^|_)(input|init|pretrained|restore|resume|load|teacher|data|click)_")
"""Starts of names such as `pretrained_export_dir` or `click_log_path`, which are read and not written."""

RUN_FOLDER = re.compile(r"(model|train|eval|checkpoints?|ckpt|work|job|run|exp|experiment)_?dir")
"""Written where they describe the whole run. Inside a model's or a data set's message, they name an input."""
_RUN_MESSAGE = re.compile(
    r"(train|training|trainer|eval|run|runtime|experiment|checkpoint)(_config|_options)?"
)
DATA_SPLIT_FOLDER = re.compile(r"(val|valid|validation|test)_?dir")
"""Beside one of these, `train_dir` and `eval_dir` hold data."""

_MAIN = ("model_dir", "snapshot_prefix")
_FOLDER_ENDINGS = ("dir", "directory", "folder", "root", "dump_fields_path")


class Output(NamedTuple):
    """A field that names a place to write to."""

    address: Address
    path: str


def outputs_of(tree: Tree) -> Iterator[Output]:
    for address, node, parent in paths.walk(tree.root):
        if (
            node.children is None
            and tree.literal(node)[0] in "\"'"
            and (path := str(tree.value(node)))
        ):
            siblings = [child.name for child in parent.children or ()]
            if _is_written(address, siblings):
                yield Output(address, path)


def redirected(tree: Tree, folder: Path) -> tuple[list[Change], list[Path]]:
    """The changes that keep a trainer's writing inside a folder, and the subfolders that must exist for it."""
    streams = [address for address, node, _ in paths.walk(tree.root) if node.name in _STREAMS]
    changes = [Change(address, None) for address in streams]
    needed = []
    for address, path in outputs_of(tree):
        name = address[-1][0]
        if any(address[: len(stream)] == stream for stream in streams):
            continue
        if len(address) == 1 and name in _MAIN:
            place = folder / "model"
        else:
            own = folder / "outputs" / paths.spell(address).replace("[0]", "")
            needed.append(own)
            place = (
                own if name.endswith(_FOLDER_ENDINGS) else own / PurePosixPath(path).name.strip(".")
            )
        changes.append(Change(address, quoted(str(place))))
    return changes, needed


def _is_written(address: Address, siblings: list[str]) -> bool:
    *parents, name = (name for name, _ in address)
    if _ALWAYS_WRITTEN.fullmatch(name) or _ALWAYS_WRITTEN.fullmatch(
        ".".join([*parents[-1:], name])
    ):
        return not _READ_BACK.search(name)
    if not RUN_FOLDER.fullmatch(name) or not all(map(_RUN_MESSAGE.fullmatch, parents)):
        return False
    names_data = name.startswith(("train", "eval")) and any(
        map(DATA_SPLIT_FOLDER.fullmatch, siblings)
    )
    return not names_data
