"""A whole study tunes the value that the user means. `tests/readings` has many more logs."""

import pytest
from support import cli

TRAINERS = {
    "two losses": ("loss", 'print(f"9/9 - loss: {1 - rate:.4f} - val_loss: {0.4 + miss:.4f}")'),
    "best so far": ("auc", 'print(f"auc: {0.9 - miss:.4f} | best auc: {0.9 + rate:.4f}")'),
    "decimal comma": ("auc", 'print(f"auc: {0.9 - miss:.4f}".replace(".", ","))'),
    "thousands": ("loss", 'print(f"loss: {900 + 9000 * miss:,.1f}")'),
    "quoted": ("eval_loss", 'print({"eval_loss": f"{0.4 + miss:.4f}"})'),
}


@pytest.mark.parametrize(("metric", "script"), TRAINERS.values(), ids=TRAINERS)
def test_the_rate_that_is_best_for_the_metric_wins(study, metric, script):
    found = study(script, metric=metric)
    assert found.verdict == "improved"
    assert found.rate == pytest.approx(0.003, rel=0.5)
    baseline_line = (found.folder / "trials/0/log.txt").read_text()
    assert f"{metric} is read from: {baseline_line}" in found.said


def test_steps_that_start_again_in_each_epoch_stop_no_good_trial(study):
    script = """
    for done in range(50, 601, 50):
        epoch, step = divmod(done - 50, 200)
        print(f"epoch {epoch} step {step + 50} auc = {0.9 - miss - 0.2 * (1 - done / 600):.4f}")
        time.sleep(0.01)
    """
    found = study(script, trials=16, confirm=False)
    assert found.rate == pytest.approx(0.003, rel=0.3)
    assert found.summary["steps"] == 600


def test_lines_that_clash_stop_the_study_at_the_baseline(study):
    script = 'attempt()\nprint(f"ctr auc: {0.9 - miss:.4f}\\ncvr auc: 0.6")'
    found = study(script, "--workers", 2, status=2)
    assert "  ctr auc: 0.8564\n  cvr auc: 0.6\n" in found.said
    assert (found.folder.parent.parent / "attempts").read_text() == "0\n"
    assert study(script, metric="ctr auc").verdict == "improved"


def test_of_the_values_that_a_function_returns_the_validation_loss_is_tuned(project):
    objective = "def objective(trial):\n    return {'loss': 0.1, 'val_loss': 0.4}"
    assert "the baseline had loss 0.4." in cli("run", project("trials: 1", objective)).stdout
