"""Captures an EasyRec pipeline. It runs in the user's Python, which may be as old as 3.6.

    python capture_script.py REQUEST.json

EasyRec's own `train_eval` prepares the pipeline, and this script takes over where training would
begin. It has EasyRec build the graphs of training and of evaluation, and cuts each in two. The
input side, which depends on no variable, is run once, and what it hands to the model is saved.
The model side is saved as a graph, with what EasyRec computes from it on the first batches.

It imports nothing of opt-hpo. `hpo.easyrec.manifest` describes the files that it writes.
"""

import functools
import gc
import inspect
import itertools
import json
import os
import re
import runpy
import shutil
import sys
import traceback
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Set, Tuple

# Imports then resolve as under `python -m`: a checkout of EasyRec may be the working folder.
sys.path[0] = str(Path.cwd())
# Importing TensorFlow and building a graph make millions of objects, none of which is garbage.
gc.disable()

import easy_rec
import numpy as np
import tensorflow
from easy_rec.python.compat import estimator_train, optimizers
from easy_rec.python.core import metrics as easy_rec_metrics
from easy_rec.python.core.easyrec_metrics import metrics_tf
from easy_rec.python.protos import optimizer_pb2
from tensorflow.python.training import slot_creator

tf = tensorflow.compat.v1 if tensorflow.__version__ >= "2" else tensorflow

VARIABLE_OPS = {"VarHandleOp", "VariableV2"}
RANDOM_OPS = {"RandomUniform", "RandomStandardNormal", "TruncatedNormal"}
TENSORFLOW_METRICS = (
    *("auc", "accuracy", "precision", "recall", "recall_at_k", "mean"),
    *("mean_absolute_error", "mean_squared_error", "root_mean_squared_error"),
)
EASY_REC_METRICS = ("gauc", "session_auc", "max_f1")
KEY_ARGUMENTS = ("uids", "session_ids")
SLOT_NAME = re.compile(r"(AdamW?|AdamAsyncW?|MomentumW?|Adagrad|RMSProp|Ftrl)(_1)?")

CHUNK_BYTES = 32 * 2**20
CHECKED_EVALUATION_BATCHES = 3
DISK_SHARE = 1 / 3
"""The share of the free disk that the batches may fill. They are copied once afterwards."""

Tensor = Any
Operation = Any
Json = Dict[str, Any]


class ObstacleError(Exception):
    """The pipeline cannot be replayed. The text says why."""


def ancestors(ops: Iterable[Operation], parents: Callable[[Operation], Any]) -> Set[Operation]:
    """The operations, and all that can be reached from them through `parents`."""
    found = set(ops)
    waiting = list(found)
    while waiting:
        for parent in parents(waiting.pop()):
            if parent not in found:
                found.add(parent)
                waiting.append(parent)
    return found


def input_ops(op: Operation) -> List[Operation]:
    return [tensor.op for tensor in op.inputs]


def input_and_control_ops(op: Operation) -> List[Operation]:
    return input_ops(op) + list(op.control_inputs)


def consumer_ops(op: Operation) -> List[Operation]:
    return [consumer for tensor in op.outputs for consumer in tensor.consumers()]


def reads_outside(op: Operation) -> bool:
    """Whether an operation's result can come from outside the graph, as that of a dataset does."""
    return bool(op.op_def.is_stateful) and op.type not in VARIABLE_OPS | RANDOM_OPS


class Cut:
    """The model side of a graph: all that its outputs need, back to the input side.

    Attributes:
        ops: The operations of the model side. Constants and dropout's noise belong to it.
        inputs: The tensors that the input side hands over.
    """

    def __init__(self, outputs: List[Tensor], assignments: List[Operation]) -> None:
        graph = tf.get_default_graph()
        all_ops = graph.get_operations()
        sources = [op for op in all_ops if op.type in VARIABLE_OPS | RANDOM_OPS]
        from_variables = ancestors(sources, consumer_ops)
        from_data = ancestors(filter(reads_outside, all_ops), consumer_ops)
        input_side = from_data - from_variables

        def parents_in_model(op: Operation) -> List[Operation]:
            return [parent for parent in input_ops(op) if parent not in input_side]

        ends = [tensor.op for tensor in outputs if tensor.op not in input_side] + assignments
        needed = ancestors(ends, parents_in_model)
        self.ops = [op for op in all_ops if op in needed]
        used = itertools.chain(outputs, *(op.inputs for op in self.ops))
        by_name = {tensor.name: tensor for tensor in used if tensor.op in input_side}
        self.inputs = [by_name[name] for name in sorted(by_name)]
        self.graph_def = graph_def_of(self.ops)

    def describe(self) -> List[Json]:
        for tensor in self.inputs:
            if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
                raise ObstacleError(f"its model takes {tensor.name}, a {tensor.dtype.name}")
        return [{"name": tensor.name, "dtype": tensor.dtype.name} for tensor in self.inputs]


def graph_def_of(ops: List[Operation]) -> Any:
    """A graph of these operations, with the functions that its conditionals and loops call."""
    graph_def = tf.GraphDef()
    graph_def.node.extend(op.node_def for op in ops)
    attributes = (value for node in graph_def.node for value in node.attr.values())
    if any(value.HasField("func") for value in attributes):
        graph_def.library.CopyFrom(ops[0].graph.as_graph_def().library)
    return graph_def


class Phase:
    """The graph of training or of evaluation, as the estimator builds it."""

    def __init__(self, estimator: Any, input_fn: Any, mode: str) -> None:
        self.graph = tf.Graph()
        with self.graph.as_default():
            self.global_step = tf.train.create_global_step()
            dataset = input_fn(mode=mode, params=estimator.params, config=estimator.config)
            self.iterator = tf.data.make_initializable_iterator(dataset)
            features, labels = self.iterator.get_next()
            self.spec = estimator.model_fn(features, labels, mode, estimator.config)

    def session(self, variables: List[Any], values: Optional[Json] = None) -> Any:
        """A session that is ready to read batches.

        The variables are initialized, with the `values` that are given by their names if any are.
        """
        # The user's GPU is left to the engine, and a CPU gives the exact figures to check it by.
        config = tf.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
        # Rewriting a large graph for each new fetch would take longer than all the runs.
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        session = tf.Session(config=config)
        feeds = {each.initializer.inputs[1]: values[each.op.name] for each in variables if values}
        session.run([variable.initializer for variable in variables], feeds)
        session.run([tf.local_variables_initializer(), tf.tables_initializer()])
        session.run(self.iterator.initializer)
        return session


class Objective:
    """Stands in for EasyRec's `optimize_loss`, and notes what that is asked to optimize."""

    def __init__(self, checkpoint: str) -> None:
        self._checkpoint = checkpoint

    def __call__(self, loss: Tensor, optimizer: Any, variables: List[Any], **_: Any) -> Operation:
        self.loss = loss
        updates = [getattr(each, "op", each) for each in tf.get_collection(tf.GraphKeys.UPDATE_OPS)]
        step_ops = ancestors([loss.op, *updates], input_and_control_ops)
        self.assignments = [op for op in step_ops if op.type.startswith(("Assign", "ResourceSc"))]
        # Taking a gradient rewrites a conditional, so the graph is cut before that.
        self.cut = Cut([loss], self.assignments)
        pairs = optimizer.compute_gradients(loss, variables)
        self.gradients = {each.op.name: value for value, each in pairs if value is not None}
        groups = getattr(optimizer, "_grouped_vars", [variables])
        self.blocks = {each.op.name: index for index, group in enumerate(groups) for each in group}
        if self._checkpoint:
            self._add_slots([each for value, each in pairs if value is not None], len(groups))
        return tf.no_op()

    def _add_slots(self, variables: List[Any], blocks: int) -> None:
        """Makes the slots of the optimizer that wrote the checkpoint, for EasyRec to restore.

        They are NaN wherever it restores nothing.
        """
        endings = {name.rpartition("/")[2] for name, _ in tf.train.list_variables(self._checkpoint)}
        unknown = tf.constant_initializer(np.nan)
        for slot_name in sorted(filter(SLOT_NAME.fullmatch, endings)):
            if "Async" in slot_name:
                raise ObstacleError("its checkpoint holds the state of an asynchronous Adam")
            for variable in variables:
                slot_creator.create_slot_with_initializer(
                    variable, unknown, variable.shape, tf.float32, slot_name
                )
        for name in ["beta1_power", "beta2_power"] * blocks:
            tf.Variable(np.nan, trainable=False, name=name)


class MetricCalls:
    """Stands in for the metric functions, and notes their arguments. It builds no metric."""

    def __init__(self) -> None:
        self.by_tensor: Dict[str, Tuple[Any, Json]] = {}
        places = [
            (tf.metrics, TENSORFLOW_METRICS),
            (metrics_tf, TENSORFLOW_METRICS),
            (easy_rec_metrics, EASY_REC_METRICS),
        ]
        self._originals = [
            (module, name, getattr(module, name)) for module, names in places for name in names
        ]

    def __enter__(self) -> "MetricCalls":
        for module, name, function in self._originals:
            setattr(module, name, functools.partial(self._note, function))
        return self

    def __exit__(self, *_: Any) -> None:
        for module, name, function in self._originals:
            setattr(module, name, function)

    def _note(self, function: Any, *args: Any, **kwargs: Any) -> Tuple[Tensor, Operation]:
        value = tf.constant(0.0)
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
        self.by_tensor[value.name] = (function, dict(arguments))
        return value, tf.no_op()


class BatchWriter:
    """Writes batches in chunks. For each input, a chunk holds all shapes and all values."""

    def __init__(self, folder: Path, phase: str, expected_batches: int) -> None:
        self._folder, self._phase = folder, phase
        self._expected_batches = expected_batches
        self._room = DISK_SHARE * shutil.disk_usage(str(folder)).free
        self._chunk: List[List[Any]] = []
        self._bytes = 0
        self.batches = 0
        self.chunks = 0

    def add(self, batch: List[Any]) -> None:
        self._chunk.append(batch)
        self.batches += 1
        self._bytes += sum(value.nbytes for value in batch)
        expected_bytes = self._bytes * max(self._expected_batches / self.batches, 1)
        if expected_bytes > self._room:
            raise ObstacleError(
                f"its batches would take {expected_bytes / 1e9:.1f} GB, "
                "over a third of the free disk"
            )
        if self._bytes >= CHUNK_BYTES * (self.chunks + 1):
            self.flush()

    def flush(self) -> None:
        if not self._chunk:
            return
        arrays: Json = {}
        for index, values in enumerate(zip(*self._chunk)):
            arrays[f"shapes-{index}"] = np.array([value.shape for value in values], "int64")
            arrays[f"values-{index}"] = np.concatenate([np.ravel(value) for value in values])
        np.savez(str(self._folder / f"{self._phase}-{self.chunks}.npz"), **arrays)
        self._chunk = []
        self.chunks += 1
        print(f"Captured {self.batches} {self._phase} batches", flush=True)


def results(session: Any, fetches: Any, most: Optional[int]) -> Iterator[Any]:
    """The values of the fetches for each further batch, until the data or the count ends."""
    run = session.make_callable(fetches)
    for _ in itertools.islice(itertools.count(), most):
        try:
            yield run()
        except tf.errors.OutOfRangeError:
            return


class Capture:
    """Stands in for EasyRec's `train_and_evaluate`, and writes the capture."""

    def __init__(self, request: Json) -> None:
        self._request = request
        self._folder = Path(request["folder"])
        self.description: Json = {
            "version": easy_rec.__version__,
            "sources": [easy_rec.__file__, tensorflow.__file__],
            "optimizers": {
                field.name: list(field.message_type.fields_by_name)
                for field in optimizer_pb2.Optimizer.DESCRIPTOR.oneofs[0].fields
            },
        }
        self.has_begun = False

    def __call__(self, estimator: Any, train_spec: Any, eval_spec: Any) -> None:
        self.has_begun = True
        self._objective = Objective(estimator.train_config.fine_tune_checkpoint)
        optimizers.optimize_loss = self._objective
        with MetricCalls() as metric_calls:
            training = Phase(estimator, train_spec.input_fn, tf.estimator.ModeKeys.TRAIN)
            metric_calls.by_tensor.clear()
            evaluation = Phase(estimator, eval_spec.input_fn, tf.estimator.ModeKeys.EVAL)
        function, arguments = self._chosen_metric(evaluation, metric_calls)
        if self._request["obstacle"]:
            raise ObstacleError(self._request["obstacle"])

        gc.enable()
        with training.graph.as_default():
            manifest = self._capture_training(training, self._limited(train_spec.max_steps))
        with evaluation.graph.as_default():
            steps = self._limited(eval_spec.steps)
            manifest.update(self._capture_evaluation(evaluation, steps, function, arguments))
        (self._folder / "manifest.json").write_text(json.dumps(manifest))
        # EasyRec may have started readers, which would never end.
        self.finish()

    def finish(self) -> None:
        (self._folder / "description.json").write_text(json.dumps(self.description))
        sys.stdout.flush()
        os._exit(0)

    def _limited(self, steps: Optional[int]) -> Optional[int]:
        limits = [limit for limit in (steps, self._request["most_batches"]) if limit]
        return min(limits, default=None)

    def _chosen_metric(self, evaluation: Phase, calls: MetricCalls) -> Tuple[Any, Json]:
        """The function and the arguments of the first metric that the request names."""
        known = {"loss": (tf.metrics.mean, {"values": evaluation.spec.loss})}
        for name, (value, _) in evaluation.spec.eval_metric_ops.items():
            known[name] = calls.by_tensor.get(value.name, (None, {}))
        self.description["metrics"] = list(known)
        wanted = self._request["metric"]
        names = [wanted] if wanted in known else []
        if self._request["metric_is_a_guess"]:
            # Towers add their names to a metric's, and models that match rename `recall_at_topk`.
            own = [name for name in known if not name.startswith("loss")]
            names += [name for name in own if name.startswith(wanted.partition("_")[0])]
            names += [*own, "loss"]
        if not names:
            raise ObstacleError(f"it has no metric called {wanted}")
        self.description["metric"] = names[0]
        function, arguments = known[names[0]]
        if function is None:
            raise ObstacleError(f"the engine does not know how {names[0]} is computed")
        return function, arguments

    def _capture_training(self, phase: Phase, steps: Optional[int]) -> Json:
        objective = self._objective
        cut = objective.cut
        inputs = cut.describe()
        hooks = [hook for hook in phase.spec.training_hooks if "Restore" in type(hook).__name__]
        for hook in hooks:
            hook.begin()
        variables = tf.global_variables()
        session = phase.session(variables + tf.get_collection("T_E_M_P_RESTROE"))
        drawn_values = session.run(variables) if hooks else None
        for hook in hooks:
            hook.after_create_session(session, None)
        values = session.run(variables)
        self._first_values = {each.op.name: value for each, value in zip(variables, values)}

        described = []
        initial_values = []
        for index, (variable, value) in enumerate(zip(variables, values)):
            is_restored = drawn_values and not np.array_equal(drawn_values[index], value)
            is_drawn = not is_restored and is_random(variable)
            if is_drawn:
                initial_values.append(variable.initial_value)
            described.append(self._describe(variable, value, is_drawn))
            if value.dtype != object:
                np.save(str(self._folder / f"variable-{index}.npy"), value)
        self._save_graph("train", cut.graph_def)
        self._save_graph("initial", Cut(initial_values, []).graph_def)

        writer = BatchWriter(self._folder, "train", self._request["expected_steps"])
        writer.add(self._first_step(session))
        for batch in results(session, cut.inputs, steps and steps - 1):
            writer.add(batch)
        writer.flush()
        return {
            "variables": described,
            "global_step": phase.global_step.op.name,
            "loss": objective.loss.name,
            "assignments": sorted(op.name for op in objective.assignments),
            "train": {"inputs": inputs, "batches": writer.batches, "chunks": writer.chunks},
        }

    def _describe(self, variable: Any, value: Any, is_drawn: bool) -> Json:
        name = variable.op.name
        if variable.constraint is not None:
            raise ObstacleError(f"its variable {name} has a constraint")
        gradient = self._objective.gradients.get(name)
        return {
            "name": name,
            "shape": list(np.shape(value)),
            "dtype": variable.dtype.base_dtype.name,
            "block": None if gradient is None else self._objective.blocks[name],
            "has_sparse_gradient": isinstance(gradient, tf.IndexedSlices),
            "initial_value": variable.initial_value.name if is_drawn else None,
        }

    def _first_step(self, session: Any) -> List[Any]:
        """The first batch. What EasyRec computes from it is saved, to check the replay by."""
        objective = self._objective
        fetches = {"loss": objective.loss}
        for op in objective.cut.ops:
            if op.type in RANDOM_OPS or op.type in ("RandomUniformInt", "RandomShuffle"):
                fetches["noise " + op.name] = op.outputs[0]
        for name, gradient in objective.gradients.items():
            if isinstance(gradient, tf.IndexedSlices):
                fetches["ids " + name] = gradient.indices
                gradient = gradient.values
            fetches["gradient " + name] = gradient
        try:
            batch, figures, _ = session.run([objective.cut.inputs, fetches, objective.assignments])
        except tf.errors.OutOfRangeError:
            raise ObstacleError("its training data has no rows") from None
        assigned = {op.inputs[0].op.name for op in objective.assignments}
        changed = {"state " + v.op.name: v for v in tf.global_variables() if v.op.name in assigned}
        figures.update(session.run(changed))
        np.savez(str(self._folder / "first-step.npz"), **figures)
        return list(batch)

    def _capture_evaluation(
        self, phase: Phase, steps: Optional[int], function: Any, arguments: Json
    ) -> Json:
        value, update = function(**arguments)
        keys = [arguments.pop(name) for name in KEY_ARGUMENTS if name in arguments]
        tensors = {name: each for name, each in arguments.items() if isinstance(each, tf.Tensor)}
        options = {name: each for name, each in arguments.items() if name not in tensors}
        cut = Cut(list(tensors.values()), [])
        inputs = cut.describe()
        self._save_graph("eval", cut.graph_def)

        for variable in tf.global_variables():
            if variable.op.name not in self._first_values:
                raise ObstacleError(f"only its evaluation has the variable {variable.op.name}")
        session = phase.session(tf.global_variables(), self._first_values)
        writer = BatchWriter(self._folder, "eval", 0)
        key_numbers: Dict[Any, int] = {}
        row_keys: List[int] = []

        def add(batch: List[Any], batch_keys: List[Any]) -> None:
            writer.add(batch)
            for key in np.ravel(batch_keys).tolist():
                row_keys.append(key_numbers.setdefault(key, len(key_numbers)))

        most_checked = min(CHECKED_EVALUATION_BATCHES, steps or CHECKED_EVALUATION_BATCHES)
        checked_fetches = [cut.inputs, keys, tensors, update]
        for batch, batch_keys, figures, _ in results(session, checked_fetches, most_checked):
            if not writer.batches:
                np.savez(str(self._folder / "first-evaluation.npz"), **figures)
            add(batch, batch_keys)
        checked_batches = writer.batches
        if not checked_batches:
            raise ObstacleError("its evaluation data has no rows")
        steps_left = steps and steps - checked_batches
        for batch, batch_keys in results(session, [cut.inputs, keys], steps_left):
            add(batch, batch_keys)
        writer.flush()
        np.save(str(self._folder / "keys.npy"), np.array(row_keys, "int64"))
        return {
            "eval": {"inputs": inputs, "batches": writer.batches, "chunks": writer.chunks},
            "metric": {
                "function": function.__name__,
                "tensors": {name: tensor.name for name, tensor in tensors.items()},
                "options": options,
                "checked_batches": checked_batches,
                "checked_value": float(session.run(value)),
            },
        }

    def _save_graph(self, name: str, graph_def: Any) -> None:
        (self._folder / f"{name}.pb").write_bytes(graph_def.SerializeToString())


def is_random(variable: Any) -> bool:
    """Whether a variable starts from random numbers alone, and not from a file or a constant."""
    ops = ancestors([variable.initializer], input_and_control_ops) - {variable.initializer}
    ops.discard(variable.op)
    if any(reads_outside(op) or op.type in VARIABLE_OPS for op in ops):
        return False
    return any("Random" in op.type or "TruncatedNormal" in op.type for op in ops)


def main() -> None:
    request = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    capture = estimator_train.train_and_evaluate = Capture(request)
    # Conditionals are then single operations on TensorFlow 1.15 too.
    if hasattr(tf, "enable_control_flow_v2"):
        tf.enable_control_flow_v2()
    model_dir = Path(request["config"]).with_name("captured-model")
    sys.argv[1:] = ["--pipeline_config_path", request["config"], "--model_dir", str(model_dir)]
    try:
        runpy.run_module("easy_rec.python.train_eval", run_name="__main__")
    except ObstacleError as obstacle:
        capture.description["obstacle"] = str(obstacle)
    except Exception as error:
        if not capture.has_begun:
            # EasyRec itself refuses the pipeline, and would refuse to train it too.
            raise
        traceback.print_exc()
        cause = traceback.format_exception_only(type(error), error)[0].splitlines()[0]
        capture.description["error"] = cause
    capture.finish()


if __name__ == "__main__":
    main()
