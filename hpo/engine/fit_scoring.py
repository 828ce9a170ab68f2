"""Scores a model that was trained under `fit`, with its own `evaluate`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from hpo.engine.batches import Segment
from hpo.engine.building import overrides
from hpo.engine.fit_data import FitData
from hpo.engine.model import Score, pseudo_values
from hpo.engine.network import metric_results
from hpo.engine.scoring import FEW_ROWS, require_metric
from hpo.engine.validation import Validation
from hpo.errors import InputError

_ADD_A_TEST_STEP = "Add a test_step to go with its train_step."


class FitScorer:
    """Computes the study's metric, and all others, on the validation rows.

    Attributes:
        name: What `evaluate` calls the study's metric.
    """

    def __init__(self, validation: Validation, data: FitData, name: str) -> None:
        self.name = name
        self._validation = validation
        self._data = data

    def require_scorable(self, model: keras.Model) -> None:
        """Raises `InputError` unless `evaluate` gives the metric of this untrained model."""
        lacks_test_step = overrides(model, "train_step") and not overrides(model, "test_step")
        try:
            results = self._evaluate(model, self._validation.search[:1])
        except (ValueError, NotImplementedError) as error:
            if not lacks_test_step:
                raise
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"Workload.model cannot be evaluated: {cause:.200} {_ADD_A_TEST_STEP}"
            ) from error
        require_metric(self.name, list(results))
        if lacks_test_step and not any(results.values()):
            # Its `metrics` are trackers that only its `train_step` updates.
            raise InputError(f"Workload.model: evaluate gives only zeros. {_ADD_A_TEST_STEP}")

    def on_search_rows(self, model: keras.Model) -> Score:
        """The score of a search trial."""
        search, holdout = self._validation.search, self._validation.holdout
        value = self.value_in(self._evaluate(model, search))
        if sum(segment.rows for segment in search) >= FEW_ROWS:
            return Score(value, value)
        on_all_rows = self.value_in(self._evaluate(model, [*search, *holdout]))
        return Score(value, value, on_all_rows=on_all_rows)

    def on_holdout_rows(self, model: keras.Model) -> tuple[Score, dict[str, float]]:
        """The score of a run for the verdict, and its other metrics."""
        point = self.value_in(self._evaluate(model, self._validation.search))
        results = self._evaluate(model, self._validation.holdout)
        others = {name: value for name, value in results.items() if name != self.name}
        return Score(point, self.value_in(results), self._pseudo_values(model)), others

    def value_in(self, results: Mapping[str, Any], prefix: str = "") -> float:
        """The study's metric among some results. It is NaN where their loss is not finite."""
        if not math.isfinite(results.get(f"{prefix}loss", 0)):
            return math.nan
        return float(np.mean(results[prefix + self.name]))

    def _pseudo_values(self, model: keras.Model) -> list[float]:
        values = []
        states = []
        for group in self._validation.groups:
            values.append(self.value_in(self._evaluate(model, group)))
            states.append([variable.numpy() for variable in model.metrics_variables])
        if self.name not in metric_results(model, states[0]):
            # With no state to merge, it is taken for a mean, whose pseudo-values are these.
            return values

        def merged(some_states: Sequence[list[Any]]) -> float:
            state = [np.sum(parts, axis=0) for parts in zip(*some_states, strict=True)]
            return metric_results(model, state)[self.name]

        without_each = [
            merged(states[:index] + states[index + 1 :]) for index in range(len(states))
        ]
        return pseudo_values(merged(states), without_each)

    def _evaluate(self, model: keras.Model, segments: Sequence[Segment]) -> dict[str, float]:
        results = model.evaluate(self._data.for_scoring(segments), verbose=0, return_dict=True)
        return {name: float(np.mean(value)) for name, value in results.items()}
