"""The pool, with stand-in workers that answer or die as each test says."""

import signal
from multiprocessing import Pipe
from pathlib import Path

import pytest

from hpo import machine
from hpo.errors import InputError, RunError
from hpo.execute import pool as pool_module
from hpo.execute.messages import Done, Failure, Note, Point, Ready, Start
from hpo.execute.pool import MOST_FALSE_STARTS, Pool
from hpo.execute.process import Exit, WorkerHandle, engine_environment
from hpo.job import Job, Outcome, TimeLimit
from hpo.space.spec import Train
from hpo.trainers.base import TrainerInfo

FUNCTION = Train(python="train.py:objective")
ENGINE = Train(keras="model.py:make")


def job(name, **options):
    return Job(str(name), "", None, 1, 0, Path(), **options)


@pytest.fixture
def workers(monkeypatch):
    """Every worker that is started. The class's `info` is what each says once it is ready."""

    class StandIn(WorkerHandle):
        started = []  # noqa: RUF012
        ready = TrainerInfo({})
        status = None

        def __init__(self, can=None, fills_machine=False, gpu=None):
            super().__init__()
            self.fills_machine, self.gpu, self.received = fills_machine, gpu, []
            self.connection, self.other_end = Pipe()
            self.started.append(self)

        def send(self, message):
            self.received.append(message)
            if isinstance(message, Start) and self.ready:
                self.other_end.send(Ready(self.ready))
            elif isinstance(message, Start):
                self.other_end.close()

        def end(self, grace_seconds=0):
            return Exit(self.status, "last words")

        def successor(self):
            return StandIn()

    monkeypatch.setattr(pool_module, "LocalWorker", StandIn)
    monkeypatch.setattr(machine, "cores", lambda: 8)
    monkeypatch.setattr(machine, "gpus", list)
    return StandIn


def started(train, count=None, said=None, points=None):
    say = print if said is None else said.append
    pool = Pool(train, count, say, lambda *point: points.append(point)).__enter__()
    pool.start(None)
    return pool


@pytest.mark.parametrize(
    ("train", "count", "gpus", "processes", "slots"),
    [
        (FUNCTION, None, [], [None], 1),
        (FUNCTION, 3, [], [None] * 3, 3),
        (FUNCTION, None, ["4", "6"], ["4", "6"], 2),
        (FUNCTION, 3, ["4", "6"], ["4", "6", "4"], 3),
        (FUNCTION, 1, ["4", "6"], [None], 1),
        (ENGINE, None, [], [None], 8),
        (ENGINE, 3, [], [None], 3),
        (ENGINE, None, ["4", "6"], ["4", "6"], 2),
    ],
)
def test_workers_follow_the_trainer_and_the_machine(
    workers, monkeypatch, train, count, gpus, processes, slots
):
    monkeypatch.setattr(machine, "gpus", lambda: gpus)
    assert started(train, count).slots == slots
    assert [worker.gpu for worker in workers.started] == processes


def test_gpus_that_cannot_be_used_give_way_to_a_thread_a_core(workers, monkeypatch):
    monkeypatch.setattr(machine, "gpus", lambda: ["0", "1"])
    workers.ready = TrainerInfo({}, has_unusable_gpu=True)
    assert started(ENGINE).slots == 8
    last = workers.started[-1]
    assert (last.fills_machine, last.gpu, last.received[0].threads) == (True, None, 8)


def test_jobs_that_can_be_stacked_go_out_together(workers):
    workers.ready = TrainerInfo({}, stack=2)
    pool = started(ENGINE, 1)
    for name in range(6):
        pool.submit([job(name)])
    assert pool.finished(0.01) == {}
    (work,) = workers.started[0].received[1:]
    assert ([each.name for each in work.jobs], pool.capacity) == (["0", "1", "2", "3"], 4)


def test_messages_reach_the_user_once_and_a_finished_worker_gets_the_next_job(workers):
    said, points = [], []
    pool = started(FUNCTION, said=said, points=points)
    pool.submit([job(0), job(1)])
    outcome = Outcome("complete", 1.0)
    for message in (Note("hello"), Note("hello"), Point("0", 5, 2.0), Done({"0": outcome})):
        workers.started[0].other_end.send(message)
    assert pool.finished(None) == {"0": outcome}
    assert (said, points, list(pool.running_seconds())) == (["hello"], [("0", 5, 2.0)], ["1"])


def test_a_workers_error_is_raised(workers):
    pool = started(FUNCTION)
    workers.started[0].other_end.send(Failure(InputError("no such metric")))
    with pytest.raises(InputError, match="no such metric"):
        pool.finished(None)


@pytest.mark.parametrize(
    ("train", "jobs", "status", "was_killed", "reason"),
    [
        (FUNCTION, 1, -signal.SIGKILL, True, "its worker is gone: ended by SIGKILL"),
        (FUNCTION, 1, -signal.SIGSEGV, False, "its worker is gone: ended by SIGSEGV"),
        (FUNCTION, 1, None, True, "its node is gone"),
        (ENGINE, 1, 1, False, "its worker is gone: exit status 1\nlast words"),
        (ENGINE, 2, 1, True, "its worker is gone: exit status 1\nlast words"),
    ],
)
def test_a_dead_workers_jobs_say_whose_fault_it_was(
    workers, train, jobs, status, was_killed, reason
):
    workers.status = status
    pool = started(train)
    pool.submit([job(name) for name in range(jobs)])
    workers.started[0].other_end.close()
    outcomes = list(pool.finished(None).values())
    assert outcomes == [Outcome("failed", reason=reason, was_killed=was_killed)] * jobs
    assert len(workers.started) == 2


def test_a_job_that_overruns_is_stopped_with_its_curve(workers):
    pool = started(FUNCTION, points=[])
    pool.submit([job(0, time_limit=TimeLimit(0.05, "too slow"))])
    workers.started[0].other_end.send(Point("0", 5, 2.0))
    stopped = Outcome("stopped", curve=[(5, 2.0)], reason="too slow", seconds=0.05)
    assert pool.finished(None) == {"0": stopped}
    assert len(workers.started) == 2


def test_cancelling_drops_the_jobs_that_run_and_those_that_wait(workers):
    pool = started(FUNCTION)
    pool.submit([job(0), job(1)])
    pool.cancel()
    assert (pool.finished(0.01), pool.running_seconds()) == ({}, {})


@pytest.mark.parametrize(("status", "restarts"), [(None, MOST_FALSE_STARTS), (1, 0)])
def test_workers_that_never_become_ready_are_not_restarted_for_ever(workers, status, restarts):
    workers.ready, workers.status = None, status
    with pytest.raises(RunError, match=r"(?s)a worker could not start.*last words"):
        started(FUNCTION)
    assert len(workers.started) == restarts + 2


def test_the_users_own_xla_flags_come_last_and_so_win(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--mine")
    assert engine_environment(fills_machine=True)["XLA_FLAGS"].endswith("assigner --mine")
    assert "multi_thread" not in engine_environment(fills_machine=False)["XLA_FLAGS"]


@pytest.mark.parametrize(("visible", "gpus"), [("", []), ("-1", []), ("2, GPU-a", ["2", "GPU-a"])])
def test_the_visible_gpus_are_those_that_the_environment_names(monkeypatch, visible, gpus):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.gpus.__wrapped__() == gpus
