"""What the engine's trainer does when a stack of trials fails."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from hpo.engine.backend import backend
from hpo.errors import InputError, RunError
from hpo.job import Outcome
from hpo.trainers.engine import KerasTrainer


@pytest.fixture
def trainer(write, monkeypatch):
    """Makes a trainer whose engine raises an error for any stack above some size."""
    write("model.py", "")
    monkeypatch.setattr(backend, "is_out_of_memory", lambda error: isinstance(error, MemoryError))
    monkeypatch.setattr(backend, "cannot_vectorize", lambda error: isinstance(error, TypeError))

    def trainer(error, most):
        def train(jobs, report):
            made.sizes.append(len(jobs))
            if len(jobs) > most:
                raise error
            return [Outcome("complete", job) for job in jobs]

        made = KerasTrainer(Path.cwd(), "loss", 0, None, "model.py:make", False, "keras", 1, {})
        made.sizes, made.said = [], []
        vars(made).update(
            _engine=SimpleNamespace(train=train), _stack_size=8, _say=made.said.append
        )
        return made

    return trainer


@pytest.mark.parametrize(
    ("error", "sizes", "note"),
    [
        (MemoryError, [7, 4, 2, 2, 2, 1], "Out of memory: training 2 at a time."),
        (TypeError, [7, *[1] * 7], "This model cannot be stacked: training 1 at a time."),
    ],
)
def test_a_stack_that_is_too_large_shrinks(trainer, error, sizes, note):
    made = trainer(error, most=2)
    assert [outcome.value for outcome in made.run(range(7), print)] == list(range(7))
    assert (made.sizes, made.said[-1]) == (sizes, note)


def test_any_other_error_is_not_swallowed(trainer):
    made = trainer(ZeroDivisionError("in the loss"), most=1)
    with pytest.raises(InputError, match="ZeroDivisionError: in the loss"):
        made.run(range(7), print)
    assert made.sizes == [7]


def test_one_trial_that_does_not_fit_ends_the_study(trainer):
    with pytest.raises(RunError, match="does not fit in the device's memory"):
        trainer(MemoryError, most=0).run(range(2), print)
