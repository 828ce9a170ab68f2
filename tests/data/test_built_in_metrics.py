"""The metrics of the built-in models, against their definitions."""

import numpy as np
import pytest

from hpo import metrics

RNG = np.random.default_rng(0)


def share_of_pairs_in_order(is_positive, scores):
    differences = scores[is_positive, None] - scores[~is_positive]
    return np.mean((np.sign(differences) + 1) / 2)


def test_auc_counts_a_tie_as_half():
    labels = RNG.integers(0, 2, (80, 1)).astype("float32")
    logits = np.round(labels + RNG.normal(size=(80, 1)))
    wanted = share_of_pairs_in_order(labels[:, 0] == 1, logits[:, 0])
    assert metrics.auc(labels, logits) == pytest.approx(wanted)


def test_auc_of_several_classes_ranks_by_probability():
    labels = RNG.integers(0, 3, 80)
    logits = np.eye(3)[labels] + RNG.normal(size=(80, 3)) + 10 * RNG.normal(size=(80, 1))
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    areas = [share_of_pairs_in_order(labels == each, shares[:, each]) for each in range(3)]
    assert metrics.auc(labels, logits) == pytest.approx(np.mean(areas))


def test_auc_of_one_class_is_chance():
    assert metrics.auc(np.ones((3, 1)), np.arange(3.0)[:, None]) == 0.5


def test_accuracy_reads_logits():
    labels = np.array([1, 1, 0, 0])
    assert metrics.accuracy(labels[:, None], np.array([[0.1], [3], [-0.1], [2]])) == 0.75
    assert metrics.accuracy(labels, np.array([[0, 1], [1, 0], [0, 1], [1, 0]])) == 0.5


def test_a_regressions_errors_are_in_the_labels_units():
    by_name = metrics.of_task("regression", scale=10)
    labels = np.zeros((2, 1))
    predictions = np.array([[1.0], [-7.0]])
    assert by_name["rmse"](labels, predictions) == pytest.approx(50)
    assert by_name["loss"](labels, predictions) == pytest.approx(2500)


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("val_loss", 1),
        ("Eval/RMSE", 1),
        ("top_5_accuracy", -1),
        ("gauc", -1),
        ("neg_log_loss", None),
        ("auc_loss", None),
        ("glossy", None),
    ],
)
def test_a_metrics_name_gives_its_direction(name, sign):
    assert metrics.known_sign(name) == sign
