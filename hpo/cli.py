"""The `opt-hpo` command. Each subcommand imports what it needs, so that help is instant.

Results go to stdout, and everything else to stderr.
"""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from hpo.errors import InputError, RunError
from hpo.views.terminal import words

if TYPE_CHECKING:
    from hpo.study.view import StudyView

EXIT_RUN_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_NOT_IMPROVED = 3
EXIT_INTERRUPTED = 130

_DASHBOARD_NICENESS = 10
"""The dashboard lowers its priority by this much, so that a run on the same machine comes first."""

app = typer.Typer(
    help="Tune the optimizer block of a text-proto training config, and write the winner back.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StudyArgument = Annotated[
    Path, Argument(metavar="STUDY", help="A study's folder, or the file that was run.")
]
StudiesOption = Annotated[Path, Option(metavar="DIR", help="The folder that holds the studies.")]
PythonOption = Annotated[
    str | None, Option(metavar="PATH", help="The Python that has EasyRec. Default: from the PATH.")
]
FormatOption = Annotated[Literal["table", "csv", "json"], Option(help="The form of the output.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        _print_result(f"opt-hpo {metadata.version('opt-hpo')}\n")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Takes the options that come before any command."""


@app.command()
def init(
    config: Annotated[Path, Argument(metavar="CONFIG", help="The text-proto to improve.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="What to write.")] = Path(
        "space.yaml"
    ),
    schema: Annotated[
        str | None,
        Option(metavar="PATH", help="A .proto, a descriptor set, a _pb2.py, or a bundled name."),
    ] = None,
    message: Annotated[
        str | None, Option(metavar="NAME", help="The config's type in that schema.")
    ] = None,
    include: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Where its imports start from.")
    ] = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="NNI's search_space.json, or a hyperparams.json."),
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="N", min=1, help="A run's length, if the config has none.")
    ] = None,
    python: PythonOption = None,
) -> None:
    """Write a commented space file for a config."""
    from hpo.init import init

    lines = init(config, output, schema, message, include or [], source, steps, python)
    _print_note("\n".join(lines))


@app.command()
def check(
    space: Annotated[Path, Argument(metavar="SPACE", help="A space file, or a config file alone.")],
    sample: Annotated[
        int, Option(metavar="N", min=0, help="Write N configs drawn from the space.")
    ] = 0,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write them.")] = Path("samples"),
    python: PythonOption = None,
) -> None:
    """Validate, and print the resolved space and any dead settings.

    A Keras model takes one step, and so does an EasyRec pipeline.
    """
    from hpo.check import check_config, check_space
    from hpo.space.implied import is_config

    if is_config(space) and sample:
        raise InputError(
            "--sample needs a space file. A line such as config: pipeline.config is enough for one."
        )
    if is_config(space):
        lines = check_config(space, python)
    else:
        lines = check_space(space, sample, out, python)
    _print_result(words.harmless("\n".join(lines)) + "\n")


@app.command()
def run(
    space: Annotated[Path, Argument(metavar="SPACE", help="A space file, or an EasyRec pipeline.")],
    trials: Annotated[
        int | None, Option(metavar="N", min=1, help="Search trials in total.")
    ] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="For search and confirmation.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="For the sampler and the training.")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", min=1, help="Trials at a time.")] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on a running Ray cluster.")
    ] = None,
    require: Annotated[
        Literal["improved"] | None, Option(help="Exit with 3 on any other verdict.")
    ] = None,
    start_from: Annotated[
        list[Path] | None,
        Option(metavar="STUDY_OR_CONFIG", help="A study to learn from, or a config to try first."),
    ] = None,
    python: PythonOption = None,
    studies: StudiesOption = Path("studies"),
) -> None:
    """Search, confirm the winner, and write the results. Run again, it resumes."""
    from hpo import api

    # A scheduler's SIGTERM ends the run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = api.run(
            space,
            trials,
            timeout=timeout,
            seed=seed,
            workers=workers,
            studies=studies,
            ray=ray,
            python=python,
            start_from=start_from,
        )
    except KeyboardInterrupt:
        _print_note("Interrupted. Finished trials are kept: run again to go on.")
        raise typer.Exit(EXIT_INTERRUPTED) from None
    _print_closing(result.view)
    if require and result.verdict != require:
        _print_note(f"The verdict is {result.verdict}, and --require asks for {require}.")
        raise typer.Exit(EXIT_NOT_IMPROVED)


@app.command("list")
def list_studies(format: FormatOption = "table", studies: StudiesOption = Path("studies")) -> None:
    """Print every study, with its state, verdict and gain."""
    from hpo.study.catalog import Catalog
    from hpo.study.lookup import folders_in
    from hpo.views import listing

    entries = Catalog(lambda: folders_in(studies)).entries()
    if not entries:
        _print_note(f"There are no studies in {studies}. Name another folder with --studies.")
    text_of = {"table": listing.table, "csv": listing.csv_text, "json": listing.json_text}[format]
    _print_result(text_of([listing.listed(entry) for entry in entries]))


@app.command()
def show(
    study: StudyArgument,
    format: FormatOption = "table",
    studies: StudiesOption = Path("studies"),
) -> None:
    """Print the trials, best first, and the verdict."""
    from hpo.views import formats
    from hpo.views.terminal import summary

    view = _read_study(study, studies)
    match format:
        case "table":
            _print_result(summary.table(view) + "\n\n")
            words.console().print(summary.verdict(view))
        case "csv":
            _print_result(formats.csv_text(view))
            _print_note(summary.verdict(view).plain)
        case "json":
            _print_result(formats.whole_json(view))


@app.command()
def export(
    study: StudyArgument,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Write to a file.")
    ] = None,
    in_place: Annotated[
        bool, Option("--in-place", help="Write into the config that was tuned.")
    ] = False,
    diff: Annotated[bool, Option("--diff", help="Give only the differences.")] = False,
    block: Annotated[bool, Option("--block", help="Give only the optimizer block.")] = False,
    trial: Annotated[
        int | None, Option(metavar="N", help="This trial instead of the winner.")
    ] = None,
    format: Annotated[
        Literal["text", "python", "json"],
        Option(help="For keras, keras_v2, zoo and torch: the optimizer, to paste."),
    ] = "text",
    studies: StudiesOption = Path("studies"),
) -> None:
    """Give the winner: your whole file, with only the tuned values changed."""
    from hpo.study.export import ExportOptions, chosen_trial, export
    from hpo.views.terminal import summary

    options = ExportOptions(
        output=output, in_place=in_place, diff=diff, block=block, trial=trial, form=format
    )
    view = _read_study(study, studies)
    chosen = chosen_trial(view, options)
    if trial is None:
        _print_note(summary.verdict(view).plain)
    else:
        for caveat in summary.caveats(view, chosen):
            _print_note(caveat)
    exported = export(view, options)
    if exported.note:
        _print_note(exported.note)
    _print_result(exported.text)


@app.command()
def dashboard(
    study: Annotated[
        Path | None, Argument(metavar="[STUDY]", help="One study. Left out, all of them.")
    ] = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")
    ] = 8080,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback gets a token.")
    ] = "127.0.0.1",
    studies: StudiesOption = Path("studies"),
) -> None:
    """Serve the live web view. It is read-only."""
    from hpo.study.lookup import find, folders_in, with_forerunners
    from hpo.views.web.server import Server

    only_folder = find(study, studies) if study else None

    def list_folders() -> list[Path]:
        return with_forerunners(only_folder) if only_folder else folders_in(studies)

    server = Server(host, port)
    os.nice(_DASHBOARD_NICENESS)
    _print_result(f"{server.address}\n")
    _print_note("Open that address. Ctrl-C ends the dashboard.")
    server.serve(list_folders, only_folder)


@app.command()
def report(
    study: StudyArgument,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: in the study.")
    ] = None,
    studies: StudiesOption = Path("studies"),
) -> None:
    """Write one self-contained HTML page, and print its path."""
    from hpo.study.export import write_output
    from hpo.views.result_files import REPORT
    from hpo.views.web import pages

    view = _read_study(study, studies)
    output = output or view.folder / REPORT
    write_output(view, output, pages.report(view))
    _print_result(f"{output}\n")


def main() -> None:
    """Runs the command line. The errors that are meant for users are shown without a traceback."""
    try:
        app(prog_name="opt-hpo")
    except InputError as error:
        _print_note(f"error: {error}")
        sys.exit(EXIT_BAD_INPUT)
    except RunError as error:
        _print_note(f"error: {error}")
        sys.exit(EXIT_RUN_FAILED)


def _read_study(study: Path, studies: Path) -> StudyView:
    from hpo.study.lookup import find
    from hpo.study.view import read_view

    return read_view(find(study, studies))


def _print_closing(view: StudyView) -> None:
    """Prints the result of a run, and what to do next."""
    from hpo.views.advice import export_command
    from hpo.views.result_files import BEST_CONFIG, REPORT
    from hpo.views.terminal.summary import closing

    words.console().print(closing(view))
    print(f"The config is in {view.folder / BEST_CONFIG}, with {REPORT} beside it.")
    if view.verdict == "improved" and view.sources.config_file:
        print(f"To adopt it: {export_command(view, '--in-place')}")


def _print_note(text: str) -> None:
    print(words.harmless(text), file=sys.stderr)


def _print_result(text: str) -> None:
    """Prints a text as UTF-8 and with its own line ends, whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
