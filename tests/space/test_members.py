"""Which other members of a user's oneofs are searched, and how they are filled in."""

import pytest

import hpo
from hpo.config.schema import Schema

PROTO = """\
syntax = "proto2";
message Block {
  oneof optimizer {
    Sgd sgd = 1;
    Adam adam = 2;
    Sgd custom = 3;
    Secret adagrad = 4;
    Flat rmsprop = 5;
  }
}
message Sgd { optional Rate learning_rate = 1; optional float momentum = 2; }
message Adam {
  optional Rate learning_rate = 1;
  optional float beta1 = 2;
  optional float epsilon = 3 [default = 1e-5];
  required float tolerance = 4 [default = 0.5];
  optional bool fused = 5;
}
message Secret { optional Rate learning_rate = 1; optional float sauce = 2; }
message Flat { optional float lr = 1; }
message Rate {
  oneof schedule {
    Flat constant = 1;
    Cosine cosine = 2;
    Listed manual = 3;
  }
}
message Cosine {
  optional float lr = 1;
  optional float warmup_lr = 2;
  optional float min_lr = 3;
  optional uint32 total_steps = 4 [default = 999999];
}
message Listed { repeated float rates = 1; }
"""
CONFIG = "sgd { learning_rate { constant { lr: 0.5 } } momentum: 0.9 }"


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    """The schema as a descriptor set, so that it is compiled once."""
    proto = tmp_path_factory.mktemp("schema") / "block.proto"
    proto.write_text(PROTO)
    compiled = proto.with_suffix(".pb")
    compiled.write_bytes(Schema.load(proto).files)
    return compiled


@pytest.fixture
def space_of(write, schema):
    def space_of(keys="steps: 400", config=CONFIG):
        write("my.config", config)
        head = f"config: my.config\nschema: {{proto: {schema}, message: Block}}"
        return hpo.Space.load(write("space.yaml", f"{head}\n{keys}"))

    return space_of


def test_a_member_that_would_need_a_guess_is_left_out(space_of):
    """`custom` is no known optimizer, `sauce` has no role, and `rmsprop` takes no schedule."""
    assert list(space_of().blocks[0].knobs) == [
        ("sgd", "constant"),
        ("sgd", "cosine"),
        ("adam", "constant"),
        ("adam", "cosine"),
    ]


def test_a_schedule_that_needs_the_runs_length_is_left_out_without_it(space_of):
    assert {schedule for _, schedule in space_of(keys="").blocks[0].knobs} == {"constant"}


def test_a_new_schedule_fits_the_run_and_the_peak(space_of):
    space = space_of()
    config = space.config(space.nearest({"schedule": "cosine", "learning_rate": 2}))
    assert dict(config.get("sgd.learning_rate.cosine")) == {
        "lr": 2,
        "warmup_lr": 0.02,
        "min_lr": 0,
        "total_steps": 400,
    }


def test_a_new_optimizer_keeps_the_schedule_and_writes_only_what_it_must(space_of):
    space = space_of()
    config = space.config(space.nearest({"optimizer": "adam"}))
    assert dict(config.get("adam")) == {
        "learning_rate": [("constant", [("lr", 0.001)])],
        "beta1": 0.9,
        "tolerance": 0.5,
    }


def test_only_the_configs_own_family_searches_around_its_rate(space_of):
    ranges = {name: str(domain) for name, domain in space_of().ranges()}
    assert ranges["sgd.learning_rate"] == "0.0167 to 15, log"
    assert ranges["adam.learning_rate"] == "0.0001 to 0.1, log"


def test_a_setting_may_be_named_by_its_whole_path(space_of):
    config = "optimizer { " + CONFIG + " }"
    space = space_of("search: {optimizer.sgd.momentum: [0.7]}", config)
    assert space.config(space.nearest({})).get("optimizer.sgd.momentum") == 0.7
