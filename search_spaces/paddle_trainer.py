"""Trains a small click model with Paddle's `train_from_dataset`, and prints its throughput.

Run it in an environment that has `paddlepaddle` and `setuptools`. `--schema` copies Paddle's own
generated `trainer_desc_pb2.py` to where paddle.yaml looks for it.
"""

import os
import shutil
import sys
import time
from pathlib import Path

os.environ["FLAGS_enable_pir_api"] = "0"  # noqa: SIM112

import numpy as np
import paddle
from google.protobuf import text_format
from paddle.base.proto import trainer_desc_pb2

FILES, ROWS, IDS = 8, 20_000, 1000


def write_rows(folder):
    """Made up, since only the speed counts. Each slot is its length and then its values."""
    rng = np.random.default_rng(0)
    for index in range(FILES):
        rows = rng.integers(1, IDS, (ROWS, 8))
        lines = (f"8 {' '.join(map(str, ids))} 1 {ids[0] % 2}\n" for ids in rows)
        (folder / f"part-{index}").write_text("".join(lines))
        yield str(folder / f"part-{index}")


def train(config, folder):
    # Paddle builds its TrainerDesc from arguments, so each field of the file is passed as the
    # argument that sets it.
    wanted = text_format.Parse(config.read_text(), trainer_desc_pb2.TrainerDesc())
    os.chdir(folder)  # Paddle leaves a copy of the TrainerDesc that it built where it runs.
    paddle.enable_static()
    ids = paddle.static.data("ids", [-1, 1], "int64", lod_level=1)
    label = paddle.static.data("label", [-1, 1], "int64")
    vectors = paddle.static.nn.embedding(ids, [IDS, 16], is_sparse=True)
    hidden = paddle.static.nn.fc(paddle.reshape(vectors, [-1, 8 * 16]), 64, activation="relu")
    paddle.optimizer.SGD(0.01).minimize(
        paddle.nn.functional.cross_entropy(paddle.static.nn.fc(hidden, 2), label)
    )
    dataset = paddle.distributed.QueueDataset()
    dataset.init(
        batch_size=wanted.data_desc.batch_size, thread_num=wanted.thread_num, use_var=[ids, label]
    )
    dataset.set_filelist(list(write_rows(folder)))
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    began = time.perf_counter()
    executor.train_from_dataset(
        paddle.static.default_main_program(), dataset, thread=wanted.thread_num
    )
    print(f"throughput = {FILES * ROWS / (time.perf_counter() - began):.0f}")


if sys.argv[1] == "--schema":
    (Path(__file__).parent / "data").mkdir(exist_ok=True)
    for name in ("trainer_desc", "data_feed", "framework"):
        shutil.copy(
            Path(trainer_desc_pb2.__file__).with_name(f"{name}_pb2.py"),
            Path(__file__).parent / "data",
        )
else:
    train(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
