"""The faults in a command that can be found before it runs."""

import itertools
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpo.config import outputs
from hpo.errors import InputError

if TYPE_CHECKING:
    from hpo.space.file import SpaceFile

_CHECKPOINT_OPTIONS = ("model_dir", "train_dir", "checkpoint_dir", "ckpt_dir", "save_dir")


class _Argument(NamedTuple):
    """A value on a command line, with the name of the option that it belongs to, if any."""

    option: str
    value: str


def require_runnable(commands: Sequence[Sequence[str]], file: SpaceFile) -> None:
    """Raises `InputError` for commands that cannot run, or whose trials could not be trusted."""
    with file.at("train", "command"):
        if not _uses(commands, "{config}") and not _uses(commands, "{trial_dir}"):
            raise InputError(
                'no argument holds "{config}", so every trial would train the same config. Add it.'
            )
        for program, *_ in commands:
            _require_program(program, file.folder)
        if _uses(commands, "{steps}") and not file.length.steps:
            raise InputError(
                "it uses {steps}, but the config does not say how many a run has. Add steps: N."
            )
        for command in commands:
            _require_own_folders(command, file)
    metric = file.spec.metric
    if metric.regex is not None:
        with file.at("metric", "regex"):
            _require_value_group(metric.regex)
    for key, path in (("events", metric.events), ("file", metric.file)):
        if path is not None:
            with file.at("metric", key):
                _require_inside_trial_folder(Path(path))


def _uses(commands: Sequence[Sequence[str]], placeholder: str) -> bool:
    return any(placeholder in argument for command in commands for argument in command)


def _require_program(program: str, folder: Path) -> None:
    path = str(folder / program) if "/" in program else program
    if program != "{python}" and not shutil.which(path):
        raise InputError(
            f'cannot find the program {program}. For opt-hpo\'s own Python, write "{{python}}".'
        )


def _require_own_folders(command: Sequence[str], file: SpaceFile) -> None:
    """Refuses a command that has all trials write to the user's own folder, or to one folder."""
    users_fields = {}
    for address, path in outputs.outputs_of(file.config.tree):
        field_name, _ = address[-1]
        users_fields[(file.folder / path).resolve()] = field_name
    arguments = _arguments(command)
    has_data_folders = any(outputs.DATA_SPLIT_FOLDER.fullmatch(each.option) for each in arguments)
    for option, value in arguments:
        is_fixed_value = value and "{" not in value and not value.startswith("-")
        if not is_fixed_value:
            continue
        users_field = users_fields.get((file.folder / value).resolve())
        if users_field:
            raise InputError(
                f"{value} is your own {users_field}, which trials would overwrite. "
                'Use "{trial_dir}".'
            )
        is_only_read = value.endswith("/.") or (option == "train_dir" and has_data_folders)
        if option in _CHECKPOINT_OPTIONS and not is_only_read:
            raise InputError(
                f"with --{option} {value}, every trial would write to that one folder, and could "
                'resume from another\'s checkpoint. Use "{trial_dir}". If the trainer only reads '
                'the folder, end its name with "/.".'
            )


def _arguments(command: Sequence[str]) -> list[_Argument]:
    """The arguments after the program, whether spelled `--option=value` or `--option value`."""
    arguments = []
    for previous, argument in itertools.pairwise(command):
        option, equals, value = argument.rpartition("=")
        if not equals and previous.startswith("-"):
            option = previous
        arguments.append(_Argument(option.lstrip("-").replace("-", "_"), value))
    return arguments


def _require_value_group(pattern: str) -> None:
    try:
        compiled = re.compile(pattern)
    except re.PatternError as error:
        raise InputError(f"not a regular expression: {error}.") from None
    step_groups = 1 if "step" in compiled.groupindex else 0
    if compiled.groups == step_groups:
        raise InputError(r"put the value in a group, as in 'AUC is (\S+)'.")


def _require_inside_trial_folder(path: Path) -> None:
    if path.is_absolute() or ".." in path.parts:
        raise InputError(
            "it must lie in the trial's own folder, or trials would read each other's results."
        )
