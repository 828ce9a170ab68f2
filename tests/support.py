"""Helpers that many tests share."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hpo.config.schema import named, new

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
VECTORS = json.loads((ROOT / "tests/fixtures/easyrec_vectors.json").read_text())
KERAS_V2 = json.loads((ROOT / "tests/fixtures/keras_v2_vectors.json").read_text())
EASYREC_PYTHON = os.environ.get("EASYREC_PYTHON", str(ROOT / ".venv-easyrec/bin/python"))
needs_easyrec = pytest.mark.skipif(
    not Path(EASYREC_PYTHON).exists(),
    reason="there is no EasyRec: run make easyrec, or name its Python in EASYREC_PYTHON",
)
CLI = [sys.executable, "-m", "hpo"]

PIPELINE = """\
model_dir: "experiments/mine"  # not to be touched
train_config {
  optimizer_config: {
    adam_optimizer: {
      learning_rate: {
        constant_learning_rate { learning_rate: 0.0001 }
      }
    }
    use_moving_average: false
  }
  num_steps: 100
}
data_config { batch_size: 64 }
feature_config {
  features { input_names: "user" embedding_dim: 8 }
  features { input_names: "item" embedding_dim: 8 combiner: 'sum' }
  features { input_names: ["price", "tax"] embedding_dim: 4 feature_type: RawFeature }
}
"""

# An instant objective, lowest at a peak rate of 0.01. Each seed shifts it a little.
OBJECTIVE = """\
import math, random
import hpo

def objective(trial):
    peak = hpo.learning_rates(trial.config, trial.steps).max()
    return 1 + (math.log10(peak) + 2) ** 2 + random.Random(f"{trial.seed} {peak}").gauss(0, 0.01)
"""


def message(name, schema="easyrec"):
    """An empty message of a bundled schema."""
    return new(named(schema).type(name))


def cases(name):
    """Runs a test on each of the EasyRec vectors of this name."""
    return pytest.mark.parametrize("case", VECTORS[name], ids=lambda case: case["name"])


def corpus(pattern):
    """Runs a test on each matching file of the corpus, or skips it where that is absent."""
    files = sorted((SHARED / "corpus").glob(pattern))
    absent = pytest.param(None, marks=pytest.mark.skip(reason="../shared/corpus is absent"))
    return pytest.mark.parametrize("path", files or [absent], ids=lambda path: path and path.name)


def block(optimizer="adam", rate=0.01, numbers=""):
    """An EasyRec optimizer with a constant rate, as a text-proto."""
    schedule = f"constant_learning_rate {{ learning_rate: {rate} }}"
    return f"{optimizer}_optimizer {{ learning_rate {{ {schedule} }} {numbers} }}"


def keras_block(class_name, kwargs):
    """A case of the Keras vectors, an optimizer or a schedule, as a text-proto."""

    def fields(keys):
        return " ".join(f"{key}: {json.dumps(value)}" for key, value in keys.items())

    if class_name.lower().endswith(("decay", "restarts")):
        return keras_block("SGD", {"learning_rate": {"class_name": class_name, "kwargs": kwargs}})
    own = dict(kwargs)
    rate = own.pop("learning_rate", 0.01 if class_name == "SGD" else 0.001)
    if not isinstance(rate, dict):
        rate = {"class_name": "Constant", "kwargs": {"learning_rate": rate}}
    outer = {
        key: own.pop(key)
        for key in ("decay", "clipvalue", "clipnorm", "global_clipnorm")
        if key in own
    }
    schedule = re.sub("(?<=.)([A-Z])", r"_\1", rate["class_name"]).lower()
    inside = f"learning_rate {{ {schedule} {{ {fields(rate['kwargs'])} }} }} {fields(own)}"
    return f"{class_name.lower()} {{ {inside} }} {fields(outer)}"


def cli(*arguments, status=0, **options):
    """Runs the command line in a process of its own, and checks its exit status."""
    done = subprocess.run([*CLI, *map(str, arguments)], capture_output=True, timeout=300, **options)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert status != 2 or "Traceback" not in done.stderr
    return done


def until(condition, seconds=30):
    """Waits for a condition to hold."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
