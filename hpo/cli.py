"""The `opt-hpo` command. Each command imports what it needs, so that help is instant."""

import enum
import json
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpo.errors import InputError, RunError
from hpo.views.terminal import words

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
StudyArgument = Annotated[
    Path, typer.Argument(metavar="STUDY", help="A study's folder, or its space file.")
]
Studies = Annotated[Path, typer.Option(metavar="DIR", help="The folder that holds the studies.")]


class Format(enum.StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


class Form(enum.StrEnum):
    text = "text"
    python = "python"
    json = "json"


def _note(text: str) -> None:
    print(words.harmless(text), file=sys.stderr)


def _emit(text: str) -> None:
    """As UTF-8, with its own line ends, whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


@app.command()
def init(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="The text-proto to improve.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="What to write.")
    ] = Path("space.yaml"),
    schema: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="A .proto, a descriptor set, a _pb2.py, or a bundled name."
        ),
    ] = None,
    message: Annotated[
        str | None, typer.Option(metavar="NAME", help="The config's type in that schema.")
    ] = None,
    include: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Where its imports start from.")
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="NNI's search_space.json, or a hyperparams.json."
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="A run's length, if the config has none.")
    ] = None,
) -> None:
    """Write a commented space file for a config."""
    from hpo.init import init

    _note("\n".join(init(config, output, schema, message, include or [], source, steps)))


@app.command()
def check(
    space: Annotated[
        Path, typer.Argument(metavar="SPACE", help="A space file, or a config file alone.")
    ],
    sample: Annotated[
        int, typer.Option(metavar="N", min=0, help="Write N configs drawn from the space.")
    ] = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path(
        "samples"
    ),
) -> None:
    """Validate, and print the resolved space and any dead settings. A Keras model takes one step."""
    from hpo.check import check_config, check_space

    if space.suffix.lower() in (
        ".config",
        ".cfg",
        ".pbtxt",
        ".prototxt",
        ".textproto",
        ".txtpb",
        ".pbtext",
    ):
        if sample:
            raise InputError(
                "--sample needs a space file. A line such as config: pipeline.config is enough for one."
            )
        lines = check_config(space)
    else:
        lines = check_space(space, sample, out)
    _emit(words.harmless("\n".join(lines)) + "\n")


@app.command()
def run(
    space: SpaceArgument,
    trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Search trials in total.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="For search and confirmation.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="For the sampler and the training.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Trials at a time.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on a running Ray cluster.")
    ] = None,
    studies: Studies = Path("studies"),
) -> None:
    """Search, confirm the winner, and write the results. Run again, it resumes."""
    from hpo import api

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = api.run(
            space, trials, timeout=timeout, seed=seed, workers=workers, studies=studies, ray=ray
        )
    except KeyboardInterrupt:
        _note("Interrupted. Finished trials are kept: run again to go on.")
        raise typer.Exit(130) from None
    import shlex

    from hpo.views.terminal.summary import closing

    results = result._results
    words.console().print(closing(results))
    print(f"The config is in {result.folder / 'best.config'}, with report.html beside it.")
    if result.verdict == "improved" and results.setup.config_path:
        print(f"To adopt it: opt-hpo export {shlex.quote(str(result.folder))} --in-place")


@app.command()
def show(
    study: StudyArgument,
    format: Annotated[Format, typer.Option(help="The form of the output.")] = Format.table,
    studies: Studies = Path("studies"),
) -> None:
    """Print the trials, best first, and the verdict."""
    from hpo.views.terminal import summary

    results = _results(study, studies)
    if format is Format.json:
        _emit(
            json.dumps(
                {
                    "summary": results.summary(),
                    "verdict": results.verdict,
                    "trials": results.rows(),
                },
                indent=2,
            )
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
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write to a file.")
    ] = None,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Write into the config that was tuned.")
    ] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Give only the differences.")] = False,
    block: Annotated[bool, typer.Option("--block", help="Give only the optimizer block.")] = False,
    trial: Annotated[
        int | None, typer.Option(metavar="N", help="This trial instead of the winner.")
    ] = None,
    format: Annotated[
        Form, typer.Option(help="For keras, keras_v2 and zoo: the optimizer, to paste.")
    ] = Form.text,
    studies: Studies = Path("studies"),
) -> None:
    """Give the winner: your whole file, with only the tuned values changed."""
    from hpo.study.export import in_place_of, pasted, require_expendable
    from hpo.views.terminal.summary import verdict

    if in_place + bool(output) > 1 or diff + block > 1 or (in_place and block):
        raise InputError(
            "choose one of -o and --in-place, and one of --diff and --block. --in-place needs the whole file."
        )
    if format is not Form.text and (in_place or diff or block):
        raise InputError(f"--format {format} goes with none of --in-place, --diff and --block.")
    results = _results(study, studies)
    record = results.trial(trial)
    if trial is None:
        _note(verdict(results).plain)
    elif results.setup.stand_in:
        _note(words.stand_in(results.setup.stand_in))
    if record.value is None and trial is not None:
        _note(
            f"Trial {trial} did not complete: it is {record.outcome.state if record.outcome else 'unfinished'}."
        )
    text = (
        results.diff(record) if diff else results.blocks(record) if block else results.text(record)
    )
    if format is not Form.text:
        text = pasted(results, record, format)
    if in_place:
        if results.verdict in ("inconclusive", "unconfirmed") and trial is None and record.changes:
            doubt = (
                "is within the noise"
                if results.verdict == "inconclusive"
                else "has not been tested"
            )
            raise InputError(
                f"the gain {doubt}. To write it all the same, add --trial {record.number}."
            )
        _note(in_place_of(results, record))
        _emit(text if diff else "")
    elif output:
        require_expendable(output, results)
        _write(output, text)
    else:
        _emit(text)


@app.command()
def dashboard(
    study: Annotated[
        Path | None, typer.Argument(metavar="[STUDY]", help="One study. Left out, all of them.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")
    ] = 8080,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback gets a token.")
    ] = "127.0.0.1",
    studies: Studies = Path("studies"),
) -> None:
    """Serve the live web view. It is read-only."""
    import os

    from hpo.study.export import folders_in
    from hpo.views.web.dashboard import server

    one = [_results(study, studies).store.folder] if study else []
    listening, address = server(lambda: one or folders_in(studies), host, port)
    os.nice(10)  # A run on the same machine comes first.
    _emit(f"{address}\n")
    _note("Open that address. Ctrl-C ends the dashboard.")
    with listening:
        listening.serve_forever()


@app.command()
def report(
    study: StudyArgument,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE", help="Default: in the study.")
    ] = None,
    studies: Studies = Path("studies"),
) -> None:
    """Write one self-contained HTML page, and print its path."""
    from hpo.study.export import require_expendable
    from hpo.views.web.report import REPORT, page

    results = _results(study, studies)
    output = output or results.store.folder / REPORT
    require_expendable(output, results)
    _write(output, page(results))
    _emit(f"{output}\n")


def _write(path: Path, text: str) -> None:
    from hpo.files import write_text

    try:
        write_text(path, text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def _results(study: Path, studies: Path) -> Results:
    from hpo.study.export import find

    return find(study, studies)


def main() -> None:
    try:
        app(prog_name="opt-hpo")
    except (InputError, RunError) as error:
        _note(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
