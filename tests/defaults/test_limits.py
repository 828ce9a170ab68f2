"""Input and machines at the ends of what is allowed."""

import json
import os

import pytest
from support import cli

PARALLEL = """
import multiprocessing

def square(x):
    return x * x

def steps_of(trial):
    return trial.steps

def objective(trial):
    with multiprocessing.get_context("{method}").Pool(1) as pool:
        return sum(pool.map(square, [1, 2])) + pool.apply(steps_of, [trial])
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_function_may_use_multiprocessing(project, method):
    assert (
        "the baseline had loss 105."
        in cli("run", project("trials: 1", PARALLEL.format(method=method))).stdout
    )


def test_jax_does_not_take_the_whole_gpu(study):
    found = study(
        'print("auc =", int(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"))', trials=1
    )
    assert found.summary["baseline"]["value"] == 1


def test_a_gpu_that_cannot_be_used_leaves_every_core_to_the_engine(write):
    write("rows.csv", "x,y\n" + "".join(f"{i / 7},{i % 2}\n" for i in range(100)))
    space = write("space.yaml", "{steps: 5, trials: 1, train: {data: rows.csv, label: y}}")
    said = cli("run", space, env=os.environ | {"CUDA_VISIBLE_DEVICES": "97"}).stderr
    assert f"up to {os.process_cpu_count()} at a time. Device: CPU" in said


def test_the_metric_is_found_in_a_flood_of_output(study):
    script = """
    for step in range(1, 301):
        sys.stdout.write(f"step {step} loss = 0.5 and some more words\\n" * 5000)
        if step == 290:
            print("val_auc = 0.75")
    """
    assert study(script, trials=1).summary["baseline"]["value"] == 0.75


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"search": {"a": [0] * 300_000}}), "over 100,000 values"),
        (
            "a: &a [1, 1]\n"
            + "".join(
                f"{chr(98 + i)}: &{chr(98 + i)} [*{chr(97 + i)}, *{chr(97 + i)}]\n"
                for i in range(24)
            ),
            "over 100,000 values",
        ),
        ("a: " + "[" * 500_000, "nested too deeply"),
    ],
    ids=["values", "aliases", "depth"],
)
def test_a_space_file_past_a_limit_is_refused_before_it_is_parsed(
    write, monkeypatch, text, message
):
    from hpo.space import file

    monkeypatch.delattr(file, "YAML")
    with pytest.raises(file.InputError, match=message):
        file.SpaceFile(write("space.yaml", text))
