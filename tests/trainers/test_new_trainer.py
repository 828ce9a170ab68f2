"""A new trainer is one class and a row."""

import os

import pytest

import hpo
from hpo.capabilities import TRAINERS, Capabilities, TrainerRow

TOY = '''
import math
from dataclasses import dataclass

from hpo.job import Outcome
from hpo.trainers.base import Trainer, TrainerInfo


@dataclass
class Bowl(Trainer):
    """Gives the distance of the peak rate from the one that the space file names."""

    best_rate: float
    floor: float

    @classmethod
    def from_request(cls, request):
        return cls(request.file.folder, request.train.given("bowl"), request.train.given("floor"))

    def start(self, say):
        return TrainerInfo({"bowl": str(self.best_rate)}, device="a formula")

    def run(self, jobs, report):
        peaks = [job.plan.updates[0].schedule.rates(range(job.steps)).max() for job in jobs]
        misses = [math.log10(peak / self.best_rate) ** 2 for peak in peaks]
        return [Outcome("complete", self.floor + miss) for miss in misses]
'''


@pytest.fixture
def bowl(write, tmp_path, monkeypatch):
    write("toy_trainer.py", TOY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    can = Capabilities(reads_whole_config=False, reports_own_progress=False, leaves_files=False)
    monkeypatch.setitem(TRAINERS, "bowl", TrainerRow("toy_trainer:Bowl", can, options=("floor",)))


def test_it_is_tuned_with_no_other_change(bowl, write):
    space = write("space.yaml", "{steps: 20, trials: 12, train: {bowl: 0.03, floor: 5}}")
    result = hpo.run(space, quiet=True)
    assert (result.verdict, result.summary["device"]) == ("improved", "a formula")
    assert result.summary["best"]["value"] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("train: {bowl: 1, keep: 2}", "keep goes with command or python, and bowl would ignore it"),
        ("train: {python: 'a.py:f', floor: 2}", "floor goes with bowl, and python would ignore it"),
        ("train: {bowl: 1, python: 'a.py:f'}", "found python and bowl"),
        ("train: {bowl: 1}, metric: {pick: best}", "metric.pick: best goes with"),
    ],
)
def test_its_row_decides_which_keys_go_with_it(bowl, write, keys, message):
    with pytest.raises(hpo.InputError, match=message):
        hpo.Space.load(write("space.yaml", f"{{steps: 20, {keys}}}"))
