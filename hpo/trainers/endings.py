"""How a trainer ended: it diverged, it crashed, or it was killed."""

import re
import signal

from hpo.job import Curve, Outcome

_FROM_OUTSIDE = (
    signal.SIGKILL,
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGXCPU,
)
"""The signals with which a scheduler, the kernel or a person ends a process. A crash has others."""
_SHELL_OFFSET = 128
"""A shell reports the signal that ended its child as this plus the signal's number."""

_DIVERGENCE = re.compile(
    r"(?i)\bdiverged\b|NanLoss|FloatingPointError|had (nan|inf) values|nan in summary"
    r"|\bloss\b.{0,20}\b(nan|not finite|non-finite)\b|\b(nan|inf|non-finite)\b.{0,12}\bloss"
    r"|\bloss (is|was|became) inf"
)
_REMARK = re.compile(r"(?i)\b(best|no|not|if)\b(?! finite).{0,20}\b(loss|nan|inf|diverged)")
"""Lines such as "best loss so far: nan" or "no NaN loss found" report no divergence."""
_TRACEBACK = "Traceback (most recent call last):"


def is_from_outside(status: int) -> bool:
    """Whether an exit status shows a kill or a pre-emption. A negative status is a signal."""
    return -status in _FROM_OUTSIDE or status - _SHELL_OFFSET in _FROM_OUTSIDE


def described(status: int) -> str:
    """An exit status in words."""
    if status >= 0:
        return f"exit status {status}"
    name = signal.Signals(-status).name if -status in signal.Signals else f"signal {-status}"
    return f"ended by {name}"


def last_words(output: str) -> str:
    """What a program said as it failed: its last Python exception, or else its last line."""
    _, traceback, rest = output.rpartition(_TRACEBACK)
    if traceback:
        # The frames, and the source that they quote, are indented.
        return "\n".join(line for line in rest.splitlines() if not line.startswith("  "))
    return output.strip().rpartition("\n")[2]


def after_error(cause: str, message: str, curve: Curve) -> Outcome:
    """The outcome of a trainer that failed with a message.

    Many trainers end that way on a NaN, which is a result and not a fault.
    """
    for line in message.splitlines():
        if _DIVERGENCE.search(line) and not _REMARK.search(line):
            return Outcome("diverged", curve=curve, reason=line.strip())
    return Outcome("failed", curve=curve, reason=cause)
