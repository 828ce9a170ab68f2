"""The `opt-hpo` command. Each command imports what it needs, so that help is instant."""

import enum
import json
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpo.display import words
from hpo.errors import InputError, RunError, located

if TYPE_CHECKING:
    from hpo.study.results import Results

app = typer.Typer(
    help="Tune the optimizer block of a text-proto training config, and write the winner back.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

SpaceArgument = Annotated[Path, typer.Argument(metavar="SPACE", help="A space file.")]
StudyArgument = Annotated[Path, typer.Argument(metavar="STUDY", help="A study's folder, or its space file.")]
Studies = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the studies.")]


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def _note(text: str) -> None:
    print(words.harmless(text), file=sys.stderr)


def _emit(text: str) -> None:
    """As UTF-8, with its own line ends, whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


@app.command()
def check(
    space: Annotated[Path, typer.Argument(metavar="SPACE", help="A space file, or a config file alone.")],
    sample: Annotated[int, typer.Option(metavar="N", min=0, help="Write N configs drawn from the space.")] = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path("samples"),
) -> None:
    """Validate, and print the resolved space and any dead settings. Trains nothing."""
    from hpo.check import check_config, check_space

    if space.suffix.lower() in (".config", ".pbtxt", ".prototxt", ".textproto", ".txtpb"):
        if sample:
            raise InputError("--sample needs a space file. A line such as config: pipeline.config is enough for one.")
        lines = check_config(space)
    else:
        lines = check_space(space, sample, out)
    _emit(words.harmless("\n".join(lines)) + "\n")


@app.command()
def run(
    space: SpaceArgument,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="Search trials in total.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="For search and confirmation.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="For the sampler and the training.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", min=1, help="Trials at a time.")] = None,
    studies: Studies = Path("studies"),
) -> None:
    """Search, confirm the winner, and write the results. Run again, it resumes."""
    from hpo import api

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = api.run(space, trials, timeout=timeout, seed=seed, workers=workers, studies=studies)
    except KeyboardInterrupt:
        _note("Interrupted. Finished trials are kept: run again to go on.")
        raise typer.Exit(130) from None
    import shlex

    from hpo.display.summary import closing

    results = result._results
    words.console().print(closing(results))
    print(f"The config is in {result.folder / 'best.config'}.")
    if result.verdict == "improved" and results.setup.config_path:
        print(f"To adopt it: opt-hpo export {shlex.quote(str(result.folder))} --in-place")


@app.command()
def show(
    study: StudyArgument,
    format: Annotated[Format, typer.Option(help="The form of the output.")] = Format.table,
    studies: Studies = Path("studies"),
) -> None:
    """Print the trials, best first, and the verdict."""
    from hpo.display import summary

    results = _results(study, studies)
    if format is Format.json:
        _emit(
            json.dumps({"summary": results.summary(), "verdict": results.verdict, "trials": results.rows()}, indent=2)
            + "\n"
        )
    elif format is Format.csv:
        _emit(results.csv())
        _note(summary.verdict(results).plain)
    else:
        _emit(summary.table(results) + "\n\n")
        words.console().print(summary.verdict(results))


@app.command()
def export(
    study: StudyArgument,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to a file.")] = None,
    in_place: Annotated[bool, typer.Option("--in-place", help="Write into the config that was tuned.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Give only the differences.")] = False,
    block: Annotated[bool, typer.Option("--block", help="Give only the optimizer block.")] = False,
    trial: Annotated[int | None, typer.Option(metavar="N", help="This trial instead of the winner.")] = None,
    studies: Studies = Path("studies"),
) -> None:
    """Give the winner: your whole file, with only the tuned values changed."""
    from hpo.display.summary import verdict
    from hpo.files import write_text
    from hpo.study.export import in_place_of

    if in_place + bool(output) > 1 or diff + block > 1 or (in_place and block):
        raise InputError(
            "choose one of -o and --in-place, and one of --diff and --block. --in-place needs the whole file."
        )
    results = _results(study, studies)
    record = results.trial(trial)
    if trial is None:
        _note(verdict(results).plain)
    elif results.setup.stand_in:
        _note(words.stand_in(results.setup.stand_in))
    if record.value is None and trial is not None:
        _note(f"Trial {trial} did not complete: it is {record.outcome.state if record.outcome else 'unfinished'}.")
    text = results.diff(record) if diff else results.blocks(record) if block else results.text(record)
    if in_place:
        if results.verdict == "inconclusive" and trial is None:
            raise InputError(f"the gain is within the noise. To write it all the same, add --trial {record.number}.")
        _note(in_place_of(results, record))
        _emit(text if diff else "")
    elif output:
        try:
            write_text(output, text)
        except OSError as error:
            raise InputError(f"cannot write {output}: {error.strerror}.") from None
    else:
        _emit(text)


def _results(study: Path, studies: Path) -> "Results":
    from hpo.study.export import find

    return find(study, studies)


def main() -> None:
    try:
        app(prog_name="opt-hpo")
    except (InputError, RunError) as error:
        _note(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
