"""Finding the study that a user names on the command line."""

import re
from pathlib import Path

from hpo.errors import InputError, suggest
from hpo.study.store import JOURNAL, SPACE, holds_study

SET_ASIDE = re.compile(r"\.\d+$")
"""How the name of a study ends once a newer one has taken its place."""


def folders_in(studies: Path) -> list[Path]:
    """The folders of all studies, by name. One that is still being made is hidden, and left out."""
    return [journal.parent for journal in sorted(studies.glob(f"[!.]*/{JOURNAL}"))]


def with_forerunners(folder: Path) -> list[Path]:
    """A study's folder, and those of the studies that had its name and were set aside."""
    place = folder if folder.name not in ("", "..") else folder.resolve()
    earlier = [
        other
        for other in folders_in(place.parent)
        if other != place and SET_ASIDE.sub("", other.name) == place.name
    ]
    return [folder, *earlier]


def is_set_aside(folder: Path) -> bool:
    """Whether a study has made way for a newer one, which lies beside it."""
    first_name = SET_ASIDE.sub("", folder.name)
    return first_name != folder.name and holds_study(folder.parent / first_name)


def find(study: Path, studies: Path) -> Path:
    """The folder of a study that is given by its folder, its name, or the file that was run."""
    # A study's own copy of the space file stands for that study.
    given_folder = study.parent if study.name == SPACE else study
    for folder in (given_folder, studies / study):
        if holds_study(folder):
            return folder
    if study.is_file():
        return _study_of_space_file(study, studies)
    names = [folder.name for folder in folders_in(studies)]
    hint = suggest(study.name, names, f"In {studies}")
    raise InputError(f"{study} is no study, and no space file. {hint}")


def _study_of_space_file(path: Path, studies: Path) -> Path:
    # These are slow to import, and a study that is given by its folder needs neither.
    from hpo.space.implied import space_file_for
    from hpo.study.folder import folder_of

    folder = folder_of(space_file_for(path), studies)
    if not holds_study(folder):
        raise InputError(
            f"{path} has no study in {studies} yet. "
            "Run it first, or name the right folder with --studies."
        )
    return folder
