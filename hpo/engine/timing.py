"""Times a workload's training graph under a `RewriterConfig`.

It runs the graph in a TensorFlow 1 session, since nothing else takes the whole message.
"""

import statistics
import time
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from keras import tree

from hpo.config.document import Config
from hpo.engine.feed import feed_of
from hpo.engine.loop import Loop, LoopArguments, TrainState
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.tensors import Tensor
from hpo.errors import InputError
from hpo.optim.plan import Plan
from hpo.workload import Workload

ROUNDS = 3
"""How many times the steps are run. The median counts."""


class Timing(NamedTuple):
    """The result of timing one config."""

    milliseconds_per_step: float
    loss: float
    """The training loss after the last step."""


class _SessionGraph(NamedTuple):
    """The training loop in a graph of its own."""

    graph: tf.Graph
    placeholders: LoopArguments
    end_state: TrainState


class Timer:
    """Times the steps of one optimizer on one workload, under any `RewriterConfig`."""

    def __init__(self, workload: Workload, plan: Plan, seed: int) -> None:
        self.feed = feed_of(workload)
        self.network = Network(workload, self.feed, seed)
        self._plan = plan
        self._loop = Loop(self.network, plan, Mode.PLAIN, stacked=False, any_shape=False)
        self._graphs_by_steps: dict[int, _SessionGraph] = {}

    def measure(self, config: Config, steps: int, seed: int) -> Timing:
        """Trains for `steps` under the config. The graph is rewritten before the clock starts."""
        arguments = self._arguments(steps, seed)
        if steps not in self._graphs_by_steps:
            self._graphs_by_steps[steps] = self._build_graph(arguments)
        graph, placeholders, end_state = self._graphs_by_steps[steps]
        feed_dict = {
            placeholder.name: np.asarray(value)
            for placeholder, value in zip(
                tree.flatten(placeholders), tree.flatten(arguments), strict=True
            )
        }
        only_the_first_step = {placeholders.span.name: np.array([0, 1], "int32")}
        # The whole state is fetched, so that no rewrite can drop a part of the work.
        fetches = [end_state.loss, *tree.flatten(end_state)]

        options = tf.compat.v1.ConfigProto()
        options.graph_options.rewrite_options.ParseFromString(config.message.SerializeToString())
        durations = []
        with tf.compat.v1.Session(graph=graph, config=options) as session:
            session.run(fetches, feed_dict | only_the_first_step)
            for _ in range(ROUNDS):
                began = time.perf_counter()
                loss, *_ = session.run(fetches, feed_dict)
                durations.append(time.perf_counter() - began)
        return Timing(1000 * statistics.median(durations) / steps, float(loss))

    def _arguments(self, steps: int, seed: int) -> LoopArguments:
        """The arguments with which one call of the loop makes all the steps."""
        segments = list(self.feed.segments(seed, (steps,)))
        if len(segments) > 1:
            raise InputError(
                f"steps: only {segments[0].steps} steps of this workload can be timed at once. "
                "Lower it."
            )
        plans = [self._plan]
        state, hyperparameters = self._loop.start(self.network.initial_weights(seed), plans)
        return self._loop.arguments(state, hyperparameters, plans, segments[0], steps_done=0)

    def _build_graph(self, arguments: LoopArguments) -> _SessionGraph:
        def placeholder_like(leaf: Tensor) -> Tensor:
            return tf.compat.v1.placeholder(leaf.dtype, leaf.shape)

        traced = tf.function(self._loop.run, autograph=False).get_concrete_function(*arguments)
        if any(captured.dtype == tf.resource for captured in traced.captured_inputs):
            raise InputError(
                "the model holds lookup tables, which a session of its own cannot reach. Use ids."
            )
        with tf.Graph().as_default() as graph:
            placeholders = tree.map_structure(placeholder_like, arguments)
            _, end_state = self._loop.run(*placeholders)
        return _SessionGraph(graph, placeholders, end_state)
