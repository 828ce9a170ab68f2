"""Settings as Optuna stores them."""

from collections.abc import Mapping
from typing import Any

import optuna

from hpo.space.space import Space


def params_of(space: Space, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and distributions that `Space.suggest` would have used for these settings.

    Both are empty for a point outside the space.
    """
    params: dict[str, Any] = {}
    distributions: dict[str, Any] = {}
    knobs = space.knobs_of(settings) or {}
    for name, knob in knobs.items():
        trial = optuna.trial.FixedTrial(knob.domain.params(knob.name, settings[name]))
        knob.domain.suggest(trial, knob.name)
        params |= trial.params
        distributions |= trial.distributions
    return params, distributions
