"""Counts which of EasyRec's sample configs replay, on generated rows.

Usage: python benchmarks/easyrec_samples.py PYTHON CHECKOUT [NAME ...]

PYTHON has EasyRec, and CHECKOUT is its repository. A sample replays if its capture passes the check
that every study makes. One whose capture fails is given to the real
trainer, to show whether it runs here at all. It resumes from `results/easyrec_samples.jsonl`, and
tries the named samples again.
"""

import functools
import gc
import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from hpo.config.document import Config
from hpo.easyrec import pipeline
from hpo.easyrec.manifest import Description, NotReplayableError
from hpo.execute.process import engine_environment
from hpo.job import Job
from hpo.optim.lowering import plan_of
from hpo.trainers.capture import SCRIPT

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "easyrec_samples.jsonl"
SAMPLES = ("samples/model_config/*.config", "examples/configs/*.config")
TRAINED_ONE_IN = 16
"""So many are also compiled with XLA and trained, short last batch included. That is slow."""
FULL_BATCHES = 3
SAMPLES_PER_PROCESS = 60


class CaptureError(Exception):
    """The capture ended in an exception, which may be EasyRec's own."""


@functools.cache
def server(python, checkout):
    return subprocess.Popen(
        [python, HERE / "easyrec_server.py"],
        cwd=checkout,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def failure_of(process, log, *arguments):
    """Has the server run something. Gives the exception that ended it, or an empty string."""
    print(json.dumps([str(each) for each in (log, *arguments)]), file=process.stdin, flush=True)
    status = next(line for line in process.stdout if line.startswith("status ")).split()[1]
    if status == "0":
        return ""
    errors = re.findall(
        r"^[\w.]*(?:Error|Exception|Exit)\b.*", log.read_text(errors="replace"), re.M
    )
    return errors[-1] if errors else f"wait status {status}"


def replayed(process, name, folder):
    """The replay's largest differences from EasyRec. Raises `NotReplayableError` if it fails."""
    from hpo.replay import engine as replay
    from hpo.replay import verification

    gc.freeze()
    config = Config((folder / "pipeline.config").read_text(), "easyrec")
    is_trained = zlib.crc32(name.encode()) % TRAINED_ONE_IN == 0
    capture = folder / "capture"
    capture.mkdir()
    request = {
        "folder": str(capture),
        "config": str(folder / "pipeline.config"),
        "metric": pipeline.own_metric(config).name,
        "metric_is_a_guess": True,
        "obstacle": pipeline.obstacle(config),
        "expected_steps": 0,
        "most_batches": 0 if is_trained else FULL_BATCHES,
    }
    (folder / "request.json").write_text(json.dumps(request))
    if failure := failure_of(process, folder / "log", SCRIPT, folder / "request.json"):
        raise CaptureError(failure)
    description = Description.model_validate_json((capture / "description.json").read_bytes())
    if description.error:
        raise CaptureError(description.error)
    if description.obstacle:
        raise NotReplayableError(description.obstacle)

    kinds = [update.owns[0] for update in plan_of(config, 1000).updates]
    engine = replay.started_engine(capture, kinds, 128, 0, print, verifies=False)
    if not is_trained:
        engine._use(replay.Mode.PLAIN)
    with replay.explaining_tracing_errors():
        differences = engine.verify()
    if is_trained:
        job = Job("0", config.text, plan_of(config, 1000), FULL_BATCHES + 1, 0, folder)
        (outcome,) = engine.train([job], lambda *_: None)
        if outcome.state != "complete":
            raise NotReplayableError(outcome.reason)
    gradients = [each for each in differences if each.tolerance == verification.GRADIENT_TOLERANCE]
    worst = max(gradients, key=lambda each: each.share)
    return {
        "metric": description.metric,
        "loss": float(f"{differences[0].share:.1g}"),
        "gradient": float(f"{worst.share:.1g}"),
        "worst": worst.figure,
    }


def name_of(sample):
    return f"{sample.parts[-3]}/{sample.stem}"


def result_of(python, checkout, sample):
    process = server(python, checkout)
    name = name_of(sample)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if failure := failure_of(process, folder / "log", "rows", sample, folder):
            return {"sample": name, "result": "not tried", "reason": failure}
        try:
            return {"sample": name, "result": "replays", **replayed(process, name, folder)}
        except CaptureError as error:
            reason = str(error)
        except Exception as error:
            reason = str(error) if isinstance(error, NotReplayableError) else repr(error)
            return {"sample": name, "result": "falls back", "reason": reason[:200]}
        trainer = ["-m", "easy_rec.python.train_eval", "--pipeline_config_path"]
        no_export = ["--edit_config_json", '{"export_config.exporter_type": "none"}']
        config = folder / "pipeline.config"
        failure = failure_of(process, folder / "log", *trainer, config, *no_export)
        result = "fails in EasyRec" if failure else "falls back"
        reason = (failure or reason).replace(scratch, "").replace(str(checkout), "")
        return {"sample": name, "result": result, "reason": reason[:200]}


def main():
    python, checkout, *again = sys.argv[1:]
    checkout = Path(checkout).resolve()
    os.environ["KERAS_BACKEND"] = engine_environment(fills_machine=True)["KERAS_BACKEND"]
    lines = RESULTS.read_text().splitlines() if RESULTS.exists() else []
    results = {row["sample"]: row for row in map(json.loads, lines)}
    samples = sorted(path for pattern in SAMPLES for path in checkout.glob(pattern))
    wanted = [
        each for each in samples if (each.stem in again if again else name_of(each) not in results)
    ]
    # In this order, a count that is cut short is still of a fair sample.
    random.Random(0).shuffle(wanted)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=SAMPLES_PER_PROCESS) as pool:
        futures = [pool.submit(result_of, python, checkout, sample) for sample in wanted]
        for future in as_completed(futures):
            row = future.result()
            print(row, flush=True)
            results[row["sample"]] = row
            RESULTS.write_text("".join(json.dumps(each) + "\n" for each in results.values()))
    print(dict(Counter(row["result"] for row in results.values())))


if __name__ == "__main__":
    main()
