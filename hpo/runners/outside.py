"""What the runners of functions and commands share: a trial's folder, its curve, and telling how it ended."""

import hashlib
import math
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hpo.config import paths
from hpo.config.blocks import OUTPUTS
from hpo.config.edit import Change, apply
from hpo.config.scanner import Tree, quoted
from hpo.job import LOG, Curve, Job, Outcome, Report

_DIVERGED = re.compile(
    r"(?i)\bdiverged\b|NanLoss|FloatingPointError|loss\b.{0,20}\b(nan|inf|not finite)\b|\b(nan|inf)\b.{0,12}\bloss"
    r"|had (nan|inf) values|nan in summary"
)


def prepare(job: Job, config_name: str) -> tuple[Path, str]:
    """Makes the trial's folder afresh, with its config. What that has the trainer write goes into the folder."""
    shutil.rmtree(job.dir, ignore_errors=True)
    job.dir.mkdir(parents=True)
    tree, outputs = Tree(job.text), [((name, None),) for name in OUTPUTS]
    text = apply(tree, [Change(at, quoted(str(job.dir / "model"))) for at in outputs if paths.nodes_at(tree.root, at)])
    (job.dir / config_name).write_bytes(text.removeprefix("\ufeff").encode())
    return job.dir / config_name, text


def tail(log: Path, lines: int = 20) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 8192, 0))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])


def crashed(job: Job, cause: str, curve: Curve) -> Outcome:
    """Trainers often end on a NaN by raising an error. That is a result, not a fault."""
    for line in reversed(tail(job.dir / LOG).splitlines()):
        # Lines that a traceback quotes from the source are indented.
        if _DIVERGED.search(line) and not line.startswith("  "):
            return Outcome("diverged", curve=curve, reason=line.strip()[:200])
    return Outcome("failed", curve=curve, reason=cause)


def digest(files: Iterable[Path]) -> str:
    """A hash of the files. Of one over 64 MB it reads the size and both ends."""
    hashed = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            size = path.stat().st_size
            hashed.update(str(size).encode() + file.read(32 << 20))
            file.seek(max(size - (32 << 20), file.tell()))
            hashed.update(file.read())
    return hashed.hexdigest()[:16]


@dataclass
class Progress:
    """The values that a running trial has reported."""

    job: Job
    report: Report
    sign: int
    pick: str

    def __post_init__(self) -> None:
        self.curve: Curve = []
        self.verdict: Outcome | None = None
        """Set once the trial should end early."""

    def add(self, step: int | None, value: float) -> None:
        """A value without a step is numbered in order, and never stops a trial: there is no telling how far it is."""
        if self.verdict and self.verdict.state == "diverged":
            return
        if not math.isfinite(value):
            self.verdict = Outcome("diverged", curve=self.curve, reason=f"the metric was {value}")
            return
        self.curve.append((-len(self.curve) - 1 if step is None else step, value))
        self.report(self.job.name, *self.curve[-1])
        if step is not None and not self.verdict and not self.job.limits.passed(step, self._value()):
            self.verdict = Outcome("stopped", curve=self.curve)

    def finished(self) -> Outcome:
        """The outcome of a trial that ran to its end, and reported something."""
        if self.verdict and self.verdict.state == "diverged":
            return self.verdict
        return Outcome("complete", self._value(), self.curve)

    def _value(self) -> float:
        if self.pick == "last":
            return self.curve[-1][1]
        return self.sign * min(self.sign * value for _, value in self.curve)
