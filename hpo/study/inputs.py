"""The local files that a trainer reads, so that a study notices when one of them has changed.

They are those that the command or the config names, the local modules that the code imports, and
the files that the code mentions. Some of these turn out to be outputs, by changing while the
trainer runs.
"""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from hpo.space.file import SpaceFile
from hpo.study.digests import digest_of
from hpo.study.discovery import Discovery

MAX_NAME_BYTES = 255
"""A longer argument is no path, and the file system would refuse to look it up."""


class Inputs:
    """The inputs of a study, each by the name or pattern that it was found under."""

    def __init__(self, file: SpaceFile, studies: Path) -> None:
        self._folder = file.folder
        self._studies = studies.resolve()
        # A study's identity covers these two already.
        self._own_files = {path.resolve() for path in (file.path, file.config_path) if path}
        self._found = _discovered(file)

    def digests(self) -> dict[str, str]:
        """A hash of each input that exists now."""
        found = self._found
        digests = {}
        for name in sorted(found.named | found.mentioned | found.code):
            files = self._files(name)
            if files:
                digests[name] = digest_of(files, self._folder)
        return digests

    def changed(self, digests: dict[str, str]) -> list[str]:
        """The inputs whose hashes are no longer these. One that is gone is left to the trainer."""
        changed = []
        for name, old_digest in digests.items():
            files = self._files(name)
            if files and digest_of(files, self._folder) != old_digest:
                changed.append(name)
        return changed

    def without_outputs(self, digests: dict[str, str], after_baseline: bool) -> dict[str, str]:
        """The hashes without those of the files that the trainer has since written to.

        A file that the user named is taken for an output only if the baseline changed it. A later
        change is more likely the user's own edit. Code is never an output.
        """
        found = self._found
        if after_baseline:
            possible_outputs = found.mentioned | found.named
        else:
            possible_outputs = found.mentioned - found.named
        possible_outputs -= found.code
        suspects = {name: digest for name, digest in digests.items() if name in possible_outputs}
        written = self.changed(suspects)
        return {name: digest for name, digest in digests.items() if name not in written}

    def _files(self, name: str) -> list[Path]:
        """The readable files that a name, a pattern or a folder stands for."""
        if not name or len(os.fsencode(name)) > MAX_NAME_BYTES or "\0" in name:
            return []
        if os.path.lexists(self._folder / name):
            matches = [name]
        else:
            # Unlike Path.glob, this takes an absolute pattern too.
            matches = glob.glob(name, root_dir=self._folder)  # noqa: PTH207
        files = [file for match in matches for file in self._files_at(self._folder / match)]
        return sorted(file for file in files if os.access(file, os.R_OK))

    def _files_at(self, path: Path) -> Iterator[Path]:
        """A file itself, or the visible files in a folder at any depth."""
        if self._is_never_an_input(path.resolve()):
            return
        if path.is_file():
            yield path
            return
        for parent, subfolders, names in path.walk():
            subfolders[:] = [
                name for name in subfolders if _is_visible(name) and parent / name != self._studies
            ]
            for name in names:
                if _is_visible(name) and (parent / name).is_file():
                    yield parent / name

    def _is_never_an_input(self, real_path: Path) -> bool:
        holds_whole_project = self._folder.is_relative_to(real_path)
        is_in_studies = real_path.is_relative_to(self._studies)
        return holds_whole_project or is_in_studies or real_path in self._own_files


def _discovered(file: SpaceFile) -> Discovery:
    """All that a space file's trainer may read."""
    train = file.spec.train
    assert train
    found = Discovery(file.folder)
    for command in train.command or []:
        found.add_command(command)
    function_reference = train.python or train.keras
    if function_reference:
        script, _, _ = function_reference.rpartition(":")
        found.add_code(file.folder / script)
    if train.can.fingerprints_model:
        found.code.clear()
    if train.can.reads_whole_config or train.can.replays_trainer:
        found.add_config(file.config)
    return found


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"
