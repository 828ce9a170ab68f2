"""Finding a study, and writing its winner back into the user's own file."""

import os
import re
from pathlib import Path

from hpo.config.document import MAX_MB, Config
from hpo.errors import InputError, located, suggest
from hpo.files import read_text, write_text
from hpo.search.records import Record
from hpo.study.results import Results
from hpo.study.store import BASE, JOURNAL, SPACE, Store

_NEVER_AN_EXPORT = (".yaml", ".yml", ".csv", ".tsv", ".parquet", ".py")
"""An existing file of these kinds is a space file, data or code, which a mistyped `-o` should not cost."""


def folders_in(studies: Path) -> list[Path]:
    return [path.parent for path in sorted(studies.glob(f"[!.]*/{JOURNAL}"))]


def find(study: Path, studies: Path) -> Results:
    """`study` is a study's folder, its name, or its space file."""
    for folder in (study, study.parent if study.name == SPACE else study, studies / study):
        if (folder / JOURNAL).is_file():
            return Results(Store(folder))
    if not study.is_file():
        names = [folder.name for folder in folders_in(studies)]
        raise InputError(
            f"{study} is no study, and no space file. {suggest(study.name, names, f'In {studies}')}"
        )
    from hpo.space.file import SpaceFile
    from hpo.study.folder import folder_of

    folder = folder_of(SpaceFile(study), studies)
    if not (folder / JOURNAL).is_file():
        raise InputError(
            f"{study} has no study in {studies} yet. Run it first, or name the right folder with --studies."
        )
    return Results(Store(folder))


def require_expendable(output: Path, results: Results) -> None:
    """Refuses to write over a file that the study was made from, or that a study needs."""
    if not output.exists():
        return
    store, setup = results.store, results.setup
    space_file = _beside(store, setup.space_path)
    protected = {space_file: "the study's space file"}
    protected |= {
        space_file.parent / name: "an input of the study" for name in store.input_digests or ()
    }
    if setup.config_path:
        protected[_beside(store, setup.config_path)] = (
            "the config that was tuned, which --in-place changes safely"
        )
    for folder in (store.folder, output.resolve().parent):
        if (folder / JOURNAL).is_file():
            protected |= {folder / name: "part of a study" for name in (JOURNAL, BASE, SPACE)}
    for path, what in protected.items():
        if path.exists() and path.samefile(output):
            raise InputError(f"-o {output} would overwrite {what}. Name another file.")
    if output.suffix in _NEVER_AN_EXPORT and not _is_pasted_optimizer(output):
        raise InputError(
            f"-o {output} would overwrite a {output.suffix} file. Name another file, or remove that one."
        )


def _is_pasted_optimizer(path: Path) -> bool:
    """Whether a file holds an earlier `--format python`, and nothing else."""
    return path.suffix == ".py" and bool(
        re.fullmatch(rb"[\w.]+\(\n( .*\n)*\)\n", path.read_bytes())
    )


def in_place_of(results: Results, record: Record) -> str:
    """Writes the trial into the config as it is now, and says what happened."""
    if results.setup.config_path is None:
        raise InputError("the study had no config file. Write the winner to a new one with -o.")
    path = _beside(results.store, results.setup.config_path)
    present = read_text(path, MAX_MB)
    with located(path):
        text = results.onto(present, record) if record.changes else present
    if text == present:
        return f"{path} is unchanged."
    try:
        write_text(path, text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
    return f"Wrote trial {record.number} into {path}."


def pasted(results: Results, record: Record, form: str) -> str:
    from hpo.optim import paste

    if results.setup.schema not in ("keras", "keras_v2", "zoo"):
        raise InputError(
            f"--format {form} is for keras, keras_v2 and zoo. This study's trainer reads the text itself."
        )
    block = Config(results.text(record), results.setup.schema).message
    with located(f"trial {record.number}"):
        return paste.as_python(block) if form == "python" else paste.as_json(block)


def _beside(store: Store, relative: str) -> Path:
    return Path(os.path.normpath(store.folder.resolve() / relative))
