"""The table of trainers. Other code asks what a trainer can do, and never which one it is."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Capabilities:
    """What a trainer can do, as far as that is known before it has started.

    The defaults are those of a trainer that runs the user's own code. What shows only after the
    start, such as whether trials can be stacked, is in `hpo.trainers.base.TrainerInfo`.

    Attributes:
        reads_whole_config: It is handed the config's text, and acts on any field. Otherwise it gets
            only the optimizer's maths, so the schema's maths must be known.
        reports_own_progress: The user's code reports the metric and counts the steps. The baseline
            then runs first and alone, to show which value is the metric and how long a run is.
        leaves_files: Each trial has a folder with a log and checkpoints.
        shares_a_process: Its trials are threads of one process, which share the data and the
            compiled code. Otherwise each has a process to itself, and can be ended from outside.
        fingerprints_model: It takes a fingerprint of the model, so the user's source files need
            not be watched.
        replays_trainer: It replays what the user's own trainer computes, on the data that the
            config names. Its result is then checked on that trainer.
        holds_rows: It holds the training rows and makes the batches. It can count an epoch, and
            the search may choose the batch size.
        has_own_epochs: The user's code may give the run's length, which shows only on starting.
        compiles_with_xla: Its workers need the engine's XLA flags in their environment.
        preloaded_modules: What a worker imports at once, while the coordinator reads the data.
        confirmation_overhead_seconds: What confirmation costs besides its runs.
    """

    reads_whole_config: bool = True
    reports_own_progress: bool = True
    leaves_files: bool = True
    shares_a_process: bool = False
    fingerprints_model: bool = False
    replays_trainer: bool = False
    holds_rows: bool = False
    has_own_epochs: bool = False
    compiles_with_xla: bool = False
    preloaded_modules: tuple[str, ...] = ()
    confirmation_overhead_seconds: float = 0.5


@dataclass(frozen=True)
class TrainerRow:
    """One way to train.

    Attributes:
        trainer: Its subclass of `hpo.trainers.base.Trainer`, as `module:Class`.
        capabilities: What it can do.
        options: The other keys under `train` that it reads.
        fallback: The way to train if this trainer finds, on starting, that it cannot.
    """

    trainer: str
    capabilities: Capabilities
    options: tuple[str, ...]
    fallback: TrainerRow | None = None


USERS_OWN_CODE = Capabilities()
ENGINE = Capabilities(
    reads_whole_config=False,
    reports_own_progress=False,
    leaves_files=False,
    shares_a_process=True,
    fingerprints_model=True,
    holds_rows=True,
    compiles_with_xla=True,
    preloaded_modules=("hpo.engine.training",),
    # The model is built anew for each seed.
    confirmation_overhead_seconds=2.0,
)
KERAS_MODEL = replace(ENGINE, has_own_epochs=True)
REPLAY = replace(
    ENGINE,
    # EasyRec has made the batches.
    holds_rows=False,
    replays_trainer=True,
    # It imports TensorFlow itself, once the user's EasyRec has been started.
    preloaded_modules=(),
    # EasyRec takes about this long to start and to end.
    confirmation_overhead_seconds=35.0,
)

_PROCESS_OPTIONS = ("trial_timeout", "keep")
_TABLE_OPTIONS = (
    *("label", "columns", "task", "categorical", "numeric", "ignore", "validation"),
    *("model", "batch_size", "hidden", "embedding_dim", "stand_in", "stack"),
)

TRAINERS = {
    "command": TrainerRow("hpo.trainers.command:CommandTrainer", USERS_OWN_CODE, _PROCESS_OPTIONS),
    "python": TrainerRow("hpo.trainers.function:FunctionTrainer", USERS_OWN_CODE, _PROCESS_OPTIONS),
    "keras": TrainerRow("hpo.trainers.engine:KerasTrainer", KERAS_MODEL, ("stack",)),
    "data": TrainerRow("hpo.trainers.engine:TableTrainer", ENGINE, _TABLE_OPTIONS),
    "easyrec": TrainerRow(
        "hpo.trainers.easyrec:ReplayTrainer",
        REPLAY,
        options=(),
        fallback=TrainerRow("hpo.trainers.easyrec:RealTrainer", USERS_OWN_CODE, options=()),
    ),
}
"""By the key under `train` that chooses each."""
