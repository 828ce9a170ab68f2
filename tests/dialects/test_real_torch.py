"""`hpo.torch_optimizer` and the pasted code, held to real PyTorch."""

import importlib.util
import inspect
import io
import json
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from support import ROOT, cli

import hpo
from hpo.dialects.calls import arguments_of

if not importlib.util.find_spec("torch"):
    pytest.skip("PyTorch is not installed; recorded vectors stand in", allow_module_level=True)

import torch

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VECTORS = json.loads((ROOT / "tests/fixtures/torch_vectors.json").read_text())
each_vector = pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["block"][:60])
STEPS = len(VECTORS[0]["rates"])


def new_weights():
    return [torch.tensor([1.0, -2.0], requires_grad=True), torch.tensor([0.5], requires_grad=True)]


def train(weights, optimizer, scheduler, steps=STEPS):
    """Trains on a fixed loss, and gives each group's rate at each step."""
    rates = []
    for _ in range(steps):
        rates.append([group["lr"] for group in optimizer.param_groups])
        optimizer.zero_grad()
        sum((weight**4 - weight).sum() / 10 for weight in weights).backward()
        optimizer.step()
        scheduler.step()
    return rates


def numbers(weights):
    return torch.cat(weights).tolist()


def pasted(config):
    module = {}
    exec(config.dialect.paste(config.message, "python"), module)
    return module["make_optimizer"]


@each_vector
def test_the_objects_and_the_pasted_code_train_alike_at_the_recorded_rates(case):
    config = hpo.Config(case["block"], "torch")
    results = []
    for make in (partial(hpo.torch_optimizer, config), pasted(config)):
        weights = new_weights()
        groups = [{"params": weights[:1]}, {"params": weights[1:], "lr_scale": 0.5}]
        optimizer, scheduler = make(groups)
        assert type(optimizer).__module__.startswith("torch.optim")
        assert type(scheduler).__module__ == "torch.optim.lr_scheduler"
        full, halved = zip(*train(weights, optimizer, scheduler), strict=True)
        assert full == pytest.approx(case["rates"], rel=1e-6, abs=1e-12)
        if "eta_min" not in case["block"]:
            assert halved == pytest.approx([rate / 2 for rate in full])
        results.append(numbers(weights))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("name", "fields", "stock"),
    [
        (
            "sgd",
            "momentum: 0.8 nesterov: true",
            partial(torch.optim.SGD, momentum=0.8, nesterov=True),
        ),
        ("sgd", "nesterov: true", torch.optim.SGD),
        ("adam", "beta1: 0.7 beta2: 0.9", partial(torch.optim.Adam, betas=(0.7, 0.9))),
        ("adamw", "eps: 0.1", partial(torch.optim.AdamW, eps=0.1)),
        ("rmsprop", "alpha: 0.9", partial(torch.optim.RMSprop, alpha=0.9)),
        ("adagrad", "weight_decay: 0.1", partial(torch.optim.Adagrad, weight_decay=0.1)),
    ],
)
def test_an_optimizer_is_the_one_that_a_user_would_write(name, fields, stock):
    block = hpo.parse(f"{name} {{ learning_rate {{ constant {{ lr: 0.05 }} }} {fields} }}", "torch")
    ours, theirs = new_weights(), new_weights()
    train(ours, *hpo.torch_optimizer(block, ours))
    optimizer = stock(theirs, lr=0.05)
    train(theirs, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1.0))
    assert numbers(ours) == numbers(theirs)


def test_the_protos_defaults_are_pytorchs():
    block = hpo.Config("", "torch").message
    for field in block.DESCRIPTOR.fields:
        signature = inspect.signature(getattr(torch.optim, field.message_type.name))
        ours = arguments_of(getattr(block, field.name))
        if "beta1" in ours:
            ours["betas"] = (ours.pop("beta1"), ours.pop("beta2"))
        assert ours == {name: signature.parameters[name].default for name in ours}


@each_vector
@pytest.mark.parametrize("pause", [2, 4, 11])
def test_a_run_resumes_from_its_state_dicts(case, pause):
    block = hpo.parse(case["block"], "torch")
    straight, resumed = new_weights(), new_weights()
    train(straight, *hpo.torch_optimizer(block, straight))

    before = hpo.torch_optimizer(block, resumed)
    train(resumed, *before, steps=pause)
    file = io.BytesIO()
    torch.save([each.state_dict() for each in before], file)
    file.seek(0)
    after = hpo.torch_optimizer(block, resumed)
    for each, state in zip(after, torch.load(file), strict=True):
        each.load_state_dict(state)
    train(resumed, *after, steps=STEPS - pause)
    assert numbers(resumed) == numbers(straight)


def test_a_group_keeps_its_options_and_can_be_used_again(write):
    path = write("a.config", "adamw { learning_rate { constant { lr: 0.5 } } weight_decay: 0.25 }")
    model = torch.nn.Linear(1, 1)
    groups = [{"params": [model.weight]}, {"params": [model.bias], "weight_decay": 0}]
    for config in (path, str(path)):
        optimizer, _ = hpo.torch_optimizer(config, groups)
        assert [group["weight_decay"] for group in optimizer.param_groups] == [0.25, 0]
    optimizer, _ = hpo.torch_optimizer(path, model.named_parameters())
    assert optimizer.param_groups[0]["param_names"] == ["weight", "bias"]
    with pytest.raises(hpo.InputError, match=r"params is a Linear\. Give model\.parameters"):
        hpo.torch_optimizer(path, model)


def test_the_example_beats_its_baseline(write):
    cli("run", ROOT / "search_spaces/digits_torch.yaml", "--trials", 5, "--workers", 1)
    summary = json.loads(Path("studies/digits_torch/summary.json").read_text())
    assert summary["verdict"] == "improved"


def test_the_docs_page_runs_from_top_to_bottom(write, monkeypatch):
    """`tests/test_docs.py` leaves out the `shell` blocks, since they need PyTorch."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    page = (ROOT / "docs/pytorch.md").read_text()
    for language, text in re.findall(r"(?ms)^```(sh|shell|yaml|python)\n(.*?)^```", page):
        if language in ("yaml", "python"):
            write(text.split()[1], text)
        else:
            subprocess.run(["bash", "-ec", text], check=True)
    assert "def make_optimizer" in Path("tuned.py").read_text()
