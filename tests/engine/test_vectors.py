"""The engine and `hpo.keras_optimizer`, against the weights that EasyRec and OptimizerV2 give."""

import functools

import keras
import numpy as np
import pytest
from keras import ops
from support import KERAS_V2, VECTORS, keras_block

import hpo
from hpo.engine.backend import backend
from hpo.engine.feed import feed_of
from hpo.engine.loop import Loop
from hpo.engine.mode import Mode
from hpo.engine.network import Network
from hpo.engine.tensors import Weights
from hpo.optim.lowering import plan_of, schedule_of

CASES = VECTORS["optimizer_cases"] + VECTORS["train_cases"] + KERAS_V2["optimizer_cases"]
IDS = max(len(step["ids"]) for case in CASES for step in case["steps"])
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


class Linear(keras.Model):
    """Its output's gradient is its input."""

    def __init__(self, width, wide):
        super().__init__()
        self.dense = self.add_weight((4,), name="dense")
        self.tables = [
            keras.layers.Embedding(5, width, name=name)
            for name in ["embedding", "wide"][: 1 + wide]
        ]

    def call(self, x):
        looked_up = sum(ops.sum(table(x["ids"]) * x["values"]) for table in self.tables)
        return ops.reshape(ops.sum(self.dense * x["dense_grad"]) + looked_up, (1,))


def output_itself(_, output):
    return output


def rows_of(case):
    """A step a row. Repeating an id with zeros pads a step without changing it."""
    steps = case["steps"]
    x = {
        "dense_grad": np.array([step["dense_grad"] for step in steps], "float32"),
        "ids": np.array(
            [np.pad(step["ids"], (0, IDS - len(step["ids"])), "edge") for step in steps], "int32"
        ),
        "values": np.array(
            [np.pad(s["values"], ((0, IDS - len(s["ids"])), (0, 0))) for s in steps], "float32"
        ),
    }
    return x, np.zeros(len(steps), "float32")


def config_of(case):
    if "class_name" in case:
        return hpo.Config(keras_block(case["class_name"], case["kwargs"]), "keras_v2")
    if "model" not in case:
        return hpo.Config(case["config"])
    model = "WideAndDeep" if case["model"] == "wide_and_deep" else "DeepFM"
    return hpo.Config(
        f"train_config {{ {case['config']} }} model_config {{ model_class: '{model}' }}"
    )


def form_of(case):
    return len(case["initial"]["embedding"][0]), "wide" in case["initial"]


def listed(weights):
    return [
        np.array(weights[name], "float32")
        for name in ("dense", "embedding", "wide")
        if name in weights
    ]


def assert_weights(got, step):
    for value, wanted in zip(got, listed(step["after"]), strict=True):
        np.testing.assert_allclose(value, wanted, rtol=1e-5, atol=5e-6)


def workload_of(case):
    model = functools.partial(Linear, *form_of(case))
    return hpo.Workload(
        model, rows_of(case), rows_of(case), output_itself, batch_size=1, shuffle=False
    )


# Cases share whatever is slow to trace and compile.
NETWORKS = {}
LOOPS = {}


@every_case
def test_the_engine_matches(case):
    plan, feed = plan_of(config_of(case)), feed_of(workload_of(case))
    form = form_of(case)
    if form not in NETWORKS:
        NETWORKS[form] = Network(workload_of(case), feed, 0)
    key = (form, plan.structure)
    if key not in LOOPS:
        LOOPS[key] = Loop(NETWORKS[form], plan, Mode.LOOP, stacked=False, any_shape=False)
    loop = LOOPS[key]
    state, hyperparameters = loop.start(Weights(listed(case["initial"]), []), [plan])
    for done, segment in zip(range(0, 8, 2), feed.segments(0, (2, 4, 6, 8)), strict=True):
        state, _ = loop.advance(state, hyperparameters, [plan], segment, done)
        assert_weights(loop.weights(state, 0)[0], case["steps"][done + 1])


@pytest.mark.skipif(
    not backend.HAS_PLAIN_GRAPHS, reason="fit gives sparse gradients on TensorFlow only"
)
@every_case
def test_keras_optimizer_matches(case):
    (x, y), model = rows_of(case), Linear(*form_of(case))
    model({name: value[:1] for name, value in x.items()})
    model.set_weights(listed(case["initial"]))
    jit = case["name"].endswith(("_scheduled", "three"))
    model.compile(hpo.keras_optimizer(config_of(case)), output_itself, jit_compile=jit)
    for i, step in enumerate(case["steps"]):
        model.train_on_batch({name: value[i : i + 1] for name, value in x.items()}, y[i : i + 1])
        assert_weights(model.get_weights(), step)


@pytest.mark.parametrize(
    "case", VECTORS["schedule_cases"] + KERAS_V2["schedule_cases"], ids=lambda case: case["name"]
)
def test_schedules_match_inside_a_graph(case):
    text = f"adam_optimizer {{ learning_rate {{ {case.get('config')} }} }}"
    schedule = schedule_of(config_of(case).message if "class_name" in case else hpo.parse(text))
    rates = backend.compiled(lambda steps: schedule(ops, steps), False)(
        ops.convert_to_tensor(case["steps"], "float32")
    )
    np.testing.assert_allclose(rates, case["lr"], rtol=1e-5, atol=1e-6 * max(case["lr"]))
