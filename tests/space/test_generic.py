"""Other trainers' configs: `init`, schemas of any kind, and other tuners' spaces."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from support import PIPELINE, SHARED, corpus

import hpo
from hpo.check import check_config, check_space
from hpo.config.edit import Change, apply
from hpo.config.scanner import Tree
from hpo.config.schema import Schema, new
from hpo.init import init as write_space
from hpo.optim.rescale import shortened

RATES = """\
syntax = "proto2";
package demo;
message Rate { oneof learning_rate { Constant constant_learning_rate = 1;
  Cosine cosine_learning_rate = 2;
  Steps manual_learning_rate = 3; } }
message Constant { optional float learning_rate = 1 [default = 0.002]; }
message Cosine { optional float learning_rate_base = 1;
  optional uint32 total_steps = 2 [default = 4000000];
  optional float warmup_learning_rate = 3 [default = 0.0002];
  optional uint32 warmup_steps = 4 [default = 10000]; }
message Steps { repeated float rates = 1; }
"""
TRAINER = """\
{}
package demo;
import "demo/rates.proto";
message Pipeline {{ {o} Train train_config = 1; }}
message Train {{ {o} Optimizer optimizer = 1; {o} uint32 num_steps = 2; }}
message Optimizer {{ oneof kind {{ Adam adam_optimizer = 1; Sgd sgd_optimizer = 2; }}
  {o} Mode mode = 3; }}
message Adam {{ {o} Rate learning_rate = 1; {o} float beta1 = 2; {o} float mystery = 3; }}
message Sgd {{ {o} Rate learning_rate = 1; {o} float momentum = 2; }}
enum Mode {{ SLOW = 0; FAST = 1; }}
"""
CONFIG = """\
train_config {
  optimizer {
    adam_optimizer {  # keep me
      learning_rate { constant_learning_rate { learning_rate: .001 } }
      beta1: 0.9
      mystery: 3
    }
  }
  num_steps: 400
}
"""
SOLVER = """\
base_lr: 0.01
lr_policy: "step"
stepsize: 5000
gamma: 0.1
momentum: 0.0
max_iter: 1000
iter_size: 1
"""


def init(config, schema=None, message=None, source=None, steps=None):
    write_space(
        Path(config),
        Path("space.yaml"),
        schema and str(schema),
        message,
        [],
        source and Path(source),
        steps,
    )
    return hpo.Space.load("space.yaml")


def samples(space, count=60):
    rng = np.random.default_rng(0)
    return [space.config(space.random(rng)) for _ in range(count)]


@pytest.fixture
def trainer(write, tmp_path):
    def trainer(header='syntax = "proto2";'):
        (tmp_path / "demo").mkdir()
        write("demo/rates.proto", RATES)
        write("my.config", CONFIG)
        return write(
            "demo/trainer.proto", TRAINER.format(header, o="optional" * ("proto2" in header))
        )

    return trainer


@corpus("*/*.[cp]*[gt]")
def test_init_then_check_on_the_corpus(write, path):
    text = path.read_bytes().decode()
    assert apply(Tree(text), []) == text
    if path.stem == "rtp_fg_wide_and_deep":
        with pytest.raises(hpo.InputError, match="no optimizer block"):
            init(path)
        return
    space = init(path)
    check_space(Path("space.yaml"), 20, Path("samples"))
    written = [file.read_bytes().decode() for file in Path("samples").iterdir()]
    assert len(set(written)) == 20

    def outside(text):
        places = [block.address for block in space.blocks if block.address]
        if places:
            return apply(
                Tree(text), [Change(at, None) for at in places if len(at) == min(map(len, places))]
            )
        tuned = {"base_lr", *(name for name, _ in space.knobs())}
        return [line for line in text.splitlines() if line.partition(":")[0] not in tuned]

    assert all(outside(sample) == outside(text) for sample in written)
    # Its commented entries are valid as they stand.
    write(
        "space.yaml",
        Path("space.yaml")
        .read_text()
        .replace("# search:", "search:")
        .replace("#   command", "# ")
        .replace("#   ", "  "),
    )
    assert samples(hpo.Space.load("space.yaml"), 3)


@pytest.mark.parametrize(
    "header", ['syntax = "proto2";', 'syntax = "proto3";', 'edition = "2023";']
)
def test_a_proto_gives_its_oneofs(trainer, header):
    space = init("my.config", trainer(header))
    assert {variant[0] for variant in space.blocks[0].knobs} == {"adam", "sgd"}
    assert {variant[1] for variant in space.blocks[0].knobs} == {"constant", "cosine"}
    assert space.blocks[0].candidates == ["mystery"]
    assert space.changes(space.baseline()) == []
    for config in samples(space):
        whole = text_format.Parse(config.text, new(config.schema.type("Pipeline")))
        optimizer = getattr(config.message, config.message.WhichOneof("kind"))
        assert whole.train_config.optimizer == config.message
        if optimizer.learning_rate.HasField("cosine_learning_rate"):
            cosine = optimizer.learning_rate.cosine_learning_rate
            assert cosine.warmup_steps < cosine.total_steps == 400
            assert cosine.warmup_learning_rate < cosine.learning_rate_base
        if config.message.HasField("adam_optimizer"):
            assert "# keep me" in config.text
            assert optimizer.mystery == 3


@pytest.mark.parametrize("form", ["descriptor set", "pb2", "pb2 without its import"])
def test_descriptor_sets_and_generated_code_are_read_without_running(trainer, form):
    proto = trainer()
    protoc = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-I.",
        "--python_out=.",
        "-oall.pb",
        "--include_imports",
    ]
    subprocess.run([*protoc, "demo/trainer.proto", "demo/rates.proto"], check=True)
    generated = proto.with_name("trainer_pb2.py")
    generated.write_text("raise SystemExit\n" + generated.read_text())
    if "without" in form:
        proto.with_name("rates_pb2.py").unlink()
    space = init("my.config", "all.pb" if "set" in form else generated, "Pipeline")
    assert len(space.blocks[0].knobs) == (2 if "without" in form else 4)
    assert len({config.text for config in samples(space)}) == 60


@pytest.mark.parametrize(
    ("seed", "message", "text", "setting"),
    [
        ("000", "Optimizer", PIPELINE, "beta1"),
        ("001", "RewriterConfig", "", "constant_folding"),
        ("002", "TrainerDesc", 'thread_num: 2 data_desc { name: "x" }', "thread_num"),
    ],
    ids=["easyrec", "rewriter", "paddle"],
)
def test_the_seeds_yield_a_space(write, seed, message, text, setting):
    for path in SHARED.glob(f"seeds/{seed}_*"):
        space = init(write("my.config", text), path, message)
        assert setting in dict(space.knobs())
        assert len({config.text for config in samples(space)}) > 3
        assert setting in dict(
            hpo.Space.load(
                write("bare.yaml", f"schema: {{proto: {path}, message: {message}}}")
            ).knobs()
        )
        return
    pytest.skip("../shared/seeds is absent")


def test_with_no_schema_only_fields_with_a_role_move(write):
    space = init(write("solver.prototxt", SOLVER))
    assert set(dict(space.knobs())) == {"learning_rate", "stepsize", "gamma"}
    assert (
        "Candidates, with no known role. Give one a range to search it: momentum, iter_size."
        in Path("space.yaml").read_text()
    )
    assert "the decay never fires" in check_config(Path("solver.prototxt"))[1]
    assert any(config.get("stepsize") < 500 for config in samples(space))
    short = shortened(space.base, 1000, 100)
    assert (short.get("max_iter"), short.get("stepsize"), short.get("iter_size")) == (100, 500, 1)
    write(
        "space.yaml",
        "config: solver.prototxt\nschema: text\nsearch: {iter_size: [2], lr_policy: [poly]}",
    )
    assert {
        (c.get("iter_size"), c.get("lr_policy")) for c in samples(hpo.Space.load("space.yaml"))
    } == {(2, "poly")}


def test_a_schedules_rates_move_together(write):
    entries = "schedule { step: 5 learning_rate: .01 } schedule { step: 9 learning_rate: .001 }"
    manual = f"manual_step_learning_rate {{ initial_learning_rate: 0.1 {entries} }}"
    space = init(
        write(
            "od.config",
            f"train_config {{ optimizer {{ adam_optimizer {{ learning_rate {{ {manual} }} }} }} }}",
        )
    )
    at = "train_config.optimizer.adam_optimizer.learning_rate.manual_step_learning_rate"
    for config in samples(space, 5):
        peak = config.get(f"{at}.initial_learning_rate")
        assert config.get(f"{at}.schedule[:].learning_rate") == pytest.approx(
            [peak / 10, peak / 100]
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("schema: {proto: demo/trainer.proto, message: Pipelin}", "Did you mean Pipeline"),
        (
            "schema: {proto: demo/trainer.proto, message: Steps}",
            "Steps has none of the config's fields",
        ),
        ("schema: my.config", "holds no schema"),
        ("schema: demo/trainer.proto\nsearch: {mode: [QUICK]}", "the enum has no QUICK"),
        (
            "schema: demo/trainer.proto\nsearch: {schedule: [manual]}",
            "no schedule is called manual",
        ),
        ("schema: text\nsearch: {optimizer: [sgd]}", "no optimizer is called sgd"),
        ("", "this is no EasyRec config"),
    ],
)
def test_mistakes_are_named(trainer, write, keys, message):
    trainer()
    with pytest.raises(hpo.InputError, match=message):
        hpo.Space.load(write("space.yaml", f"config: my.config\n{keys}"))


def test_a_schema_that_does_not_compile_says_why(write):
    with pytest.raises(hpo.InputError, match=r"gone\.proto.*include"):
        Schema.load(write("a.proto", 'syntax = "proto3"; import "gone.proto";'))


def test_init_overwrites_nothing(write):
    write("space.yaml", "mine")
    with pytest.raises(hpo.InputError, match="exists"):
        init(write("my.config", PIPELINE))
    assert Path("space.yaml").read_text() == "mine"


def test_nni_spaces_keep_their_meaning(write):
    dims = "feature_config.features[{}].embedding_dim"
    adam = "train_config.optimizer_config[0].adam_optimizer"
    rate = f"{adam}.learning_rate.constant_learning_rate.learning_rate"
    given = {
        "${batch_size}": {"_type": "randint", "_value": [1, 4]},
        dims.format(0): {"_type": "quniform", "_value": [3, 11, 4]},
        dims.format("1:"): {"_type": "choice", "_value": ["2", 6]},
        rate: {"_type": "loguniform", "_value": [1e-5, 1]},
    }
    space = init(write("my.config", PIPELINE), source=write("nni.json", json.dumps(given)))
    configs = samples(space)
    assert {config.get("data_config.batch_size") for config in configs} == {1, 2, 3}
    assert {config.get(dims.format(0)) for config in configs} == {4, 8, 11}
    assert {config.get(dims.format(2)) for config in configs} == {2, 6}
    assert 1e-4 < np.median([config.get(rate) for config in configs]) < 0.05
    assert not space.blocks


def test_easyrec_spaces_keep_their_meaning(write):
    given = [
        {
            "type": "Categorical",
            "name": "feature_config.features[:].embedding_dim",
            "candidates": ["16", "32"],
        },
        {"type": "Integer", "name": "data_config.batch_size", "min_value": 1, "max_value": 2},
    ]
    configs = samples(
        init(write("my.config", PIPELINE), source=write("hyper.json", json.dumps(given)))
    )
    assert {tuple(config.get(given[0]["name"])) for config in configs} == {(16,) * 3, (32,) * 3}
    assert {config.get("data_config.batch_size") for config in configs} == {1, 2}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('{"data_config.size": {"_type": "choice", "_value": [1]}}', "the config has no size"),
        (
            '{"data_config.batch_size": {"_type": "normal", "_value": [1, 2]}}',
            "normal has no bounds",
        ),
        ('{"${embedding}": {"_type": "choice", "_value": [1]}}', "0 fields of that name"),
        ('[{"name": "data_config.batch_size"}]', "cannot read"),
        ('{"param": {}}', "one trial's values"),
        ("{", "not valid JSON"),
    ],
)
def test_mistakes_in_other_tuners_spaces_are_named(write, given, message):
    with pytest.raises(hpo.InputError, match=message):
        init(write("my.config", PIPELINE), source=write("nni.json", given))
    assert not Path("space.yaml").exists()
