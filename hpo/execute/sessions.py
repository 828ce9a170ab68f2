"""Ends a worker together with everything that it has started."""

import contextlib
import os

import psutil


def end_session(leader: int) -> None:
    """Kills the processes of a worker's session, and their children. The caller is spared."""
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        # A process may end while we look at it, or be another user's.
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                process = psutil.Process(pid)
                found |= {process, *process.children(recursive=True)}
    for process in found - {psutil.Process()}:
        with contextlib.suppress(psutil.Error):
            process.kill()
