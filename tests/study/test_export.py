"""The rules of `opt-hpo export`, on studies that are built without training."""

import json
import shutil
from pathlib import Path

import pytest
from stores import add_trial, address, confirm, new_store, searched
from support import PIPELINE

from hpo import InputError
from hpo.config.edit import Change
from hpo.study.export import Exported, ExportOptions, export
from hpo.study.view import read_view, view_of

CONFIG = Path("pipeline.config")
WINNER = PIPELINE.replace("0.0001", "0.02")
KERAS = "adam { learning_rate { constant { learning_rate: 0.001 } } }\n"


def exported(store, **options):
    return export(view_of(store), ExportOptions(**options))


def refusal(store, **options):
    with pytest.raises(InputError) as raised:
        exported(store, **options)
    return str(raised.value)


def keras_study(base_text=KERAS, schema="keras"):
    store = new_store(base_text, schema=schema, blocks=[""])
    add_trial(store, 2.0)
    rate = address("adam.learning_rate.constant.learning_rate")
    add_trial(store, 1.0, changes=[Change(rate, "0.25")])
    return store


@pytest.mark.parametrize(
    "options",
    [
        {"in_place": True, "output": Path("new.config")},
        {"diff": True, "block": True},
        {"in_place": True, "block": True},
    ],
    ids=" ".join,
)
def test_options_that_contradict_each_other_are_refused(options):
    with pytest.raises(InputError, match="choose one of -o and --in-place"):
        ExportOptions(**options)


@pytest.mark.parametrize("option", ["in_place", "diff", "block"])
def test_an_optimizer_to_paste_is_no_diff_or_block_and_goes_into_no_config(option):
    with pytest.raises(InputError, match="--format json goes with none of"):
        ExportOptions(form="json", **{option: True})


def test_the_winner_is_the_confirmed_trial_and_not_the_best_of_the_search():
    assert exported(searched("improved")) == Exported(text=WINNER, note="")
    assert CONFIG.read_text() == PIPELINE


def test_a_finalist_that_lost_to_the_baseline_is_not_exported():
    store = searched("keep_baseline")
    assert exported(store).text == PIPELINE
    assert exported(store, diff=True).text == ""


@pytest.mark.parametrize(("trial", "rate"), [(0, "0.0001"), (1, "0.01"), (3, "0.03"), (6, "0.06")])
def test_any_trial_can_be_named(trial, rate):
    assert exported(searched("improved"), trial=trial).text == PIPELINE.replace("0.0001", rate)


@pytest.mark.parametrize("trial", [-1, 7])
def test_a_trial_that_does_not_exist_is_refused(trial):
    assert refusal(searched(), trial=trial) == f"studies/space has no trial {trial}. It has 0 to 6."


def test_without_a_complete_trial_there_is_no_winner():
    store = new_store()
    add_trial(store, None)
    assert refusal(store) == "studies/space has no complete trial yet, and so no winner."
    assert view_of(store).diff == ""


def test_the_diff_and_the_block_are_those_of_the_named_trial():
    store = searched("improved")
    diff = exported(store, diff=True, trial=1).text.splitlines()
    assert diff[:2] == ["--- pipeline.config", "+++ pipeline.config"]
    assert "+        constant_learning_rate { learning_rate: 0.01 }" in diff
    block = exported(store, block=True, trial=1).text
    assert block.startswith("adam_optimizer: {\n")
    assert "learning_rate: 0.01 " in block


def test_an_optimizer_is_pasted_as_python_or_json():
    store = keras_study()
    assert exported(store, form="python").text.startswith("keras.optimizers.Adam(\n")
    assert json.loads(exported(store, form="json").text)["config"]["learning_rate"] == 0.25
    assert "learning_rate=0.001" in exported(store, form="python", trial=0).text


def test_a_trainer_that_reads_the_text_has_nothing_to_paste():
    assert refusal(searched(), form="json").startswith("--format json is for keras, keras_v2, ")


class TestInPlace:
    def test_an_improved_winner_is_written_once(self):
        store = searched("improved")
        path = CONFIG.resolve()
        assert exported(store, in_place=True) == Exported(note=f"Wrote trial 2 into {path}.")
        assert CONFIG.read_text() == WINNER
        assert exported(store, in_place=True) == Exported(note=f"{path} is unchanged.")

    def test_the_diff_is_shown_while_the_whole_file_is_written(self):
        store = searched("improved")
        assert exported(store, in_place=True, diff=True).text == view_of(store).diff
        assert CONFIG.read_text() == WINNER

    @pytest.mark.parametrize(
        ("verdict", "doubt", "winner"),
        [("inconclusive", "is within the noise", 2), (None, "has not been tested", 1)],
    )
    def test_an_unproven_winner_must_be_named(self, verdict, doubt, winner):
        store = searched(verdict)
        expected = f"the gain {doubt}. To write it all the same, add --trial {winner}."
        assert refusal(store, in_place=True) == expected
        assert CONFIG.read_text() == PIPELINE
        exported(store, in_place=True, trial=winner)
        assert CONFIG.read_text() == view_of(store).winner_text != PIPELINE

    @pytest.mark.parametrize("is_confirmed", [False, True])
    def test_a_baseline_that_won_leaves_even_an_edited_optimizer_alone(self, is_confirmed):
        store = new_store()
        add_trial(store, 1.0)
        add_trial(store, 2.0, rate=0.5)
        if is_confirmed:
            confirm(store, "keep_baseline", reason="no trial was ahead of the baseline")
        CONFIG.write_text(WINNER)
        assert exported(store, in_place=True).note.endswith("is unchanged.")
        assert CONFIG.read_text() == WINNER

    def test_a_conflict_names_the_file_and_writes_nothing(self):
        store = searched("improved")
        edited = PIPELINE.replace("0.0001", "0.3")
        CONFIG.write_text(edited)
        start = f"{CONFIG.resolve()}: train_config.optimizer_config has changed since the study"
        assert refusal(store, in_place=True).startswith(start)
        assert CONFIG.read_text() == edited

    def test_a_study_without_a_config_file_has_no_place(self):
        store = searched("improved", config_path=None)
        assert refusal(store, in_place=True).startswith("the study had no config file.")
        assert exported(store, diff=True).text.startswith("--- base.config\n")

    def test_a_copy_of_a_project_writes_to_its_own_config(self, tmp_path_factory):
        searched("improved")
        copy = shutil.copytree(Path.cwd(), tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        export(read_view(copy / "studies/space"), ExportOptions(in_place=True))
        assert (copy / CONFIG).read_text() == WINNER
        assert CONFIG.read_text() == PIPELINE


class TestOutput:
    @pytest.mark.parametrize("name", ["tuned.config", "base.config", "space"])
    def test_an_ordinary_file_is_written_and_replaced(self, name):
        store = searched("inconclusive")
        assert exported(store, output=Path(name), trial=0) == Exported(text="", note="")
        assert Path(name).read_text() == PIPELINE
        exported(store, output=Path(name))
        assert Path(name).read_text() == WINNER

    @pytest.mark.parametrize(
        ("name", "role"),
        [
            ("space.yaml", "the study's space file"),
            ("pipeline.config", "the config that was tuned, which --in-place changes safely"),
            ("link", "the config that was tuned, which --in-place changes safely"),
            ("rows", "an input of the study"),
            ("studies/space/study.log", "part of a study"),
            ("studies/space/base.config", "part of a study"),
            ("hard-link", "part of a study"),
            ("studies/other/study.log", "part of a study"),
            ("studies/other/space.yaml", "part of a study"),
            ("link-to-other", "part of a study"),
        ],
    )
    def test_a_file_that_is_needed_is_never_replaced(self, name, role):
        store = searched("improved")
        store.input_digests = {"gone": "0", "rows": "1"}
        new_store(name="other")
        Path("studies/other/space.yaml").write_text("trials: 1")
        Path("rows").write_text("1,2")
        Path("link").symlink_to(CONFIG)
        Path("link-to-other").symlink_to("studies/other/base.config")
        Path("hard-link").hardlink_to("studies/space/base.config")
        before = Path(name).read_bytes()
        expected = f"-o {name} would overwrite {role}. Name another file."
        assert refusal(store, output=Path(name)) == expected
        assert Path(name).read_bytes() == before

    @pytest.mark.parametrize("suffix", [".yaml", ".yml", ".csv", ".tsv", ".parquet", ".py"])
    def test_code_and_data_can_be_made_but_not_replaced(self, suffix):
        store, output = searched("improved"), Path(f"mine{suffix}")
        exported(store, output=output)
        assert f"would overwrite a {suffix} file" in refusal(store, output=output, trial=0)
        assert output.read_text() == WINNER

    def test_only_an_untouched_pasted_optimizer_is_replaced(self):
        store, output = keras_study(), Path("optimizer.py")
        exported(store, form="python", output=output, trial=0)
        exported(store, form="python", output=output)
        pasted = output.read_text()
        assert "learning_rate=0.25" in pasted
        output.write_text(pasted + "train()\n")
        assert "would overwrite a .py file" in refusal(store, form="python", output=output)
        Path("notes.csv").write_text(pasted)
        assert "would overwrite a .csv file" in refusal(store, output=Path("notes.csv"))

    def test_a_study_without_a_config_file_can_replace_an_earlier_export(self):
        store, output = searched("improved", config_path=None), Path("tuned.config")
        output.write_text("an earlier export")
        exported(store, output=output)
        assert output.read_text() == WINNER

    def test_a_missing_folder_is_named(self):
        message = refusal(searched(), output=Path("nowhere/tuned.config"))
        assert message == "cannot write nowhere/tuned.config: No such file or directory."
