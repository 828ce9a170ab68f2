"""What the engine needs of a model. A Keras model and a captured EasyRec graph both offer it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from hpo.engine.batches import Batch
from hpo.engine.loss_scale import LossScaler
from hpo.engine.tensors import Tensor, Weights
from hpo.job import Curve, Outcome


class VariableSpec(NamedTuple):
    """A trainable variable. `constraint` projects its value after each step."""

    shape: tuple[int, ...]
    dtype: str
    constraint: Callable[[Tensor], Tensor] | None = None


class BackwardPass(NamedTuple):
    """What training on one batch gives. Gradients are keyed by the index of their variable."""

    loss: Tensor
    non_trainable: list[Tensor]
    """The new values of the non-trainable variables."""
    dense: dict[int, Tensor]
    sparse: dict[int, tuple[Tensor, Tensor]]
    """The ids and the values of each sparse gradient."""


class Model(Protocol):
    """A model as pure functions of its weights. Its sequences follow the trainable variables."""

    @property
    def variables(self) -> Sequence[VariableSpec]: ...

    @property
    def kinds(self) -> Sequence[str]:
        """Which of `hpo.optim.plan.EVERYTHING` each is, and so which update owns it."""

    @property
    def multiplied(self) -> Sequence[bool]:
        """Whether the embedding multiplier scales the gradient of each."""

    @property
    def sparse_tables(self) -> Mapping[int, int]:
        """For the index of each variable whose gradient is sparse, how many ids a step looks up.

        That is 0 where the number varies.
        """

    @property
    def loss_scaler(self) -> LossScaler | None:
        """How the loss is scaled, for a model that computes in float16."""

    @property
    def gradient(self) -> Callable[[Weights, Batch, Tensor | None], BackwardPass]:
        """A function of the weights, a batch and the loss scale, for a loop to trace."""

    def initial_weights(self, seed: int) -> Weights:
        """The weights that all trials with this seed start from."""


class Score(NamedTuple):
    """The metric of a set of weights.

    Attributes:
        point: On the few rows that learning curves are scored on.
        value: At the end of a run, on the search's rows or on the holdout rows.
        groups: For the holdout rows, the `pseudo_values` of their groups.
        on_all_rows: On both halves together, where `hpo.job.Outcome` calls for that.
    """

    point: float
    value: float | None = None
    groups: Sequence[float] = ()
    on_all_rows: float | None = None

    @property
    def is_finite(self) -> bool:
        """Whether the values at the end of a run are finite."""
        return math.isfinite(self.value or 0) and math.isfinite(self.on_all_rows or 0)

    def outcome(self, curve: Curve, other_metrics: Mapping[str, float]) -> Outcome:
        """The outcome of a complete run that ends with this score."""
        finite = {name: value for name, value in other_metrics.items() if math.isfinite(value)}
        return Outcome(
            "complete",
            self.value,
            curve,
            groups=list(self.groups),
            on_all_rows=self.on_all_rows,
            other_metrics=finite,
        )


class Scoring(Protocol):
    """Computes the study's metric."""

    @property
    def rows_per_point(self) -> int:
        """How many rows the model is run on for one point of a curve."""

    def score(self, weights: Weights, is_final: bool, holdout: bool) -> Score:
        """The point of a curve, and at a run's end its value. They are NaN after divergence."""


def pseudo_values(with_all: float, without_each_group: Sequence[float]) -> list[float]:
    """The jackknife pseudo-value of each of n groups of rows.

    That is n * metric(all groups) - (n - 1) * metric(the other groups). Their spread measures the
    noise of any metric, whether or not it is a mean over rows.
    """
    count = len(without_each_group)
    return [count * with_all - (count - 1) * without for without in without_each_group]
