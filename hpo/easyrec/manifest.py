"""What `capture_script` writes into the folder of a capture.

description.json        a `Description`, which is written whether or not the capture succeeds
manifest.json           a `Manifest`
train.pb, eval.pb       the model side of each graph
initial.pb              the graph of the variables' initializers
variable-N.npy          the value that variable N of the manifest started from
train-N.npz, eval-N.npz the batches: for input I, `shapes-I` and, end to end, `values-I`
keys.npy                for a grouped metric, a number for the user or session of each row
first-step.npz          EasyRec's loss, gradients, noise and new state on the first batch
first-evaluation.npz    the metric's arguments on the first evaluation batch
"""

from typing import Any

from pydantic import BaseModel


class NotReplayableError(Exception):
    """A pipeline cannot train on the engine. The text is a clause that says why."""


class Description(BaseModel):
    """The user's EasyRec, and what became of the capture.

    Attributes:
        version: The release of EasyRec.
        sources: Files whose change shows that EasyRec or its TensorFlow was installed anew.
        optimizers: The fields of each optimizer that this release has.
        metrics: The names under which the pipeline reports its metrics.
        metric: The one that was captured.
        obstacle: Why the pipeline cannot be replayed, if it cannot.
        error: The exception that ended the capture, if one did.
    """

    version: str
    sources: list[str]
    optimizers: dict[str, list[str]]
    metrics: list[str] = []
    metric: str = ""
    obstacle: str = ""
    error: str = ""


class Variable(BaseModel):
    """A variable of the model.

    Attributes:
        block: The index of the optimizer block that moves it, or None if none does.
        initial_value: The tensor of `initial.pb` that draws it, or None if it always starts alike.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    block: int | None
    has_sparse_gradient: bool
    initial_value: str | None

    @property
    def is_multiplied(self) -> bool:
        """Whether `embedding_learning_rate_multiplier` scales its gradient."""
        return self.name.endswith("embedding_weights") or "/embedding_weights/part_" in self.name


class Input(BaseModel):
    """A tensor that the input side hands to the model side."""

    name: str
    dtype: str


class Batches(BaseModel):
    """The saved batches of training or of evaluation, and the number of files that hold them."""

    inputs: list[Input]
    batches: int
    chunks: int


class MetricCall(BaseModel):
    """How EasyRec computes the metric.

    Attributes:
        function: The name of TensorFlow's or EasyRec's function.
        tensors: The names of the tensors that it is given, by argument.
        options: Its other arguments.
        checked_value: Its result on the first `checked_batches`, under the first weights.
    """

    function: str
    tensors: dict[str, str]
    options: dict[str, Any]
    checked_batches: int
    checked_value: float


class Manifest(BaseModel):
    """The contents of a capture that succeeded.

    Attributes:
        global_step: The name of the variable that counts the steps.
        loss: The tensor that training minimizes.
        assignments: The operations by which a step changes variables, such as moving averages.
    """

    variables: list[Variable]
    global_step: str
    loss: str
    assignments: list[str]
    train: Batches
    eval: Batches
    metric: MetricCall
