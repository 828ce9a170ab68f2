"""TensorFlow's `RewriterConfig`, which changes how fast a step runs and not what it computes."""

import importlib.util
from pathlib import Path

from hpo.config import descriptors
from hpo.dialects.generic import GenericDialect
from hpo.errors import InputError


class RewriterDialect(GenericDialect):
    """The graph optimizations of the TensorFlow that is installed."""

    name = "rewriter"
    block_type = "RewriterConfig"
    tunes_step_time = True
    default_steps = 200
    train_example = "{keras: model.py:make}"

    def descriptors(self) -> bytes:
        """Reads them from TensorFlow's generated code, since importing it takes seconds."""
        tensorflow = importlib.util.find_spec("tensorflow")
        if not tensorflow or not tensorflow.origin:
            raise InputError("rewriter needs TensorFlow. Install it.")
        folder = Path(tensorflow.origin).parent
        return descriptors.load(folder / "core/protobuf/rewriter_config_pb2.py")


DIALECT = RewriterDialect()
