"""The metrics in NumPy give what TensorFlow and scikit-learn give."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics import f1_score, roc_auc_score

from hpo.easyrec.manifest import MetricCall, NotReplayableError
from hpo.replay.metrics import metric_of

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 2, 500)
SCORES = (0.3 * LABELS + 0.7 * RNG.random(500)).round(2).astype("float32")
CLASSES = RNG.integers(0, 6, 500)
LOGITS = RNG.integers(0, 4, (500, 6)).astype("float32")


def ours(function, tensors, keys=None, **options):
    names = dict.fromkeys(tensors, "")
    call = MetricCall(
        function=function, tensors=names, options=options, checked_batches=1, checked_value=0
    )
    metric = metric_of(call)
    return metric.value({**metric.columns(tensors, options), "keys": keys}, options)


@pytest.mark.parametrize(
    ("function", "labels", "predictions", "options"),
    [
        ("auc", LABELS, SCORES, {}),
        ("auc", LABELS, SCORES, {"num_thresholds": 11}),
        ("auc", 0 * LABELS, SCORES, {}),
        ("accuracy", CLASSES, LOGITS.argmax(axis=1), {}),
        ("precision", LABELS, SCORES > 0.6, {}),
        ("recall", LABELS, SCORES > 0.6, {}),
        ("recall_at_k", CLASSES, LOGITS, {"k": 2}),
        ("recall_at_k", RNG.integers(-1, 7, (500, 3)), LOGITS, {"k": 2}),
        ("mean_absolute_error", SCORES[::-1], SCORES, {}),
        ("mean_squared_error", SCORES[::-1], SCORES, {}),
        ("root_mean_squared_error", SCORES[::-1], SCORES, {}),
    ],
)
@pytest.mark.parametrize("weights", [{}, {"weights": np.float32(CLASSES / 2)}])
def test_a_metric_is_tensorflows(function, labels, predictions, options, weights):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        theirs = getattr(tf.compat.v1.metrics, function)
        _, update = theirs(tf.constant(labels), tf.constant(predictions), **options, **weights)
        session.run(tf.compat.v1.local_variables_initializer())
        expected = session.run(update)
    value = ours(function, {"labels": labels, "predictions": predictions, **weights}, **options)
    assert value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("reduction", "weight"),
    [("mean", lambda _: 1), ("mean_by_sample_num", len), ("mean_by_positive_num", sum)],
)
def test_grouped_auc_is_the_mean_over_users_with_both_classes(reduction, weight):
    keys = np.random.default_rng(1).integers(0, 120, 500)
    users = [keys == key for key in set(keys) if len(set(LABELS[keys == key])) == 2]
    areas = [roc_auc_score(LABELS[rows], SCORES.round(1)[rows]) for rows in users]
    expected = np.average(areas, weights=[weight(LABELS[rows]) for rows in users])
    tensors = {"labels": LABELS, "predictions": SCORES.round(1)}
    assert ours("gauc", tensors, keys, reduction=reduction) == pytest.approx(expected)


def test_max_f1_is_the_best_over_thresholds():
    expected = max(f1_score(LABELS, threshold < SCORES) for threshold in np.arange(0.005, 1, 0.01))
    assert ours("max_f1", {"label": LABELS, "predictions": SCORES}) == pytest.approx(expected)


def test_a_metric_with_an_unknown_argument_is_not_guessed_at():
    with pytest.raises(NotReplayableError, match="computed with curve"):
        ours("auc", {"labels": LABELS, "predictions": SCORES}, curve="PR")
