"""Whole logs in the forms that frameworks print, and the values and steps that are read from them.

The Keras lines follow a run of Keras 3.16, and the EasyRec lines a run of EasyRec. The others were
written for these tests, after each framework's format.
"""

import pytest
from printing import read

from hpo.errors import InputError

VALUES = [0.6, 0.4, 0.5]
"""The held-out value at each of three evaluations. The last is not the best."""


def log(each, start="", end=""):
    """Three rounds of `each`, in which <n> counts from 1 and <value> is the held-out value."""
    rounds = []
    for index, value in enumerate(VALUES):
        text = each.replace("<value>", str(value)).replace("<n>", str(index + 1))
        rounds.append(text.replace("<n-1>", str(index)))
    return start + "".join(rounds) + end


KERAS_BAR = "\b\b\r\x1b[1m 1/15\x1b[0m \x1b[32m━\x1b[0m 0s 34ms/step - AUC: 0.8 - loss: 0.1"
KERAS_CALLBACKS = """
Epoch <n>: val_loss improved from 0.9 to 0.8, saving model to /out/e<n>-val_loss=0.80.keras

Epoch <n>: ReduceLROnPlateau reducing learning rate to 1.0000000474974514e-05.
"""
KERAS_EPOCH = "15/15 - 0s - 8ms/step - loss: 0.1 - val_loss: <value> - learning_rate: 1.0000e-04\n"
KERAS_END = "Epoch 3: early stopping\nRestoring model weights from the end of the best epoch: 2.\n"
ABSL = "I0105 10:00:01.100000 1403 model_lib_v2.py:705]"
NO_STEPS = [-1, -2, -3]
HUNDREDS = [100, 200, 300]

# Each has its log, the metric's name, the step of each value, and the run's steps and epochs.
LOGS = {
    "keras with a bar": (
        log(f"Epoch <n>/9\n{KERAS_BAR}{KERAS_CALLBACKS}\b\r{KERAS_EPOCH}", end=KERAS_END),
        "loss", NO_STEPS, (0, 3),
    ),
    "keras, and then the bar of evaluate": (
        log(f"Epoch <n>/3\n{KERAS_CALLBACKS}{KERAS_EPOCH}", end=KERAS_BAR * 40),
        "loss", NO_STEPS, (0, 3),
    ),
    "keras with mean_absolute_error": (
        log("Epoch <n>/3\n9/9 - mean_absolute_error: 0.1 - val_mean_absolute_error: <value>\n"),
        "mean_absolute_error", NO_STEPS, (0, 3),
    ),
    "lightning": (
        log(
            "\rEpoch <n-1>:  50%|█ | 9/19 [00:01<00:01, 9.1it/s, v_num=0, train_loss=0.2]"
            "\rValidation DataLoader 0: 100%|██| 5/5 [00:00<00:00, 90it/s]\x1b[A\n"
            "\rEpoch <n-1>: 100%|██| 19/19 [00:02, 9it/s, train_loss=0.1, val_loss=<value>]"
            "\n",
            start="Sanity Checking: |   | 0/? [00:00<?, ?it/s]\n"
            "Restoring states from the checkpoint path at epoch=0-step=19.ckpt\n",
            end="`Trainer.fit` stopped: `max_epochs=3` reached.\n",
        ),
        "loss", NO_STEPS, (0, 2),
    ),
    "transformers": (
        log(
            "\r 33%|█  | 1/3 [00:01<00:02]{'loss': 0.1, 'grad_norm': 1.2, 'epoch': <n-1>.5}\n"
            "***** Running Evaluation *****\n  Num examples = 1,000\n"
            "{'eval_loss': <value>, 'eval_steps_per_second': 12.5, 'epoch': <n>.0}\n"
            "Saving model checkpoint to out/checkpoint-<n>00\n",
            start="***** Running training *****\n  Total optimization steps = 1,500\n",
            end="Loading best model from out/checkpoint-200 (score: 0.4).\n"
            "{'train_runtime': 3.1, 'train_loss': 0.2, 'epoch': 3.0}\n",
        ),
        "loss", NO_STEPS, (0, 3),
    ),
    "caffe, which echoes a net with a step in it": (
        log(
            "I0105 1 solver.cpp:218] Iteration <n-1>50 (9 iter/s, 1s/50 iters), loss = 0.1\n"
            "I0105 1 sgd_solver.cpp:105] Iteration <n-1>50, lr = 0.01\n"
            "I0105 1 solver.cpp:330] Iteration <n>00, Testing net (#0)\n"
            "I0105 1 solver.cpp:397]     Test net output #0: loss = <value> (* 1 = 9 loss)\n",
            start="prior_box_param {\n  step: 60\n  offset: 0.5\n}\n"
            "prior_box_param {\n  step: 900\n  offset: 0.5\n}\nloss_weight: 1\nmax_iter: 300\n",
        ),
        "loss", HUNDREDS, (300, 0),
    ),
    "easyrec": (
        log(
            "[2027-01-05 20:22:01,154][INFO] global step <n-1>50: lr = 0.001, total_loss = 0.1\n"
            "[2027-01-05 20:22:14,674][INFO] Starting evaluation at 2027-01-05T20:22:14\n"
            "[2027-01-05 20:22:25,022][INFO] Saving dict for global step <n>00: auc = 0.7, "
            "global_step = <n>00, loss = 0.3, loss/loss/total_loss = <value>, max_f1 = 0.8\n",
            start="manual_step_learning_rate {\n  schedule { step: 900 learning_rate: 0.001 }\n}\n",
            end="[2027-01-05 20:22:27,547][INFO] Loss for final step: 0.43890306.\n",
        ),
        "total_loss", HUNDREDS, (300, 0),
    ),
    "object detection": (
        log(
            f"{ABSL} Step <n>00 per-step time 0.512s\n"
            f"{ABSL} {{'Loss/localization_loss': 0.05,\n 'Loss/total_loss': 0.1,\n 'lr': 0.01}}\n"
            f"{ABSL} Finished eval step 0\n{ABSL} Finished eval step 500\n"
            f"{ABSL} Step <n>00 per-step time 0.512s\n"
            f"{ABSL} Eval metrics at step <n>00\n"
            f"{ABSL} \t+ DetectionBoxes_Precision/mAP: <value>\n"
            f"{ABSL} \t+ DetectionBoxes_Precision/mAP@.50IOU: 0.9\n"
            f"{ABSL} \t+ DetectionBoxes_Precision/mAP (small): 0.01\n"
        ),
        "DetectionBoxes_Precision/mAP", HUNDREDS, (300, 0),
    ),
    "torcheasyrec": (
        log(
            "[2027-01-05 10:00:01,100][INFO] Training Epoch <n-1>: 100it [00:05, 19.2it/s] "
            "lr_g0:0.00100 binary_cross_entropy:0.1\n"
            "[2027-01-05 10:00:02,100][INFO] Eval Result Epoch-<n-1> model-<n>00: auc:0.71 "
            "binary_cross_entropy:<value>\n"
        ),
        "binary_cross_entropy", NO_STEPS, (0, 2),
    ),
    "mmengine by epochs": (
        log(
            "10:00:01 - mmengine - INFO - Epoch(train) [<n>][ 50/100]  eta: 0:10:00  loss: 2\n"
            "10:00:02 - mmengine - INFO - Epoch(val) [<n>][15/15]    accuracy/top1: <value>\n",
            start="lr_config = dict(policy='step', step=[8, 11], gamma=0.1)\n",
        ),
        "accuracy/top1", NO_STEPS, (0, 3),
    ),
    "mmengine by iterations": (
        log(
            "01/05 10:00:01 - mmengine - INFO - Iter(train) [ <n>00/4000]  lr: 1e-02  loss: 2.1\n"
            "01/05 10:00:02 - mmengine - INFO - Iter(val) [500/500]    aAcc: 90.1  mIoU: <value>\n"
        ),
        "mIoU", HUNDREDS, (300, 0),
    ),
    "xgboost": (log("[<n-1>]\ttrain-auc:0.9\teval-auc:<value>\n"), "auc", NO_STEPS, (0, 0)),
    "xgboost's scikit-learn interface": (
        log("[<n-1>]\tvalidation_0-auc:<value>\n"), "auc", NO_STEPS, (0, 0),
    ),
    "xgboost with two sets": (
        log("[<n-1>]\tvalidation_0-auc:0.9\tvalidation_1-auc:<value>\n"),
        "validation_1-auc", NO_STEPS, (0, 0),
    ),
    "lightgbm": (
        log("[<n>]\ttraining's auc: 0.9\tvalid_1's auc: <value>\n"), "auc", NO_STEPS, (0, 0),
    ),
    "lightgbm with two sets": (
        log("[<n>]\tvalid_0's auc: 0.9\tvalid_1's auc: <value>\n"),
        "valid_1's auc", NO_STEPS, (0, 0),
    ),
    "catboost": (
        log("<n>:\tlearn: 0.1\ttest: <value>\tbest: 0.3 (1)\ttotal: 5ms\n"),
        "test", NO_STEPS, (0, 0),
    ),
    "timm, whose mean follows the last batch's value": (
        log("Test: [  78/78]  Time: 0.1 (0.2)  Loss:  0.7 ( 0.9)  Acc@1: 0.99 ( <value>)\n"),
        "Acc@1", NO_STEPS, (0, 0),
    ),
    "a standard error after the value": (
        log("val auc: <value> (0.01)\n"), "auc", NO_STEPS, (0, 0),
    ),
    "the step of the best so far": (
        log("step <n>00 val_auc: <value>\nbest val_auc: 0.6 at step 100\n"),
        "auc", HUNDREDS, (300, 0),
    ),
    "a step that is named only at an improvement": (
        log("epoch <n> val_auc: <value>\n", start="New best model saved (step 100)\n"),
        "auc", NO_STEPS, (0, 3),
    ),
    "a mark on the best epochs": (
        "Epoch 1 val_loss: 0.6\nEpoch 2 val_loss: 0.4\nEpoch 3 (new best) val_loss: 0.5\n",
        "loss", NO_STEPS, (0, 3),
    ),
    "a time in minutes": (
        "time: 50 sec val_loss: 0.6\ntime: 59 s val_loss: 0.4\ntime: 1.1 min val_loss: 0.5\n",
        "loss", NO_STEPS, (0, 0),
    ),
    "an epoch with no space": (log("Epoch<n>: loss=<value>\n"), "loss", NO_STEPS, (0, 3)),
    "arguments that are echoed": (
        log("epoch <n> loss: <value>\n", start="Namespace(epoch=90, gamma=0.1, step=30)\n"),
        "loss", NO_STEPS, (0, 3),
    ),
    "a remark on the test data": (
        log("loss: <value>\n", start="step 0\nLoading test data\n"), "loss", [0, 0, 0], (0, 0),
    ),
    "a tqdm bar as the heading": (
        log("Evaluating: 100%|██| 5/5 [00:01<00:00]\nloss: <value>\nstep <n>00 loss: 0.1\n",
            start="step 0 loss: 0.9\n"),
        "loss", [0, 100, 200], (300, 0),
    ),
    "pytorch's tutorial": (
        log("Epoch [<n>/3], Step [50/100], Loss: 0.1\nEpoch [<n>/3], Step [100/100], Loss: 0.1\n"
            "Validation Loss: <value>, Accuracy: 85.2%\n"),
        "loss", HUNDREDS, (300, 3),
    ),
}  # fmt: skip


@pytest.mark.parametrize(("output", "metric", "steps", "length"), LOGS.values(), ids=LOGS)
def test_each_held_out_value_is_read_at_its_step(output, metric, steps, length):
    baseline = read(output, metric)
    assert baseline.curve == list(zip(steps, VALUES, strict=True))
    assert (baseline.extent.steps, baseline.extent.epochs) == length

    # A later trial is held to the baseline, and its output arrives a line at a time.
    held = {"selection": baseline.selection, "usual_extent": baseline.extent, "least_share": 1.0}
    trial = read(output.splitlines(keepends=True), metric, pick="best", **held)
    assert (trial.state, trial.value, trial.curve) == ("complete", 0.4, baseline.curve)


@pytest.mark.parametrize("name", ["xgboost with two sets", "lightgbm with two sets"])
def test_of_two_evaluation_sets_the_user_must_name_one(name):
    with pytest.raises(InputError, match="more than one value could be auc"):
        read(LOGS[name][0], "auc")


def test_a_remark_on_the_test_data_does_not_make_a_training_value_held_out():
    output = "step 1 loss: 0.9\nFound 500 test images\nloss: 0.8\nstep 2 loss: 0.7\n"
    assert read(output).curve == [(1, 0.9), (1, 0.8), (2, 0.7)]
