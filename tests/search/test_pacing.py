"""The sampler's lag, the forecast of a study's time, and the Gaussian process."""

import numpy as np
import pytest

from hpo.search import gaussian_process, pacing, surrogate
from hpo.search.confirm import Budget


def test_the_lag_starts_at_four_and_grows_to_a_sixth_of_the_study():
    assert [pacing.lag(number) for number in (0, 29, 30, 60, 600)] == [4, 4, 5, 10, 100]


def test_a_trial_hangs_at_ten_times_the_longest_and_no_sooner_than_two_seconds():
    assert pacing.hang_limit([]) is None
    assert pacing.hang_limit([3.0, 7.0]).seconds == 70
    assert pacing.hang_limit([0.001]).seconds == 2


def test_the_forecast_ignores_the_first_trials_start_up_and_counts_whole_rounds():
    forecast = pacing.Forecast.of([90.0, 10.0, 10.0], length_ratio=5, slots=4, overhead_seconds=1)
    assert [forecast.seconds_for_one_more_trial(running) for running in (0, 3, 4)] == [12, 12, 24]
    assert forecast.seconds_of(Budget(3, 1, 2, 3)) == (1 + 1 + 1) * 60 + 1


@pytest.mark.parametrize(
    ("seconds", "budget"),
    [(140, (3, 2, 2, 4)), (139, (1, 2, 2, 4)), (60, (1, 2, 2, 3)), (0, (1, 2, 2, 2))],
)
def test_the_fullest_budget_that_fits_is_chosen(seconds, budget):
    assert pacing.Forecast(10, 10, 1, 0).affordable(Budget(3, 2, 2, 4), seconds) == budget


def test_the_surrogate_expects_most_near_the_best_and_less_beside_a_running_trial():
    tried = [{"x": x} for x in (-2.0, -1.0, 0.0, 1.0, 2.0)]
    losses = np.array([np.inf, 1.69, 0.09, 0.49, 2.89])
    candidates = [{"x": 0.35}, {"x": -1.5}, {"x": 1.5}]
    near, *far = surrogate.Surrogate(tried, losses).expected_improvement(candidates)
    assert near > 10 * max(far)
    with_running = surrogate.Surrogate([*tried, {"x": 0.35}], losses)
    assert with_running.expected_improvement(candidates)[0] < near


def test_the_gradient_of_the_likelihood_matches_finite_differences():
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(8, 2)), rng.normal(size=8)

    def likelihood(log_scales):
        scaled = inputs * np.exp(log_scales)
        covariance = gaussian_process.covariance(scaled, 0.03)
        fit = targets @ np.linalg.solve(covariance, targets)
        return -(fit + np.linalg.slogdet(covariance)[1]) / 2

    numeric = [(likelihood(step) - likelihood(-step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert gaussian_process._likelihood_gradient(inputs, targets, 0.03) == pytest.approx(
        numeric, rel=1e-4
    )
