"""What the way in which a trainer ended says about its config: it diverged, it crashed, or it was killed."""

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
"""The signals with which a scheduler, the kernel or a person ends a process. A crash raises others."""
_SHELL_OFFSET = 128
"""A shell or a container reports the signal that ended its child as this plus the signal's number."""

_DIVERGENCE = re.compile(
    r"(?i)\bdiverged\b|NanLoss|FloatingPointError|had (nan|inf) values|nan in summary"
    r"|\bloss\b.{0,20}\b(nan|not finite|non-finite)\b|\b(nan|inf|non-finite)\b.{0,12}\bloss"
    r"|\bloss (is|was|became) inf"
)
_REMARK = re.compile(r"(?i)\b(best|no|not|if)\b(?! finite).{0,20}\b(loss|nan|inf|diverged)")
"""Lines such as "best loss so far: nan" or "no NaN loss found" report no divergence."""
_TRACEBACK = "Traceback (most recent call last):"


def is_from_outside(status: int) -> bool:
    """Whether an exit status shows that the process was killed or pre-empted. A negative one is a signal."""
    return -status in _FROM_OUTSIDE or status - _SHELL_OFFSET in _FROM_OUTSIDE


def described(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    name = signal.Signals(-status).name if -status in signal.Signals else f"signal {-status}"
    return f"ended by {name}"


def last_words(output: str) -> str:
    """What a program said as it failed: the message of its last Python exception, or else its last line."""
    _, traceback, rest = output.rpartition(_TRACEBACK)
    if traceback:
        # The frames, and the source that they quote, are indented.
        return "\n".join(line for line in rest.splitlines() if not line.startswith("  "))
    return output.strip().rpartition("\n")[2]


def after_error(cause: str, message: str, curve: Curve) -> Outcome:
    """The outcome of a trainer that failed with a message. Many end on a NaN that way, and that is a result."""
    for line in message.splitlines():
        if _DIVERGENCE.search(line) and not _REMARK.search(line):
            return Outcome("diverged", curve=curve, reason=line.strip())
    return Outcome("failed", curve=curve, reason=cause)
