"""The keys of a space file, as pydantic models. `docs/space.md` says what each one means."""

import re
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    model_validator,
)

from hpo import dialects
from hpo.capabilities import TRAINERS, Capabilities, TrainerRow
from hpo.errors import InputError
from hpo.metrics import known_sign

MAX_STEPS = 2**31 - 1

_STEP_TIME_DEFAULTS = {"metric": "step_time", "workers": 1, "steps": 200}
"""For a study whose result is the engine's own step time."""


def _as_list(value: Any) -> Any:
    """One value may be written without its list."""
    if value is None or isinstance(value, list):
        return value
    return [value]


def _as_commands(value: Any) -> Any:
    """A list of commands is a chain, and anything else is a chain of one."""
    if value is None:
        return None
    is_chain = isinstance(value, list) and any(isinstance(item, list) for item in value)
    if is_chain and not all(isinstance(item, list) for item in value):
        raise ValueError("in a chain, write each command as a list of its own: [[...], [...]]")
    commands = [_as_arguments(command) for command in (value if is_chain else [value])]
    for command in commands:
        _require_arguments(command)
    return commands


def _require_arguments(command: Any) -> None:
    if not isinstance(command, list) or not command:
        raise ValueError(f"expected a program and its arguments, not {command!r:.60}")
    for argument in command:
        if not isinstance(argument, str | int | float):
            raise ValueError(
                f"an argument must be text, not {argument!r:.60}. Put a placeholder in quotes"
            )
    if "&&" in command:
        raise ValueError("there is no shell to read &&. Write a chain: [[...], [...]]")


def _as_arguments(value: Any) -> Any:
    """A command may be one line, as a shell would split it. In a list, `true` is a word."""
    if isinstance(value, str):
        return shlex.split(value)
    if isinstance(value, list):
        return [str(item).lower() if isinstance(item, bool) else item for item in value]
    return value


def _as_python(value: Any) -> Any:
    if value is not True and not (isinstance(value, str) and value):
        raise ValueError("give the path of the Python that has EasyRec, or true to look for it")
    return value


def _as_validation(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"0?\.\d+", value):
        value = float(value)
    if isinstance(value, dict):
        return Latest.model_validate(value)
    is_share = isinstance(value, float) and 0 < value < 1
    if not is_share and not isinstance(value, str):
        raise ValueError(
            "give a share of the rows between 0 and 1, a file, or {by: COLUMN, share: 0.2}"
        )
    return value


def _as_schema(value: Any) -> Any:
    """A word names a dialect, and anything with a dot in it is the path of a schema."""
    if not isinstance(value, str):
        return OwnSchema.model_validate(value)
    return OwnSchema.model_validate({"proto": value}) if "." in value else value


def _as_metric(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _as_confirm(value: Any) -> Any:
    if value in ("auto", True):
        return {}
    if value is False:
        return None
    if not isinstance(value, dict | Confirm):
        raise ValueError("give auto, false, or {finalists: N, seeds: N}")
    return value


def _as_search(value: Any) -> Any:
    """A `search:` whose entries have all been commented out is null in YAML."""
    return {} if value is None else value


Names = Annotated[list[str], BeforeValidator(_as_list)]
Steps = Annotated[int, Field(gt=0, le=MAX_STEPS)]


class Keys(BaseModel):
    """A section of a space file. It refuses a key that it does not have."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Latest(Keys):
    """A `train.validation` that takes the rows with the highest values in a column."""

    by: str
    share: float = Field(0.2, gt=0, lt=1)


class OwnSchema(Keys):
    """A `schema` that is a file of the user's."""

    proto: str
    message: str | None = None
    include: Names = []


class Confirm(Keys):
    """The section `confirm`. What it leaves out depends on the number of trials."""

    finalists: PositiveInt | None = None
    seeds: int | None = Field(None, ge=2, le=1000)


class Train(Keys):
    """The section `train`: one key that chooses a trainer, and that trainer's options.

    A trainer's keys need not be declared here. Those that only its row in `TRAINERS` names are
    accepted as they are, and `given` hands them over. `command` is always a chain here: a list
    of commands, each a list of arguments.
    """

    command: Annotated[list[list[str]] | None, BeforeValidator(_as_commands)] = None
    python: str | None = None
    keras: str | None = None
    data: str | None = None
    easyrec: Annotated[str | bool | None, BeforeValidator(_as_python)] = None

    label: str | None = None
    columns: list[str] | None = None
    model: Literal["deepfm", "mlp", "dcn"] = "deepfm"
    task: Literal["binary", "multiclass", "regression"] | None = None
    categorical: Names = []
    numeric: Names = []
    ignore: Names = []
    validation: Annotated[float | str | Latest, BeforeValidator(_as_validation)] = 0.2
    batch_size: PositiveInt | None = None
    hidden: Annotated[list[PositiveInt], BeforeValidator(_as_list)] = [128, 64]
    embedding_dim: PositiveInt = 16
    stand_in: bool = False

    stack: PositiveInt | None = None
    trial_timeout: PositiveFloat | None = None
    keep: int = Field(3, ge=0)

    _undeclared: dict[str, Any] = PrivateAttr(default_factory=dict)
    _has_fallen_back: bool = PrivateAttr(default=False)

    def fall_back(self) -> None:
        """From now on, `row` is the fallback of the trainer that the file names."""
        self._has_fallen_back = True

    def given(self, key: str) -> Any:
        """The value of any key, or None for an undeclared one that the file does not have."""
        if key in Train.model_fields:
            return getattr(self, key)
        return self._undeclared.get(key)

    @property
    def key(self) -> str:
        """The key that chooses the trainer."""
        return self._trainer_keys()[0]

    @property
    def row(self) -> TrainerRow:
        row = TRAINERS[self.key]
        return row.fallback if self._has_fallen_back and row.fallback else row

    @property
    def can(self) -> Capabilities:
        """What the trainer can do."""
        return self.row.capabilities

    @property
    def is_told_steps(self) -> bool:
        """Whether the trainer is handed the run's length, and need not find it in its config."""
        if self.easyrec:
            return False
        if self.command is None:
            return True
        return any("{steps}" in argument for command in self.command for argument in command)

    def _trainer_keys(self) -> list[str]:
        return [key for key in TRAINERS if self.given(key) is not None]

    @model_validator(mode="wrap")
    @classmethod
    def _validated(cls, keys: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(keys, dict):
            return validate(keys)
        of_rows = {name for key, row in TRAINERS.items() for name in (key, *row.options)}
        undeclared = {name: keys[name] for name in keys.keys() & of_rows - cls.model_fields.keys()}
        train = validate({name: keys[name] for name in keys if name not in undeclared})
        train._undeclared = undeclared
        train._require_one_trainer()
        train._require_options_read(keys.keys() - TRAINERS.keys())
        if train.data and not train.label:
            raise ValueError("label is missing. Name the column to predict")
        return train

    def _require_one_trainer(self) -> None:
        found = self._trainer_keys()
        if len(found) != 1:
            listed = " and ".join(found) or "none"
            raise ValueError(f"give exactly one of {', '.join(TRAINERS)}; found {listed}")

    def _require_options_read(self, options: set[str]) -> None:
        ignored = sorted(options - set(self.row.options))
        if ignored:
            option = ignored[0]
            readers = " or ".join(key for key, row in TRAINERS.items() if option in row.options)
            raise ValueError(f"{option} goes with {readers}, and {self.key} would ignore it")


class Metric(Keys):
    """The section `metric`. Stored studies hold a hash of its fields, in this order."""

    name: str = Field("loss", min_length=1)
    goal: Literal["minimize", "maximize"] | None = None
    pick: Literal["last", "best"] = "last"
    events: str | None = None
    regex: str | None = None
    file: str | None = None
    decimal: Literal[".", ","] | None = None

    @property
    def sign(self) -> int:
        """1 where a lower value is better, and -1 where a higher one is."""
        if self.goal is None:
            return known_sign(self.name) or 0
        return 1 if self.goal == "minimize" else -1

    @property
    def sources(self) -> list[str]:
        """Which of the keys that say where to read the metric are given."""
        return [name for name in ("events", "regex", "file") if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if self.sign == 0:
            raise ValueError(
                f"is a higher or a lower {self.name} better? Add goal: maximize or goal: minimize"
            )
        if len(self.sources) > 1:
            raise ValueError(f"give one source, not {' and '.join(self.sources)}")
        return self


class Spec(Keys):
    """The top level of a space file."""

    name: str | None = None
    config: str | None = None
    schema_: Annotated[str | OwnSchema, BeforeValidator(_as_schema)] = Field(
        dialects.DEFAULT, alias="schema"
    )
    block: Names | None = None
    train: Train | None = None
    metric: Annotated[Metric, BeforeValidator(_as_metric)] = Metric.model_validate({})
    steps: Steps | None = None
    epochs: Steps | None = None
    proxy_steps: Steps | None = None
    trials: PositiveInt = 60
    timeout: PositiveFloat | None = None
    seed: int | None = Field(None, ge=0, lt=2**31)
    workers: int | None = Field(None, ge=1, le=1024)
    sampler: Literal["auto", "tpe", "random", "grid"] = "auto"
    stopping: Literal["auto", "none"] = "auto"
    confirm: Annotated[Confirm | None, BeforeValidator(_as_confirm)] = Confirm.model_validate({})
    search: Annotated[dict[str, Any], BeforeValidator(_as_search)] = {}
    start_from: Annotated[list[str] | None, BeforeValidator(_as_list)] = None

    @property
    def names_schema(self) -> bool:
        """Whether the file has the key `schema`."""
        return "schema_" in self.model_fields_set

    @property
    def times_steps(self) -> bool:
        """Whether a trial's result is the engine's own step time."""
        return self.train is not None and _times_steps(self.schema_, self.train.can)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, keys: dict[str, Any]) -> dict[str, Any]:
        train = keys["train"] if isinstance(keys.get("train"), dict) else {}
        rows = [row for key, row in TRAINERS.items() if key in train]
        if any(_times_steps(keys.get("schema"), row.capabilities) for row in rows):
            return _STEP_TIME_DEFAULTS | keys
        return keys

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("steps and epochs both give the run's length. Keep one of them")
        return self

    @model_validator(mode="after")
    def _fits_trainer(self) -> Self:
        if self.train is None:
            return self
        metric = self.metric
        if self.times_steps and (metric.name, metric.sign, self.workers) != ("step_time", 1, 1):
            raise ValueError(
                f"{self.schema_} minimizes step_time, one trial at a time. "
                "Remove metric and workers"
            )
        if metric.sources and not self.train.command:
            raise ValueError(f"metric.{metric.sources[0]} goes with train.command only")
        if metric.pick == "best" and not self.train.can.reports_own_progress:
            raise ValueError("metric.pick: best goes with train.command or train.python only")
        return self


def _times_steps(schema: object, can: Capabilities) -> bool:
    """Whether a trainer that can do this is timed under this schema, rather than trained."""
    if can.reads_whole_config or not isinstance(schema, str):
        return False
    try:
        return dialects.named(schema).tunes_step_time
    except InputError:
        # It is a path, or a misspelled name. Reading the schema says which, with the file's line.
        return False
