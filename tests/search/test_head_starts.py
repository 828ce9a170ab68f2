"""What a study takes over from earlier studies and from config files."""

import functools

import pytest

import hpo
from hpo.errors import InputError
from hpo.job import Outcome
from hpo.search.head_starts import from_config, from_lessons
from hpo.search.records import Lesson, Record

ADAM = "adam_optimizer { learning_rate { constant_learning_rate { learning_rate: 0.001 } } }"
MOMENTUM = """momentumw_optimizer {
  learning_rate { manual_step_learning_rate {
    initial_learning_rate: 7.123456
    schedule { step: 10 learning_rate: 0.5 } schedule { step: 33 learning_rate: 0.01 }
  } }
  weight_decay: 0.002
}"""
WINNER = {"optimizer": "adamw", "schedule": "cosine_decay", "learning_rate": 0.01}


@pytest.fixture
def study(simulated):
    config = f"train_config {{ optimizer_config {{ {ADAM} }} num_steps: 100 }}"
    return simulated.study(0, config, schema="easyrec", sampler="auto", trials=12)


def test_a_config_is_tried_exactly_as_it_is_even_outside_the_space(study):
    other = hpo.Config(MOMENTUM)
    study.run(
        lambda job: Outcome("complete", 1.0 if "7.123456" in job.text else 2.0),
        head_starts=lambda space: [from_config(space, other)],
    )
    assert hpo.Config(study.jobs[1].text).message == other.message
    assert study.journal.records[1].settings["optimizer"] == "momentumw"
    assert len(study.states) == 12


def test_a_flat_config_brings_its_fields_but_not_its_length(simulated):
    other = hpo.Config("learning_rate: 0.5 policy: 'step' num_steps: 7", "text")
    space = simulated.study().space()
    config = space.base.changed(from_config(space, other).changes)
    assert " ".join(config.text.split()) == "learning_rate: 0.5 num_steps: 100 policy: 'step'"


def test_a_config_with_another_number_of_blocks_is_refused(study):
    block = f"optimizer_config {{ {ADAM} }}"
    with pytest.raises(InputError, match="it has 2 optimizer blocks, and your config has 1"):
        from_config(study.space(), hpo.Config(f"train_config {{ {block} {block} }}"))


def test_an_earlier_winner_keeps_its_shape_and_its_total_weight_decay(study):
    lesson = Lesson([WINNER | {"warmup": 0.1, "weight_decay": 0.0004}], steps=25)
    (start,) = from_lessons(study.space(), [lesson])
    assert (start.settings["warmup"], start.settings["weight_decay"]) == (0.1, 0.0001)
    config = study.space().base.changed(start.changes)
    rates = hpo.learning_rates(config, 100)
    assert (rates.argmax(), rates.max()) == (10, pytest.approx(0.01))


def test_each_winner_comes_first_and_runners_up_take_a_tenth_of_the_trials(study):
    def lesson(*rates):
        return Lesson([WINNER | {"learning_rate": rate} for rate in rates], 100)

    def rates(trials):
        starts = from_lessons(study.space(trials=trials), [lesson(0.01, 0.02), lesson(0.003)])
        return [start.settings["learning_rate"] for start in starts]

    assert (rates(5), rates(30)) == ([0.01, 0.003], [0.01, 0.003, 0.02])


def test_an_optimizer_that_is_no_longer_searched_is_left_out(study):
    assert from_lessons(study.space(search={"optimizer": "adagrad"}), [Lesson([WINNER], 100)]) == []


def test_a_lesson_has_the_best_trial_of_each_optimizer():
    names = ["adam", "adam", "ftrl", "adagrad", "ftrl", "rms_prop"]
    records = [Record(n, {"optimizer": name, "n": n}, [], []) for n, name in enumerate(names)]
    assert [settings["n"] for settings in Lesson.of(records, 9).settings] == [0, 2, 3]


@pytest.mark.parametrize("seed", range(3))
def test_the_second_study_trains_the_earlier_winner_anew_and_only_once(simulated, seed):
    first = simulated.study(seed, sampler="auto").run()
    lessons = [Lesson.of([first.winner], 100)]
    head_starts = functools.partial(from_lessons, lessons=lessons)
    second = simulated.study(seed + 9, sampler="auto", trials=3).run(head_starts=head_starts)
    second.run(head_starts=head_starts, trials=6)
    repeats = [each for each in second.journal.records if each.changes == first.winner.changes]
    assert [record.number for record in repeats] == [1]
    assert 0 < abs(repeats[0].value - first.winner.value) < 0.1


def test_a_count_of_steps_in_an_unknown_schema_is_scaled_to_the_new_length(simulated):
    config = "learning_rate: 0.0002 decay_steps: 50 num_steps: 100"
    space = simulated.study(config=config).space()
    (start,) = from_lessons(space, [Lesson([{"learning_rate": 0.001, "decay_steps": 10}], 25)])
    assert start.settings == {"learning_rate": 0.001, "decay_steps": 40}
