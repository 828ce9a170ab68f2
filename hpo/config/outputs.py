"""The fields of a config that make its trainer write somewhere, and what a trial gets instead.

They are found by their usual names, in any schema. The names cover every such field of EasyRec,
TorchEasyRec, TF Object Detection, Caffe and Paddle's `TrainerDesc` (SECOND has none), and the usual
ones of home-made schemas.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hpo.config import blocks, paths
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.config.scanner import Tree, quoted

_STREAMS = ("incr_save_config", "feature_store_config")
"""Messages that publish weights as they train: to Kafka, DataHub, a folder or a feature store."""

_ALWAYS_WRITTEN = re.compile(
    r"(\w+_)?(out|outputs?|save|logs?|logging|summary|summaries|tensorboard|export|snapshot"
    r"|dump|dump_fields|results?)"
    r"_?(dir|directory|folder|root|path|prefix|file)|hdf5_output_param\.file_name"
)
_READ_BACK = re.compile(r"(^|_)(input|init|pretrained|restore|resume|load|teacher|data|click)_")
"""Marks names such as `pretrained_export_dir` or `click_log_path`, which are only read."""

RUN_FOLDER = re.compile(r"(model|train|eval|checkpoints?|ckpt|work|job|run|exp|experiment)_?dir")
"""Names of outputs where they describe the whole run, and of inputs within any other message."""
_RUN_MESSAGE = re.compile(
    r"(train|training|trainer|eval|run|runtime|experiment|checkpoint)(_config|_options)?"
)
DATA_SPLIT_FOLDER = re.compile(r"(val|valid|validation|test)_?dir")
"""Beside one of these, `train_dir` and `eval_dir` hold data."""

_MAIN_OUTPUTS = ("model_dir", "snapshot_prefix")
"""At the top level, these say where the model itself goes."""
_FOLDER_ENDINGS = ("dir", "directory", "folder", "root", "dump_fields_path")


class Output(NamedTuple):
    """A field that names a place to write to."""

    address: Address
    path: str


def outputs_of(tree: Tree) -> Iterator[Output]:
    """Every field of a config that names a place to write to."""
    for address, node, parent in paths.walk(tree.root):
        if node.children is not None or not blocks.is_quoted(tree.literal(node)):
            continue
        path = str(tree.value(node))
        siblings = [child.name for child in parent.children or ()]
        if path and _is_written(address, siblings):
            yield Output(address, path)


def redirected(tree: Tree, folder: Path) -> tuple[list[Change], list[Path]]:
    """The changes that keep a trainer's writing inside a folder, and the subfolders it needs."""
    streams = [address for address, node, _ in paths.walk(tree.root) if node.name in _STREAMS]
    changes = [Change(address, None) for address in streams]
    subfolders = []
    for address, path in outputs_of(tree):
        if any(address[: len(stream)] == stream for stream in streams):
            continue
        name, _ = address[-1]
        if len(address) == 1 and name in _MAIN_OUTPUTS:
            place = folder / "model"
        else:
            place = folder / "outputs" / paths.spell(address).replace("[0]", "")
            subfolders.append(place)
            if not name.endswith(_FOLDER_ENDINGS):
                place /= PurePosixPath(path).name.strip(".")
        changes.append(Change(address, quoted(str(place))))
    return changes, subfolders


def _is_written(address: Address, siblings: list[str]) -> bool:
    """Whether the name of a field, and those around it, mark it as an output."""
    *parents, name = (name for name, _ in address)
    with_parent = ".".join([*parents[-1:], name])
    if _ALWAYS_WRITTEN.fullmatch(name) or _ALWAYS_WRITTEN.fullmatch(with_parent):
        return not _READ_BACK.search(name)
    describes_run = all(_RUN_MESSAGE.fullmatch(parent) for parent in parents)
    if not describes_run or not RUN_FOLDER.fullmatch(name):
        return False
    is_beside_data = any(DATA_SPLIT_FOLDER.fullmatch(sibling) for sibling in siblings)
    return not (is_beside_data and name.startswith(("train", "eval")))
