"""The engine over a workload: a Keras model and its data."""

from collections.abc import Callable, Mapping, Sequence

from hpo.engine import convolutions
from hpo.engine.backend import backend
from hpo.engine.base import BaseEngine
from hpo.engine.batches import Segment, batch_length
from hpo.engine.feed import Feed, feed_of
from hpo.engine.ids import IdCheck, explaining_id_errors
from hpo.engine.loop import Loop
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.scoring import Metric, OtherMetrics, scorer_of
from hpo.engine.tensors import Weights
from hpo.errors import located
from hpo.job import Job, Outcome, Report
from hpo.metrics import MetricFunction
from hpo.optim.plan import Plan
from hpo.workload import Workload


class Engine(BaseEngine):
    """Trains jobs on one workload.

    Args:
        workload: The model and its data.
        metric: What a job is scored by.
        seed: The seed with which the model is first built. Each job brings its own.
        say: Takes each message for the user.
        functions: A built-in model's metrics by name, which the verdict shows too.
        feed: The workload's feed, if the caller has made it already.

    Attributes:
        native_mode: The mode for the model as it is written, in which it is also scored. It differs
            from `mode` where training computes small convolutions as matrix products.
    """

    network: Network

    def __init__(
        self,
        workload: Workload,
        metric: Metric,
        seed: int,
        say: Callable[[str], None],
        functions: Mapping[str, MetricFunction] | None = None,
        feed: Feed | None = None,
    ) -> None:
        feed = feed or feed_of(workload)
        with explaining_id_errors():
            network = Network(workload, feed, seed)
        mode = _native_mode(network, feed)
        self.native_mode = mode
        validation = feed.validation
        scorer = scorer_of(network, validation, metric, mode)
        super().__init__(network, feed, scorer, batch_length(feed.sample), mode, say)
        self._others = OtherMetrics(network, validation, scorer, metric, functions or {}, mode)
        self._mention_tables_read_whole()

        self._products = None
        if feed.fixed_shapes and _convolves_on_cpu(network):
            self._products = convolutions.as_products(network, feed.sample)
        if self._products:
            self._use(Mode.LOOP)

        weights = network.initial_weights(seed)
        self._id_check = IdCheck(network, weights, any_shape=not feed.fixed_shapes)
        self._must_check_training_ids = self._id_check.has_tables_without_sparse_gradients()
        with located("Workload.validation"):
            self._id_check.require_in_range([*validation.search, *validation.holdout])

    def train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        outcomes = super().train(jobs, report)
        self._must_check_training_ids = False
        return outcomes

    def _new_loop(self, plan: Plan, stacked: bool, batch_size: int) -> Loop:
        """A loop with matrix products, unless a searched batch size is too large for them."""
        has_xla_refused = self.mode is not Mode.LOOP
        if self._products is None or has_xla_refused:
            return super()._new_loop(plan, stacked, batch_size)
        if batch_size > self._products.largest_batch_size:
            return Loop(self.network, plan, self.native_mode, stacked, any_shape=False)
        return Loop(self._products.network, plan, Mode.LOOP, stacked, any_shape=False)

    def _check(self, segment: Segment) -> None:
        if self._must_check_training_ids:
            with located("Workload.train"):
                self._id_check.require_in_range([segment])

    def _other_metrics(self, weights: Weights) -> dict[str, float]:
        return self._others.of(weights)

    def _mention_tables_read_whole(self) -> None:
        variables = self.network.model.trainable_variables
        for index, kind in enumerate(self.network.kinds):
            if kind != "dense" and index not in self.network.sparse_tables:
                self._say(
                    f"{variables[index].path} is also read whole, by a regularizer or "
                    "tied weights, so every row moves at every step, as under fit."
                )


def _native_mode(network: Network, feed: Feed) -> Mode:
    """The mode for the model as it is written. A fixed rule chooses it, so that a seed repeats.

    On a CPU, convolutions are slow in XLA, and far slower still inside its loops.
    """
    if _convolves_on_cpu(network) or not feed.fixed_shapes:
        return Mode.PLAIN if backend.HAS_PLAIN_GRAPHS else Mode.STEP
    return Mode.LOOP


def _convolves_on_cpu(network: Network) -> bool:
    return convolutions.has_convolutions(network) and not backend.gpu()
