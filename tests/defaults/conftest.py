"""A user's own trainer, as a few lines of Python, and a study of it through the command line."""

import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import cli

CONFIG = """\
model_dir: "out"
train_config {
  optimizer_config {
    adam_optimizer { learning_rate { constant_learning_rate { learning_rate: 0.0001 } } }
  }
  num_steps: 600
}
"""

# `miss` is 0 at a rate of 0.003, and no other setting matters.
PRELUDE = """\
import math, os, random, re, signal, sys, time
text, name = open(sys.argv[1]).read(), os.path.basename(os.path.dirname(sys.argv[1]))
rate = float(re.search(r"(?:_base|learning_rate|base_lr): ([\\d.e-]+)", text)[1])
miss = 0.02 * math.log10(rate / 0.003) ** 2
is_confirming = "seed" in name
def attempt():
    with open("attempts", "a+") as file:
        print(name, file=file)
        file.seek(0)
        return file.read().split().count(name)
"""


@pytest.fixture
def study(write):
    """Writes a trainer and its space file, runs the study, and gives what it printed and stored."""

    def study(script, *arguments, status=0, config=CONFIG, command=(), train=None, **keys):
        write("base.config", config)
        write("train.py", PRELUDE + textwrap.dedent(script))
        space = {
            "config": "base.config",
            "train": {
                "command": ["{python}", "-S", "train.py", "{config}", *command],
                **(train or {}),
            },
            "metric": "auc",
            "trials": 12,
            "search": {"optimizer": "adam", "schedule": "constant"},
        }
        write("space.yaml", json.dumps(space | keys))
        done = cli("run", "space.yaml", *arguments, status=status)
        found = SimpleNamespace(said=done.stderr, printed=done.stdout, folder=Path("studies/space"))
        if (found.folder / "summary.json").exists():
            found.summary = json.loads((found.folder / "summary.json").read_text())
            found.verdict = found.summary["verdict"]
            found.rate = (found.summary["best"]["settings"] or {}).get("learning_rate")
        return found

    study.config = CONFIG
    return study
