"""The run's length, from the config, the space file and the baseline."""

import pytest

import hpo
from hpo.config.length import Origin, RunLength
from hpo.job import Extent

BY_STEPS = RunLength(1000, Origin.CONFIG, max_steps=1000)
BY_EPOCHS = RunLength(1000, Origin.CONFIG, max_steps=1000, epochs=2, batch_size=10)
BY_ROWS = RunLength(200, Origin.ROWS, max_steps=1000, epochs=2, batch_size=10, rows=1000)
UNKNOWN = RunLength(1000, Origin.UNKNOWN)


@pytest.mark.parametrize(
    ("length", "reported", "is_told", "steps"),
    [
        (BY_STEPS, 0, False, 1000),
        (BY_STEPS, 500, False, 1000),
        (BY_STEPS, 499, False, 499),
        (BY_STEPS, 100, True, 1000),
        (BY_EPOCHS, 960, False, 1000),
        (BY_EPOCHS, 900, False, 900),
        (BY_EPOCHS, 900, True, 900),
        (BY_EPOCHS, 2, True, 1000),
        (BY_ROWS, 100, False, 100),
        (BY_ROWS, 100, True, 200),
        (UNKNOWN, 990, False, 990),
    ],
)
def test_when_the_baseline_overrules_the_expected_length(length, reported, is_told, steps):
    assert length.after_baseline(Extent(reported, 1), is_told).steps == steps


def test_a_run_may_have_gone_on_after_its_last_report():
    assert BY_STEPS.agrees_with(Extent(800, 200))
    assert not BY_STEPS.agrees_with(Extent(800, 100))


def test_the_space_file_may_only_shorten_a_run_that_epochs_bound():
    assert BY_EPOCHS.given(300).steps == 300
    for length, steps in ((BY_STEPS, 300), (BY_EPOCHS, 2000), (BY_ROWS, 300)):
        with pytest.raises(hpo.InputError, match=f"{steps} contradicts the config's"):
            length.given(steps)


@pytest.mark.parametrize(
    ("length", "batch_size", "epochs", "steps"),
    [
        (BY_ROWS, 30, 2, 67),
        (BY_ROWS, 10, 4, 400),
        (BY_ROWS, 1, 2, 1000),
        (BY_EPOCHS, 20, 2, 1000),
        (BY_EPOCHS.learned(300), 20, 2, 150),
        (BY_STEPS, 20, 0, 1000),
    ],
)
def test_a_trials_length_follows_its_batch_size_and_epochs(length, batch_size, epochs, steps):
    assert length.steps_with(batch_size, epochs) == steps


def test_only_a_surprising_length_is_explained():
    assert BY_STEPS.explanation() == ""
    assert BY_ROWS.explanation() == (
        "A run ends after 200 steps (num_epochs: 2, over 1,000 rows in batches of 10), "
        "before the config's 1000."
    )
