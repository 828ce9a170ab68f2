"""The rules of `opt-hpo export`: which text it gives, and which files it may replace."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpo import dialects
from hpo.config.document import MAX_MB, Config
from hpo.errors import InputError, located
from hpo.files import read_text, write_text
from hpo.study import texts
from hpo.study.store import BASE, JOURNAL, SPACE, holds_study
from hpo.study.view import StudyView, TrialView

_PROTECTED_SUFFIXES = (".yaml", ".yml", ".csv", ".tsv", ".parquet", ".py")
"""Such a file is a space file, data or code, which a mistyped `-o` should not cost."""

_DOUBTS = {"inconclusive": "is within the noise", "unconfirmed": "has not been tested"}
"""The verdicts whose winner is written in place only on request, with what is said of its gain."""


@dataclass(frozen=True)
class ExportOptions:
    """What the user asked `export` for. Options that contradict each other raise `InputError`.

    Attributes:
        output: The file to write.
        in_place: Whether to write into the config that was tuned.
        diff: Whether to give only the differences.
        block: Whether to give only the optimizer blocks.
        trial: The number of the trial to give instead of the winner.
        form: `text` for the text-proto, or the language in which to paste the optimizer.
    """

    output: Path | None = None
    in_place: bool = False
    diff: bool = False
    block: bool = False
    trial: int | None = None
    form: Literal["text", "python", "json"] = "text"

    def __post_init__(self) -> None:
        has_two_targets = self.in_place and self.output is not None
        has_two_parts = self.diff and self.block
        if has_two_targets or has_two_parts or (self.in_place and self.block):
            raise InputError(
                "choose one of -o and --in-place, and one of --diff and --block. "
                "--in-place needs the whole file."
            )
        if self.form != "text" and (self.in_place or self.diff or self.block):
            raise InputError(
                f"--format {self.form} goes with none of --in-place, --diff and --block."
            )


@dataclass(frozen=True)
class Exported:
    """What an export leaves to be shown.

    Attributes:
        text: The result, where it did not go to a file.
        note: What happened to the user's config, where it was written in place.
    """

    text: str = ""
    note: str = ""


def chosen_trial(view: StudyView, options: ExportOptions) -> TrialView:
    """The trial that the user named, or else the winner."""
    if options.trial is None:
        return view.require_winner()
    return view.require_trial(options.trial)


def export(view: StudyView, options: ExportOptions) -> Exported:
    """Exports a trial as the options say. Raises `InputError` rather than lose a user's work."""
    trial = chosen_trial(view, options)
    text = _text_of(view, trial, options)
    if options.in_place:
        if options.trial is None:
            _require_proven(view, trial)
        note = _write_in_place(view, trial)
        return Exported(text if options.diff else "", note)
    if options.output:
        write_output(view, options.output, text)
        return Exported()
    return Exported(text)


def write_output(view: StudyView, output: Path, text: str) -> None:
    """Writes the file that `-o` names, unless that would replace something that is still needed."""
    if output.exists():
        _require_expendable(view, output)
    _write(output, text)


def _text_of(view: StudyView, trial: TrialView, options: ExportOptions) -> str:
    if options.form != "text":
        return _pasted(view, trial, options.form)
    if options.diff:
        return view.diff_of(trial)
    if options.block:
        return view.blocks_of(trial)
    return view.text_of(trial)


def _pasted(view: StudyView, trial: TrialView, form: Literal["python", "json"]) -> str:
    """A trial's optimizer as Python or JSON, for a trainer that does not read the text-proto."""
    dialect = dialects.named(view.schema)
    if not dialect.can_paste:
        *others, last = (each.name for each in _pasting_dialects())
        raise InputError(
            f"--format {form} is for {', '.join(others)} and {last}. "
            "This study's trainer reads the text itself."
        )
    block = Config(view.text_of(trial), view.schema).message
    with located(f"trial {trial.number}"):
        return dialect.paste(block, form)


def _require_proven(view: StudyView, winner: TrialView) -> None:
    """Refuses a winner that would change the config, but has not been shown to be better."""
    if view.verdict in _DOUBTS and winner.changes:
        raise InputError(
            f"the gain {_DOUBTS[view.verdict]}. "
            f"To write it all the same, add --trial {winner.number}."
        )


def _write_in_place(view: StudyView, trial: TrialView) -> str:
    """Writes a trial into the config as that is now, and says what happened."""
    path = view.sources.config_file
    if path is None:
        raise InputError("the study had no config file. Write the winner to a new one with -o.")
    present_text = read_text(path, MAX_MB)
    new_text = present_text
    if trial.changes:
        with located(path):
            new_text = texts.merged(view.base_tree, present_text, trial.changes, view.block_paths)
    if new_text == present_text:
        return f"{path} is unchanged."
    _write(path, new_text)
    return f"Wrote trial {trial.number} into {path}."


def _require_expendable(view: StudyView, output: Path) -> None:
    """Refuses an existing file that a study needs or was made from, or that is code or data."""
    for path, role in _needed_files(view, output).items():
        if path.exists() and path.samefile(output):
            raise InputError(f"-o {output} would overwrite {role}. Name another file.")
    if output.suffix in _PROTECTED_SUFFIXES and not _is_pasted_optimizer(output):
        raise InputError(
            f"-o {output} would overwrite a {output.suffix} file. "
            "Name another file, or remove that one."
        )


def _needed_files(view: StudyView, output: Path) -> dict[Path, str]:
    """The role of each file that this study needs, and that a study around `output` needs."""
    sources = view.sources
    roles = {sources.space_file: "the study's space file"}
    for path in sources.inputs:
        roles[path] = "an input of the study"
    if sources.config_file:
        roles[sources.config_file] = "the config that was tuned, which --in-place changes safely"
    for folder in (view.folder, output.resolve().parent):
        if holds_study(folder):
            for name in (JOURNAL, BASE, SPACE):
                roles[folder / name] = "part of a study"
    return roles


def _is_pasted_optimizer(path: Path) -> bool:
    """Whether a file holds an earlier `--format python`, and nothing else."""
    if path.suffix != ".py":
        return False
    content = path.read_bytes()
    return any(re.fullmatch(each.pasted_pattern.encode(), content) for each in _pasting_dialects())


def _pasting_dialects() -> list[dialects.Dialect]:
    return [each for each in map(dialects.named, dialects.names()) if each.can_paste]


def _write(path: Path, text: str) -> None:
    try:
        write_text(path, text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
