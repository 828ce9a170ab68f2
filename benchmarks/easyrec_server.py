"""Runs many scripts in the Python that has EasyRec, which it imports only once.

Each line of its input is a JSON list: a log file, and then either `rows` with a sample and a
folder, or the arguments of `python`. It answers each with a line that has the exit status.
"""

import json
import os
import runpy
import signal
import sys
import traceback
from pathlib import Path

import easy_rec.python.train_eval  # noqa: F401
import easyrec_rows

MOST_SECONDS = 180


def run(arguments):
    if arguments[0] == "rows":
        reason = easyrec_rows.prepare(Path(arguments[1]), Path(arguments[2]))
        if reason:
            raise SystemExit(reason)
    elif arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__")
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


for line in sys.stdin:
    log, *arguments = json.loads(line)
    child = os.fork()
    if child == 0:
        os.setpgid(0, 0)
        signal.alarm(MOST_SECONDS)
        with Path(log).open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        status = 0
        try:
            run(arguments)
        except BaseException:
            traceback.print_exc()
            status = 1
        sys.stderr.flush()
        os._exit(status)
    _, status = os.waitpid(child, 0)
    print(f"status {status}", flush=True)
