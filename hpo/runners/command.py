"""Trains by running the user's own trainer, unmodified."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hpo.config.schema import bundled
from hpo.errors import InputError, suggest
from hpo.job import LOG, Job, Outcome, Report
from hpo.runners import outside, sources
from hpo.runners.base import Facts, Runner
from hpo.runners.secrets import copy_masked, secrets_of

POLL_SECONDS = 0.1
GRACE_SECONDS = 2.0


@dataclass
class CommandRunner(Runner):
    command: Sequence[str]
    folder: Path
    config_name: str
    metric: str
    sign: int = 1
    pick: str = "last"
    regex: str | None = None
    file: str | None = None
    events: str | None = None

    def start(self, say: Callable[[str], None]) -> Facts:
        self._copier = ThreadPoolExecutor(max_workers=64)
        if self.events:
            bundled("events")
        named = [self.folder / argument.rpartition("=")[2] for argument in self.command if len(argument) < 255]
        # Its script and data, but not what it may write itself.
        inputs = [path for path in named if path.suffix not in (".log", ".txt", ".json", ".jsonl") and path.is_file()]
        return Facts({"command": f"{list(self.command)} {outside.digest(inputs)}"})

    def run(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        return [self._run(job, outside.Progress(job, report, self.sign, self.pick)) for job in jobs]

    def _run(self, job: Job, progress: outside.Progress) -> Outcome:
        config, _ = outside.prepare(job, self.config_name)
        values = {
            "config": config,
            "trial_dir": job.dir,
            "seed": job.seed,
            "steps": job.steps,
            "python": sys.executable,
        }

        def fill(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], name[0])), text)

        source: sources.Source = sources.Output(job.dir / LOG, self.metric, self.regex)
        if self.file:
            source = sources.JsonFile(job.dir / fill(self.file))
        if self.events:
            source = sources.Events(job.dir / fill(self.events), self.metric)
        seen: dict[str, float] = {}

        def read(ended: bool) -> bool:
            for name, step, value in source.read(ended):
                seen[name] = value
                if name == self.metric:
                    progress.add(step, value)
            return progress.verdict is None

        status = self._watch([fill(argument) for argument in self.command], job.dir / LOG, read)
        if progress.verdict and status != 0:
            return progress.verdict
        if status:
            cause = f"ended by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"
            return outside.crashed(job, cause, progress.curve)
        if math.isnan(seen.get("loss", 0)) and not progress.verdict:
            return Outcome("diverged", curve=progress.curve, reason="the last loss was nan")
        if self.metric not in seen:
            where = self.file or self.events or ("lines that match metric.regex" if self.regex else "its output")
            hint = suggest(self.metric, seen, "Names found")
            return outside.crashed(job, f"found no {self.metric} in {where}. {hint}", [])
        return progress.finished()

    def _watch(self, command: list[str], log: Path, read: Callable[[bool], bool]) -> int | None:
        """Runs the command while `read` says to go on. Gives its exit status, or None where it was stopped."""
        try:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            raise InputError(f"train.command: cannot run {command[0]}: {error.strerror}.") from None
        assert process.stdout
        copying = self._copier.submit(copy_masked, process.stdout, log.open("ab"), secrets_of(os.environ))
        waiter = threading.Thread(target=process.wait, daemon=True)
        waiter.start()
        try:
            while waiter.is_alive() and read(False):
                waiter.join(POLL_SECONDS)
            status = process.returncode
        finally:
            # Also after it has ended by itself: it may have left children behind.
            for ending in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, ending)
                waiter.join(GRACE_SECONDS)
        # A child that left the group may hold the output open.
        with contextlib.suppress(TimeoutError):
            copying.result(GRACE_SECONDS)
        if status is not None:
            read(True)
        return status
