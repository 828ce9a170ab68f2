"""A graph that is rebuilt, on batches that are packed, computes what the original does."""

import numpy as np
import pytest
import tensorflow as tf

from hpo.easyrec.manifest import Batches, Input, NotReplayableError, Variable
from hpo.replay import noise
from hpo.replay.graph import Graph
from hpo.replay.interpreter import Interpreter
from hpo.replay.layout import INTEGERS, IS_REGULAR
from hpo.replay.packing import Packer, rows_file
from hpo.replay.packs import Pack, PackKey

v1 = tf.compat.v1
X = np.arange(6, dtype="float32").reshape(3, 2)
WEIGHT = np.float32([0.5, -2])


def saved(build, folder, effects=()):
    """The graph that a function builds, without its placeholders, which are its inputs."""
    with tf.Graph().as_default() as graph:
        tf.identity(build(), name="result")
    graph_def = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["result", *effects])
    kept = [node for node in graph_def.node if node.op != "Placeholder"]
    pruned = v1.GraphDef(node=kept, library=graph_def.library)
    (folder / "graph.pb").write_bytes(pruned.SerializeToString())
    return Graph(folder / "graph.pb")


def replayed(model, folder, seed=(0, 0), effects=()):
    """The model's result, its gradient by the weight, and the weight afterwards."""

    def build():
        return model(v1.placeholder("float32", (None, 2), "x"), v1.get_variable("w", (2,)))

    graph = saved(build, folder, effects)

    @tf.function(autograph=False)
    def run(x, weight):
        interpreter = Interpreter(graph, {"w": weight}, tf.constant(seed, "int64"))
        (result,) = interpreter.run(["result:0"], {"x:0": x}, effects)
        (gradient,) = tf.gradients(result, weight, unconnected_gradients="zero")
        return result, gradient, interpreter.assigned.get("w", weight)

    return [each.numpy() for each in run(X, WEIGHT)]


def conditional(x, weight):
    return tf.cond(tf.reduce_sum(x * weight) > 0, lambda: x + weight, lambda: x * weight * weight)


def by_shape(x, weight):
    """Pads or cuts to five rows, as EasyRec does with a sequence."""
    y = x * weight
    missing = 5 - tf.shape(y)[0]
    padded, cut = lambda: tf.pad(y, [[0, missing], [0, 0]]), lambda: tf.slice(y, [0, 0], [5, -1])
    return tf.cond(missing > 0, padded, cut)


def positions(x, weight):
    """Takes a row of a table for each row of a batch whose length is not fixed."""
    y = tf.boolean_mask(x, x[:, 0] > 0) * weight
    return y + tf.slice(tf.tile([weight], [8, 1]), [0, 0], [tf.shape(y)[0], -1])


def loop(x, weight):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * weight), (0, x))[1]


def function(x, weight):
    return tf.function(lambda y: tf.add_n(tf.split(y * weight, 2, axis=1)))(x)


@pytest.mark.parametrize("model", [conditional, by_shape, positions, loop, function])
def test_control_flow_keeps_its_result_and_its_gradient(model, tmp_path):
    weight = tf.Variable(WEIGHT)
    with tf.GradientTape() as tape:
        expected = model(tf.constant(X), weight)
    result, gradient, _ = replayed(model, tmp_path)
    np.testing.assert_allclose(result, expected)
    np.testing.assert_allclose(gradient, tape.gradient(expected, weight))


def test_an_assignment_gives_a_new_value(tmp_path):
    def model(x, weight):
        result = x * weight
        weight.assign_sub(x[1], name="update", read_value=False)
        return result

    result, _, after = replayed(model, tmp_path, effects=["update"])
    np.testing.assert_array_equal(result, X * WEIGHT)
    np.testing.assert_array_equal(after, WEIGHT - X[1])


def test_noise_follows_the_seed_and_differs_between_operations(tmp_path):
    def model(x, weight):
        return tf.stack([tf.random.uniform(tf.shape(x * weight)) for _ in range(2)])

    first, again, next_step = (replayed(model, tmp_path, s)[0] for s in [(1, 0), (1, 0), (1, 1)])
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, next_step])) == 24


def test_noise_is_uniform_and_independent():
    seeds = [[0, 0], [0, 1], [1, 0], [2**40, 0]]
    draws = np.array([noise.uniform([50_000], tf.constant(seed, "int64")) for seed in seeds])
    assert 0 <= draws.min() <= draws.max() < 1
    counts, _ = np.histogram(draws, bins=20, range=(0, 1))
    assert np.abs(counts - 10_000).max() < 400
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[0], 64)])
    assert np.abs(correlations - np.eye(6)).max() < 0.02


def test_an_operation_with_a_state_is_refused(tmp_path):
    with pytest.raises(NotReplayableError, match="uses PyFunc"):
        replayed(lambda x, weight: v1.py_func(abs, [x * weight], "float32"), tmp_path)


def random_batch(rng, rows):
    """The three lists by which EasyRec looks up a varying number of ids for each row."""
    segments = np.repeat(np.arange(rows), rng.integers(1, rng.integers(2, 5), rows))
    ids, positions = np.unique(rng.integers(0, 60, len(segments)), return_inverse=True)
    return [ids, positions.astype("int32"), segments]


@pytest.mark.parametrize("seed", range(6))
def test_packed_lookups_give_the_same_rows_in_either_form(seed, tmp_path):
    rng = np.random.default_rng(seed)
    reduce = [tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n][seed % 3]
    types = {"ids": "int64", "positions": "int32", "segments": "int64"}

    def build():
        ids, *lists = (v1.placeholder(dtype, (None,), name) for name, dtype in types.items())
        return reduce(tf.gather(v1.get_variable("table", (60, 3)), ids), *lists)

    graph = saved(build, tmp_path)
    batches = [random_batch(rng, rows) for rows in (5, 5, 5, 5, 2)]
    for number, chunk in enumerate([batches[:2], batches[2:]]):
        arrays = {}
        for index, values in enumerate(zip(*chunk, strict=True)):
            arrays[f"shapes-{index}"] = np.array([each.shape for each in values])
            arrays[f"values-{index}"] = np.concatenate(values)
        np.savez(tmp_path / f"train-{number}.npz", **arrays)
    table = rng.random((60, 3), "float32")
    variable = Variable.model_construct(name="table", shape=table.shape)
    pack = Pack(PackKey("trained", 0, True, "float32", (3,)), [variable])
    inputs = [Input(name=f"{name}:0", dtype=dtype) for name, dtype in types.items()]
    packer = Packer(tmp_path, "train", Batches(inputs=inputs, batches=5, chunks=2), graph, [pack])
    is_named = np.zeros(60, bool)
    packer.survey({"table": is_named})
    layout = packer.write({"table": np.flatnonzero(is_named)}, outputs=[])
    rows = [{INTEGERS: row} for row in np.load(rows_file(tmp_path, "train", INTEGERS))]
    assert [row[INTEGERS][IS_REGULAR] for row in rows] == [1, 1, 1, 1, 0]

    def result(row, is_regular):
        looked_up = tf.gather(pack.joined({"table": table[is_named]}), layout.ids(0, row))
        given = layout.tensors(row, {0: looked_up}, rows[0] if is_regular else None)
        return Interpreter(graph, {}, None).run(["result:0"], given)[0]

    traced = tf.function(result, autograph=False)
    for row, (ids, *lists) in zip(rows, batches, strict=True):
        for is_regular in {False, bool(row[INTEGERS][IS_REGULAR])}:
            np.testing.assert_allclose(traced(row, is_regular), reduce(table[ids], *lists), 1e-6)
