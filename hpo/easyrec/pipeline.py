"""What the text of an EasyRec pipeline tells about tuning it, before EasyRec is started."""

import glob
from pathlib import Path
from typing import NamedTuple

from hpo.config import paths
from hpo.config.document import Config
from hpo.config.edit import Change, apply
from hpo.errors import InputError
from hpo.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER, known_sign

_DATA_FIELDS = ("train_input_path", "eval_input_path")
_ON_ONE_MACHINE = ("NoStrategy", "PSStrategy")
"""The values of `train_distribute` under which a local run is an ordinary one."""


class OwnMetric(NamedTuple):
    """The metric that a pipeline is judged by. Its sign is 1 where lower is better."""

    name: str
    sign: int


def is_whole(config: Config) -> bool:
    """Whether a config is a pipeline that EasyRec could train, and not only its optimizer."""
    return config.model_class is not None and config.dialect.is_pipeline(config.tree)


def own_metric(config: Config) -> OwnMetric:
    """The pipeline's `best_exporter_metric`, else the first that it evaluates, else its loss.

    Some models add to a metric's name, so only a capture gives that name for certain.
    """
    exported_by = config.get("export_config.best_exporter_metric", "", last=True)
    if exported_by:
        is_bigger_better = config.get("export_config.metric_bigger", True, last=True)
        stated_sign = HIGHER_IS_BETTER if is_bigger_better else LOWER_IS_BETTER
        return OwnMetric(exported_by, known_sign(exported_by) or stated_sign)
    sets = [
        (address, node)
        for address, node, _ in paths.walk(config.tree.root)
        if node.name == "metrics_set" and node.children
    ]
    # A model with several towers lists the metrics of each inside that tower.
    sets.sort(key=lambda each: each[0][0][0] != "eval_config")
    if not sets:
        return OwnMetric("loss", LOWER_IS_BETTER)
    _, first_set = sets[0]
    assert first_set.children
    name = first_set.children[0].name
    return OwnMetric(name, known_sign(name) or HIGHER_IS_BETTER)


def obstacle(config: Config) -> str:
    """Why a run of this pipeline is more than its graph and its batches, if it is."""
    if config.get("export_config.enable_early_stop", False, last=True):
        return "its runs end by EasyRec's own early stopping (enable_early_stop)"
    if config.get("train_config.dead_line", "", last=True):
        return "its runs end by the clock (dead_line)"
    if config.get("data_config.chief_redundant", False, last=True):
        return "its first worker applies no gradients (chief_redundant)"
    strategy = config.get("train_config.train_distribute", _ON_ONE_MACHINE[0], last=True)
    if strategy not in _ON_ONE_MACHINE:
        return f"it trains under {strategy}"
    return ""


def without_optimizer(config: Config) -> str:
    """What a capture depends on in the pipeline. Of its optimizers, only their number counts."""
    text = apply(config.tree, [Change(address, None) for address in config.addresses])
    return f"{text} {len(config.addresses)}"


def missing_data(config: Config, folder: Path) -> str:
    """The first field that names local data which is not there, with that name, if there is one."""
    for field in _DATA_FIELDS:
        for pattern in filter(None, str(config.get(field, "", last=True)).split(",")):
            is_local = "://" not in pattern
            if is_local and not glob.glob(pattern, root_dir=folder):  # noqa: PTH207
                return f"{field}: no file matches {pattern}"
    return ""


def require_data(config: Config, folder: Path) -> None:
    """Raises `InputError` unless the pipeline's local data can be found from a folder."""
    missing = missing_data(config, folder)
    if missing:
        raise InputError(f"{missing}, seen from {folder}. Start from where you start EasyRec.")
