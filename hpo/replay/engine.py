"""The engine over a captured EasyRec pipeline."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from hpo.easyrec.manifest import NotReplayableError
from hpo.engine.backend import backend
from hpo.engine.base import BaseEngine
from hpo.engine.loop import Loop, TrainState
from hpo.engine.mode import Mode
from hpo.engine.update import Hyperparameters
from hpo.job import Job, Outcome, Report
from hpo.optim.plan import Plan
from hpo.replay.feed import ReplayFeed
from hpo.replay.graph import SPARSE_SEGMENT_OPS, Graph, inputs_of
from hpo.replay.loop import InPlaceLoop, in_variables
from hpo.replay.network import ReplayedNetwork
from hpo.replay.recording import Recording
from hpo.replay.resumed import ResumedOptimizers
from hpo.replay.scoring import ReplayScorer
from hpo.replay.verification import Difference, verified

_CONVOLUTIONS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative"}
"""On a CPU, these are slow in XLA."""
_PRODUCTS_OF_SELF_ATTENTION = 2
"""Self-attention takes two batched matrix products, so a model with that many is taken to have it.

On a CPU, such a model is slower in XLA than in a plain graph.
"""
_SHAPED_BY_VALUES = {"Where", "Unique", "DynamicPartition", "ListDiff"}
"""XLA can only pad the results of these, which is slow where it works at all."""

_TRACING_ERRORS = (LookupError, TypeError, ValueError, NotImplementedError, tf.errors.OpError)
"""What TensorFlow raises for a graph that it cannot build, differentiate or run."""


class ReplayEngine(BaseEngine):
    """Trains jobs on a recording, one at a time.

    Args:
        recording: The captured pipeline.
        kinds_by_block: For each optimizer block, a kind of variable that only it owns.
        batch_size: The pipeline's batch size.
        seed: The study's seed, whose runs get the batches in EasyRec's own order.
        say: Takes each message for the user.
    """

    network: ReplayedNetwork
    scorer: ReplayScorer

    def __init__(
        self,
        recording: Recording,
        kinds_by_block: Sequence[str],
        batch_size: int,
        seed: int,
        say: Callable[[str], None],
    ) -> None:
        self.recording = recording
        network = ReplayedNetwork(recording, kinds_by_block)
        scorer = ReplayScorer(recording, network, batch_size)
        feed = ReplayFeed(recording.training, seed)
        self._resumed = ResumedOptimizers(recording)
        super().__init__(network, feed, scorer, batch_size, Mode.STEP, say)

    def train(self, jobs: Sequence[Job], report: Report) -> list[Outcome]:
        (job,) = jobs
        assert job.plan
        return super().train([dataclasses.replace(job, plan=self._resumed.plan(job.plan))], report)

    def verify(self) -> list[Difference]:
        """How far the replay lies from EasyRec. Raises `NotReplayableError` if that is too far."""
        try:
            return verified(self.recording, self.network, self.scorer)
        except Exception as error:
            if not backend.is_beyond_xla(error):
                raise
        self._use(Mode.PLAIN)
        return verified(self.recording, self.network, self.scorer)

    def _start(
        self, loop: Loop, seed: int, plans: Sequence[Plan]
    ) -> tuple[TrainState, Hyperparameters]:
        state, hyperparameters = super()._start(loop, seed, plans)
        return in_variables(self._resumed.state(state, plans[0])), hyperparameters

    def _new_loop(self, plan: Plan, stacked: bool, batch_size: int) -> Loop:
        return InPlaceLoop(self.network, plan)

    def _use(self, mode: Mode) -> None:
        super()._use(mode)
        self.network.use_xla(mode is Mode.STEP and _suits_xla(self.recording.training.graph))


def started_engine(
    folder: Path,
    kinds_by_block: Sequence[str],
    batch_size: int,
    seed: int,
    say: Callable[[str], None],
    verifies: bool,
) -> ReplayEngine:
    """The engine for the capture in a folder. Raises `NotReplayableError` if there can be none."""
    # The loop of each update rule would have the whole model rewritten once more, for no gain.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    with explaining_tracing_errors():
        engine = ReplayEngine(Recording(folder), kinds_by_block, batch_size, seed, say)
        if verifies:
            engine.verify()
    return engine


@contextmanager
def explaining_tracing_errors() -> Iterator[None]:
    """Turns TensorFlow's refusal of a graph into the reason why a pipeline cannot be replayed."""
    try:
        yield
    except _TRACING_ERRORS as error:
        first_line = str(getattr(error, "message", error)).strip().partition("\n")[0]
        raise NotReplayableError(f"{backend.NAME} cannot run its graph: {first_line}") from error


def _suits_xla(graph: Graph) -> bool:
    """Whether XLA is to compile the model. A fixed rule decides that, so that a seed repeats."""
    operations = [node.op for node in graph.nodes.values()]
    batched_products = [each for each in operations if each.startswith("BatchMatMul")]
    has_self_attention = len(batched_products) >= _PRODUCTS_OF_SELF_ATTENTION
    is_slow_on_cpu = has_self_attention or not _CONVOLUTIONS.isdisjoint(operations)
    if not _SHAPED_BY_VALUES.isdisjoint(operations) or (is_slow_on_cpu and not backend.gpu()):
        return False
    reductions = [node for node in graph.nodes.values() if node.op in SPARSE_SEGMENT_OPS]
    lists = [inputs_of(node)[1] for node in reductions]
    return all(graph.is_input(name) and graph.bears_padding(name) for name in lists)
