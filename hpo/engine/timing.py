"""Times a workload's training graph under a `RewriterConfig`. Only a session takes the whole message."""

import statistics
import time
from typing import Any

import numpy as np
import tensorflow as tf
from keras import tree

from hpo.config.document import Config
from hpo.engine.feed import feed_of
from hpo.engine.loop import Loop, Mode
from hpo.engine.network import Network
from hpo.errors import InputError
from hpo.optim.plan import Plan
from hpo.workload import Workload

ROUNDS = 3


class Timer:
    def __init__(self, workload: Workload, plan: Plan, seed: int) -> None:
        self.feed = feed_of(workload)
        self.network = Network(workload, self.feed, seed)
        self._plan, self._loop = plan, Loop(self.network, plan, Mode.PLAIN, False, False)
        self._graphs: dict[int, tuple[Any, list[str], list[str]]] = {}

    def measure(self, config: Config, steps: int, seed: int) -> tuple[float, float]:
        """Milliseconds a step, and the training loss after the last. The graph is rewritten before the clock starts."""
        segments = list(self.feed.segments(seed, (steps,)))
        if len(segments) > 1:
            raise InputError(
                f"steps: only {segments[0].steps} steps of this workload can be timed at once. Lower it."
            )
        state, dials = self._loop.start(self.network.start(seed), [self._plan])
        arguments = self._loop.arguments(state, dials, [self._plan], segments[0], 0)
        graph, inputs, outputs = self._graph(steps, arguments)
        feed = dict(zip(inputs, map(np.asarray, tree.flatten(arguments)), strict=True))
        options = tf.compat.v1.ConfigProto()
        options.graph_options.rewrite_options.ParseFromString(config.message.SerializeToString())
        with tf.compat.v1.Session(graph=graph, config=options) as session:
            session.run(outputs, feed | {inputs[-1]: np.array([0, 1], "int32")})
            times = []
            for _ in range(ROUNDS):
                began = time.perf_counter()
                results = session.run(outputs, feed)
                times.append(time.perf_counter() - began)
        return 1000 * statistics.median(times) / steps, float(results[-2])

    def _graph(self, steps: int, arguments: Any) -> tuple[Any, list[str], list[str]]:
        if steps not in self._graphs:

            def flat(*leaves: Any) -> Any:
                return tree.flatten(self._loop.run(*tree.pack_sequence_as(arguments, leaves)))

            function = tf.function(flat, autograph=False).get_concrete_function(
                *tree.flatten(arguments)
            )
            if function.captured_inputs and any(
                each.dtype == tf.resource for each in function.captured_inputs
            ):
                raise InputError(
                    "the model holds lookup tables, which a session of its own cannot reach. Use ids."
                )
            with tf.Graph().as_default() as graph:
                inputs = [
                    tf.compat.v1.placeholder(leaf.dtype, leaf.shape)
                    for leaf in tree.flatten(arguments)
                ]
                outputs = flat(*inputs)
            self._graphs[steps] = (
                graph,
                [each.name for each in inputs],
                [each.name for each in outputs],
            )
        return self._graphs[steps]
