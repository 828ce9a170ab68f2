"""Reads a trainer's output as a trial would, with no process."""

from pathlib import Path

from hpo.job import Job
from hpo.readings.printed import Printed
from hpo.readings.tracker import Goal, Tracker


def read(output, metric="loss", regex=None, pick="last", sign=1, decimal="", **job):
    """The outcome of a run that printed this, or None if the metric was not in it.

    `output` is a text, or a list of the chunks in which it arrives. `job` has fields of `Job`.
    """
    source = Printed(metric, regex, needs_every_value=pick == "best")
    goal = Goal(metric, sign, pick, decimal)
    tracker = Tracker(Job("0", "", None, 100, 0, Path(), **job), lambda *_: None, goal)
    chunks = [output] if isinstance(output, str) else output
    for chunk in chunks:
        for reading in source.take(chunk.encode()):
            tracker.add(reading)
    return tracker.finished(source.extent) if tracker.has_readings else None
