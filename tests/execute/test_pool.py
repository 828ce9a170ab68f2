"""The pool, with workers that are lost as those on a cluster's nodes can be."""

from multiprocessing import Pipe

import pytest

from hpo.errors import RunError
from hpo.execute.pool import MOST_FALSE_STARTS, Pool
from hpo.execute.process import Handle
from hpo.space.spec import Train


def test_workers_that_never_become_ready_are_not_restarted_for_ever():
    started = []

    class Lost(Handle):
        def __init__(self):
            super().__init__()
            started.append(self)
            self.connection, other_end = Pipe()
            other_end.close()

        def send(self, kind, content):
            pass

        def end(self, grace=0):
            return None, ""

        def successor(self):
            return Lost()

    pool = Pool(Train(python="train.py:objective"), 1, print, print)
    pool._workers = [Lost()]
    with pytest.raises(RunError, match="could not start, as its node is gone"):
        pool.start(None)
    assert len(started) == MOST_FALSE_STARTS + 2
