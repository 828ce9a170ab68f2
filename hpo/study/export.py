"""Finding a study, and writing its winner back into the user's own file."""

import os
from pathlib import Path

from hpo.config.document import MAX_MB, Config
from hpo.errors import InputError, located, suggest
from hpo.files import read_text, write_text
from hpo.study.results import Results
from hpo.study.store import JOURNAL, SPACE, Record, Store


def folders_in(studies: Path) -> list[Path]:
    return [path.parent for path in sorted(studies.glob(f"[!.]*/{JOURNAL}"))]


def find(study: Path, studies: Path) -> Results:
    """`study` is a study's folder, its name, or its space file."""
    for folder in (study, study.parent if study.name == SPACE else study, studies / study):
        if (folder / JOURNAL).is_file():
            return Results(Store(folder))
    if not study.is_file():
        names = [folder.name for folder in folders_in(studies)]
        raise InputError(f"{study} is no study, and no space file. {suggest(study.name, names, f'In {studies}')}")
    from hpo.space.file import SpaceFile

    folder = studies / SpaceFile(study).name
    if not (folder / JOURNAL).is_file():
        raise InputError(
            f"{study} has no study in {folder} yet. Run it first, or name the right folder with --studies."
        )
    store = Store(folder)
    source = _beside(store, store.setup.space_path)
    if source.exists() and not source.samefile(study):
        raise InputError(f"{folder} was made from {source}, not {study}. Name the study's folder instead.")
    return Results(store)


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
        raise InputError(f"--format {form} is for keras, keras_v2 and zoo. This study's trainer reads the text itself.")
    block = Config(results.text(record), results.setup.schema).message
    with located(f"trial {record.number}"):
        return paste.as_python(block) if form == "python" else paste.as_json(block)


def _beside(store: Store, relative: str) -> Path:
    return Path(os.path.normpath(store.folder.resolve() / relative))
