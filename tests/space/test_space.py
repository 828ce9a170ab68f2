from collections import Counter

import numpy as np
import optuna
import pytest
from google.protobuf import text_format
from support import PIPELINE, block, message

import hpo
from hpo.config.messages import fields_of
from hpo.optim.lint import dead_settings
from hpo.optim.lowering import plan_of
from hpo.space.file import SpaceFile


def draws(space, count=200):
    rng = np.random.default_rng(0)
    return [space.random(rng) for _ in range(count)]


@pytest.mark.parametrize("steps", [1, 3, 100, 20_000, 4_000_000])
def test_every_draw_is_valid(write, steps):
    """10,000 in all, with the ends of each range as likely as its inside."""
    space, rng = (
        hpo.Space.load(write("space.yaml", f"steps: {steps}")),
        np.random.default_rng(steps),
    )
    kinds = Counter()
    for _ in range(2000):
        settings = space.draw(
            lambda _, knob: knob.domain.at(min(max(rng.uniform(-0.3, 1.3), 0), 1))
        )
        config = space.config(settings)
        assert plan_of(hpo.Config(config.text), steps).updates
        # With no run length, `parse` checks 100 steps, by when the decay of a shorter run
        # may have reached 0.
        if steps >= 100:
            assert hpo.parse(config.text) == config.message
        strict = text_format.Parse(config.text, message("Optimizer"))
        assert strict.IsInitialized()
        assert fields_of(strict) == fields_of(space.blocks[0].message(settings, steps))
        assert space.knobs_of(settings)
        if steps == 100:
            assert hpo.learning_rates(config, steps).max() == pytest.approx(
                settings["learning_rate"], rel=1e-5
            )
            assert not list(dead_settings(config, steps))
        kinds[settings["optimizer"], settings["schedule"]] += 1
    assert len(kinds) == 8 * 6 - 1


def test_the_async_adams_need_the_base_config_or_a_request(write):
    def optimizers(keys):
        return {
            point["optimizer"]
            for point in draws(hpo.Space.load(write("space.yaml", f"steps: 9\n{keys}")))
        }

    write("async.config", block("adam_async"))
    assert not {"adam_async", "adam_asyncw"} & optimizers("")
    assert {"adam_async", "adam_asyncw"} <= optimizers("config: async.config")
    assert optimizers("search: {optimizer: [adam_asyncw]}") == {"adam_asyncw"}


def test_what_cannot_change_the_result_is_left_out(write):
    file = SpaceFile(write("space.yaml", "steps: 100"))
    multiplied = {
        p["optimizer"]
        for p in draws(hpo.Space(file, True))
        if "embedding_learning_rate_multiplier" in p
    }
    assert multiplied == {"momentum", "momentumw", "rms_prop", "adagrad", "ftrl"}
    for point in draws(hpo.Space(file, False)):
        assert point["optimizer"] != "lazy_adam"
        assert (
            not {"embedding_learning_rate_multiplier", "use_moving_average", "moving_average_decay"}
            & point.keys()
        )


def test_derived_ranges_hold_the_users_values(write):
    write("base.config", block("rms_prop", 1e-7, "epsilon: 1 momentum_optimizer_value: 0"))
    space = hpo.Space.load(write("space.yaml", "steps: 100\nconfig: base.config"))
    assert space.knobs_of(space.baseline())


def test_search_narrows_and_pins(project):
    search = """search:
      optimizer: [adam, adamw, adagrad]
      schedule: [cosine_decay, exponential_decay]
      learning_rate: {low: 1e-4, high: 1e-3, scale: log}
      adagrad.learning_rate: {low: 1e-2, high: 1, scale: log}
      beta1: 0.8
      warmup: {low: 0, high: 0.1}
      exponential_decay.decay_steps: [10, 20]
      staircase: false
    """
    space = hpo.Space.load(project(search))
    for point in draws(space):
        config = space.config(point)
        name = config.message.WhichOneof("optimizer")
        optimizer, rates = getattr(config.message, name), hpo.learning_rates(config, 100)
        low, high = (1e-2, 1) if name == "adagrad_optimizer" else (1e-4, 1e-3)
        assert low * 0.999 <= rates.max() <= high * 1.001
        assert rates.argmax() <= 10 + 70 * point.get("hold", 0)
        assert name == "adagrad_optimizer" or optimizer.beta1 == np.float32(0.8)
        if point["schedule"] == "exponential_decay":
            decay = optimizer.learning_rate.exponential_decay_learning_rate
            assert (decay.decay_steps, decay.staircase) in [(10, False), (20, False)]


def test_other_fields_are_searched_by_path(project):
    search = """search:
      data_config.batch_size: {low: 16, high: 1e3, scale: log}
      ? "feature_config.features[0].embedding_dim;\\
        feature_config.features[input_names=item].embedding_dim"
      : [16, 32]
      feature_config.features[1].combiner: [mean, 'a "b"']
      feature_config.features[-1].feature_type: [IdFeature]
      feature_config.features[2].input_names: [[a], [b, c]]
      train_config.gradient_clipping_by_norm: [0, 2.5]
    """
    space = hpo.Space.load(project(search))
    configs = [space.config(point) for point in draws(space, 30)]
    assert {type(config.get("data_config.batch_size")) for config in configs} == {int}
    assert {tuple(c.get("feature_config.features[:].embedding_dim")) for c in configs} == {
        (16, 16, 4),
        (32, 32, 4),
    }
    assert {config.get("feature_config.features[1].combiner") for config in configs} == {
        "mean",
        'a "b"',
    }
    assert {str(c.get("feature_config.features[2].input_names")) for c in configs} == {
        "a",
        "['b', 'c']",
    }
    assert {config.clip_norm for config in configs} == {0, 2.5}
    assert all("feature_type: IdFeature" in config.text for config in configs)


def test_each_block_has_its_own_settings_and_can_be_left_alone(write):
    write(
        "two.config",
        f"optimizer_config {{ {block('adagrad')} }}\n"
        f"optimizer_config {{ {block()} }}\nnum_steps: 50",
    )
    both = hpo.Space.load(
        write("both.yaml", "config: two.config\nsearch:\n  optimizer_config[0].optimizer: ftrl")
    )
    assert {point["optimizer_config[0].optimizer"] for point in draws(both)} == {"ftrl"}
    assert len({point["optimizer_config[1].optimizer"] for point in draws(both)}) > 5
    one = hpo.Space.load(write("one.yaml", "config: two.config\nblock: optimizer_config[1]"))
    assert all(one.config(point).blocks[0] == one.base.blocks[0] for point in draws(one, 20))


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("sampler", ["TPESampler", "RandomSampler", "QMCSampler", "NSGAIISampler"])
def test_suggest_works_with_any_sampler(write, sampler):
    space = hpo.Space.load(write("space.yaml", "steps: 100"))
    study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=0))
    study.optimize(
        lambda trial: float(hpo.learning_rates(space.suggest(trial), 100).max()), n_trials=25
    )
    again = space.suggest(optuna.trial.FixedTrial(study.best_params))
    assert hpo.learning_rates(again, 100).max() == study.best_value


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("trails: 5", "space.yaml: line 3: trails: no such key. Did you mean trials"),
        ("label: y", "It belongs under train"),
        ("trials: many", "trials: it should be a valid integer"),
        ("trials: 1\ntrials: 2", "line 4: not valid YAML: found duplicate key"),
        ("steps: 7", "line 3: steps: 7 contradicts the config's 100"),
        ("proxy_steps: 100", "must be below the full length"),
        ("schema: easyrek", "Did you mean easyrec"),
        ("name: ../up", "cannot name a folder"),
        ("metric: score", "is a higher or a lower score better"),
        ("metric: {name: auc, regex: x}", "goes with train.command only"),
        ("confirm: {seeds: 1}", "confirm.seeds: it should be greater than or equal to 2"),
        ("block: data_config", "is not an optimizer block"),
        (
            "search: {adam.beta_1: 0.9}",
            "search.adam.beta_1: no such setting or field. Did you mean adam.beta1",
        ),
        ("search: {optimizer: [adan]}", "no optimizer is called adan. Did you mean adam"),
        ("search: {optimizer: adagrad, beta1: 0.9}", "search.beta1: it applies to nothing"),
        ("search: {schedule: constant, warmup: 0.1}", "search.warmup: it applies to nothing"),
        ("search: {warmup: 500}", "a share of the run, not a number of steps"),
        ("search: {beta2: {low: 0.9, high: 0.99999999}}", "beta2 is 1 as a 32-bit float"),
        ("search: {learning_rate: {low: 1, high: 0.1}}", r"low \(1\) is above high"),
        ("search: {learning_rate: {min: 1}}", "min: no such key"),
        ("search: {learning_rate: [0, 1]}", "a rate must be above 0"),
        ("search: {l1_reg: {low: 0, high: 1, scale: log}}", "the log scale cannot hold 0"),
        ("search: {warmup_learning_rate: 0.01}", "is below warmup_learning_rate"),
        ("search: {initial_learning_rate: 0.01}", "call it learning_rate"),
        ("search: {data_config.size: [1]}", "the config has no size in data_config"),
        ("search: {data_config: [1]}", "it names a message"),
        ("search: {train_config.num_steps: [1]}", "length cannot be searched"),
        (
            "search: {'train_config.optimizer_config[0].use_moving_average': true}",
            "inside an optimizer block",
        ),
        ("search: {'feature_config.features[2].feature_type': 'A b: 1'}", "names of an enum"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "aliases",
        ),
    ],
)
def test_mistakes_are_named(project, keys, message):
    with pytest.raises(hpo.InputError, match=message):
        hpo.Space.load(project(keys))


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        (
            "{keras: m.py:make}",
            "search: {data_config.batch_size: [1, 2]}",
            "the engine would ignore this field",
        ),
        (
            "{keras: m.py:make, batch_size: 5}",
            "",
            "batch_size goes with data, and keras would ignore it",
        ),
        ("{keras: m.py:make, python: m.py:f}", "", "exactly one of"),
        ("{data: a.csv}", "", "label is missing"),
        ("{data: a.csv, label: y, validation: 20}", "", "a share of the rows between 0 and 1"),
        ("{data: a.csv, label: y, validation: {bye: t}}", "", "Did you mean by"),
    ],
)
def test_mistakes_in_train_are_named(project, train, keys, message):
    with pytest.raises(hpo.InputError, match=message):
        hpo.Space.load(project(keys, train=train))


def test_files_from_windows_read_the_same(write):
    write("pipeline.config", "\ufeff" + PIPELINE.replace("\n", "\r\n"))
    space = hpo.Space.load(
        write("space.yaml", "\ufeffconfig: pipeline.config\r\nsearch:\r\n  learning_rate: 1e-3\r\n")
    )
    assert {point["learning_rate"] for point in draws(space)} == {0.001}
