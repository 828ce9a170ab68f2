"""What has happened in a study, in a few words, and what its user should do next."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from hpo.study.view import StudyView

_VERDICT_TITLES = {
    "improved": "Adopt the winner",
    "inconclusive": "Not proven",
    "keep_baseline": "Keep your config",
    "unconfirmed": "Not confirmed",
}
_STATE_TITLES = {"running": "Running", "interrupted": "Interrupted", "failed": "The run failed"}

_DEFAULT_STUDIES = Path("studies")
_SECONDS_PER_MINUTE = 60
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Step:
    """One thing to do: a sentence, and the command that does it if there is one."""

    text: str
    command: str = ""


def title(view: StudyView) -> str:
    """What to do about the verdict, or else why there is none to act on."""
    if view.status.state != "finished":
        return _STATE_TITLES[view.status.state]
    return _VERDICT_TITLES[view.verdict] if view.winner else "No trial completed"


def progress(view: StudyView) -> str:
    """How far the run has come, or where it ended early. It is empty for a finished run."""
    status = view.status
    if status.state == "finished":
        return ""
    position = f"{len(view.finished)} trials had finished"
    if status.total:
        position = f"{status.phase}: {status.done} of {status.total} done"
    if status.state == "running" and not status.total:
        return "Starting."
    if status.state == "running":
        return f"{position}. {_time_left(status.seconds_left)}"
    if status.state == "failed":
        return f"The run ended with an error. {position}."
    return f"The run was interrupted. {position}."


def next_steps(view: StudyView) -> list[Step]:
    """What to do next, the most likely first."""
    if view.status.state == "running":
        return [Step("Wait for the verdict. Ctrl-C in the run's terminal keeps finished trials.")]
    if view.status.state == "interrupted":
        text = "Run it again, with the options that you gave it. Finished trials are kept."
        return [Step(text, _run_command(view, view.status.planned_trials))]
    if view.status.state == "failed" or view.winner is None:
        return _after_failure(view)
    return _after_verdict(view, view.winner.number)


def export_command(view: StudyView, *options: str) -> str:
    """The command line that exports from a study."""
    return shlex.join(["opt-hpo", "export", _argument(view.folder), *options])


def _after_failure(view: StudyView) -> list[Step]:
    steps = []
    failed = [trial for trial in view.finished if trial.state == "failed"]
    if failed and view.log_of(failed[-1]).is_file():
        command = shlex.join(["tail", "-n", "50", _argument(view.log_of(failed[-1]))])
        steps.append(Step(f"Read the log of trial {failed[-1].number}.", command))
    again = _run_command(view, view.status.planned_trials)
    return [*steps, Step("Put the cause right, and run the study again.", again)]


def _after_verdict(view: StudyView, winner: int) -> list[Step]:
    if view.sources.config_file:
        target = ["--in-place"]
        adopt = f"write trial {winner} into {view.sources.config_file.name}"
    else:
        target = ["-o", "tuned.config"]
        adopt = f"write trial {winner} to a file"
    if view.verdict == "improved":
        return [Step(f"Review the change, and {adopt}.", export_command(view, *target))]

    longer_search = _run_command(view, 2 * len(view.finished))
    if view.verdict == "unconfirmed":
        text = "For a verdict, run it again with confirm switched on, and with enough time."
        steps = [Step(text, _run_command(view, view.status.planned_trials))]
    elif view.verdict == "inconclusive":
        steps = [
            Step("Keep your config for now. More trials may find a clear gain.", longer_search)
        ]
    else:
        steps = [Step("There is nothing to export. To look further, add trials.", longer_search)]
    if view.diff:
        command = export_command(view, *target, "--trial", str(winner))
        steps.append(Step(f"Or accept the doubt, and {adopt}.", command))
    return steps


def _run_command(view: StudyView, trials: int) -> str:
    """The command line that resumes a study. With 0 trials, the space file's own number holds."""
    space_file = view.sources.space_file
    if not view.folder.is_absolute():
        space_file = Path(os.path.relpath(space_file))
    arguments = ["opt-hpo", "run", _argument(space_file)]
    if trials:
        arguments += ["--trials", str(trials)]
    studies = Path(os.path.normpath(view.folder / os.pardir))
    if studies != _DEFAULT_STUDIES:
        arguments += ["--studies", _argument(studies)]
    return shlex.join(arguments)


def _argument(path: Path) -> str:
    """A path that no program takes for an option."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return "The time left is known once a run has ended."
    if seconds < 1:
        return "This phase was expected to have ended by now."
    if seconds < 2 * _SECONDS_PER_MINUTE:
        duration = f"{seconds:.0f} s"
    elif seconds < 2 * _SECONDS_PER_HOUR:
        duration = f"{seconds / _SECONDS_PER_MINUTE:.0f} min"
    else:
        duration = f"{seconds / _SECONDS_PER_HOUR:.1f} h"
    return f"About {duration} left in this phase."
