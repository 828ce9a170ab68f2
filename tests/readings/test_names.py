"""What a value's name, its spelling and the words before it say."""

import pytest

from hpo.readings.lines import PairFinder
from hpo.readings.names import Name, Series, Split, parsed, series_of
from hpo.readings.numbers import Number, number

VALIDATION, TEST, _, UNSPECIFIED, TRAINING = Split


def test_the_splits_keep_the_numbers_that_studies_have_stored():
    assert [int(split) for split in (VALIDATION, TEST, _, UNSPECIFIED, TRAINING)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("mAP", Name("map")),
        ("bestValAuc", Name("auc", VALIDATION, True)),
        ("test/top_5_accuracy", Name("top5accuracy", TEST)),
        ("val_loss_epoch", Name("loss", VALIDATION)),
        ("avg_running_loss", Name("loss", variant="avg running")),
        ("eval_train_loss", Name("loss", TRAINING)),
        ("validation_1-auc", Name("auc", VALIDATION, variant="1")),
        ("loss/loss/total_loss", Name("totalloss")),
        ("Loss/valid", Name("loss", VALIDATION)),
        ("best_test", Name("besttest")),
    ],
)
def test_a_name_is_taken_apart(name, parts):
    assert parsed(name) == parts


@pytest.mark.parametrize(
    ("wanted", "found", "context", "series"),
    [
        ("auc", "val_auc", Series(TRAINING, True, "ctr"), Series(VALIDATION, True, "ctr")),
        ("auc", "avg_auc", Series(TEST, False, "ctr"), Series(TEST, False, "avg")),
        ("auc", "gauc", Series(), None),
        ("best_auc", "auc", Series(), None),
        ("best_auc", "Best_AUC", Series(label="ctr"), Series(label="ctr")),
        ("val_auc", "best_val_auc", Series(), Series(VALIDATION, True, "best_val_auc")),
        ("val_auc", "val_avg_auc", Series(label="a"), Series(VALIDATION, False, "val_avg_auc")),
        ("val_auc", "test_auc", Series(), None),
        ("val_auc", "auc", Series(), None),
        ("train_auc", "val_auc", Series(), None),
        ("train_auc", "train_auc", Series(), Series(VALIDATION)),
        ("train_auc", "auc", Series(), Series(UNSPECIFIED, False, "auc")),
        ("batch_loss", "loss", Series(), None),
        ("batch_loss", "loss", Series(label="batch"), Series(label="loss")),
        ("batch_loss", "batch_loss", Series(TRAINING), Series(TRAINING)),
    ],
)
def test_which_values_can_be_the_metric_that_was_asked_for(wanted, found, context, series):
    assert series_of(wanted, found, context) == series


@pytest.mark.parametrize(
    ("line", "contexts"),
    [
        ("val a: 1 b: 2 train c: 3", [Series(VALIDATION), Series(VALIDATION), Series(TRAINING)]),
        ("test: 1 b: 2", [Series(TEST), Series(TEST)]),
        ("Training finished, a: 1", [Series()]),
        ("Training took long. a: 1", [Series()]),
        ("Testing finished, a: 1", [Series(TEST)]),
        ("/data/val/x test.py a: 1", [Series()]),
        ("best-so-far a: 1, b: 2", [Series(is_best=True), Series()]),
        ("Best result: a=1, b=2", [Series(is_best=True), Series(is_best=True)]),
        ("(best) a: 1", [Series(is_best=True)]),
        ("a: 1 *best* b: 3", [Series(), Series()]),
        ("a: 1 (best 2), b: 3", [Series(), Series()]),
        ("'min' 5 a: 1, max - b: 2", [Series(), Series()]),
        ("max of the new 'a': 1", [Series(is_best=True)]),
        ("max is not at the a: 1", [Series()]),
        ("a (best so far): 1, b: 2", [Series(is_best=True), Series()]),
        ("best a (dev): 1, b: 2", [Series(VALIDATION, True), Series()]),
        ("ctr a (Small Set): 1", [Series(label="small")]),
        ("ctr a (test): 1", [Series(TEST, label="ctr")]),
        ("[CTR] a: 1", [Series(label="ctr")]),
        ("INFO: a: 1, ep3 b: 2", [Series(), Series()]),
    ],
)
def test_the_words_before_a_value_describe_it(line, contexts):
    assert [pair.context for pair in PairFinder("a").pairs(line)] == contexts


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (" 12 ", Number(12)),
        ("0.5", Number(0.5, ".")),
        ("0,5", Number(0.5, ",")),
        ("1234,567", Number(1234.567, ",")),
        ("1,234,567", Number(1234567, ".")),
        ("1.234.567", Number(1234567, ",")),
        ("1'234.5", Number(1234.5, ".")),
        ("-1,234", Number(-1234, "", is_ambiguous=True)),
    ],
)
def test_a_spelling_tells_the_decimal_mark(text, read):
    assert number(text) == read
