"""The keys of a space file."""

import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hpo.capabilities import TRAINERS, Capabilities
from hpo.metrics import known_sign

MAX_STEPS = 2**31 - 1
RUNNERS = ("command", "python", "keras", "data")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) or value is None else [value]


def _arguments(value: Any) -> Any:
    if isinstance(value, list):
        return [str(item).lower() if isinstance(item, bool) else item for item in value]
    return shlex.split(value) if isinstance(value, str) else value


def _share_or_file(value: Any) -> Any:
    if isinstance(value, dict):
        return Latest.model_validate(value)
    if not isinstance(value, str) and not (isinstance(value, float) and 0 < value < 1):
        raise ValueError(
            "give a share of the rows between 0 and 1, a file, or {by: COLUMN, share: 0.2}"
        )
    return value


def _schema(value: Any) -> Any:
    if isinstance(value, str) and "." not in value:
        return value
    return OwnSchema.model_validate({"proto": value} if isinstance(value, str) else value)


def _confirmation(value: Any) -> Any:
    if value in ("auto", True):
        return {}
    if value is not False and not isinstance(value, dict | Confirm):
        raise ValueError("give auto, false, or {finalists: N, seeds: N}")
    return None if value is False else value


Names = Annotated[list[str], BeforeValidator(_listed)]
Steps = Annotated[int, Field(gt=0, le=MAX_STEPS)]


class Keys(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Latest(Keys):
    by: str
    share: float = Field(0.2, gt=0, lt=1)


class OwnSchema(Keys):
    proto: str
    message: str | None = None
    include: Names = []


class Confirm(Keys):
    finalists: PositiveInt | None = None
    seeds: int | None = Field(None, ge=2, le=1000)


class Train(Keys):
    command: Annotated[list[str] | None, BeforeValidator(_arguments)] = Field(None, min_length=1)
    python: str | None = None
    keras: str | None = None
    data: str | None = None

    label: str | None = None
    columns: list[str] | None = None
    model: Literal["deepfm", "mlp", "dcn"] = "deepfm"
    task: Literal["binary", "multiclass", "regression"] | None = None
    categorical: Names = []
    numeric: Names = []
    ignore: Names = []
    validation: Annotated[float | str | Latest, BeforeValidator(_share_or_file)] = 0.2
    batch_size: PositiveInt | None = None
    hidden: Annotated[list[PositiveInt], BeforeValidator(_listed)] = [128, 64]
    embedding_dim: PositiveInt = 16
    stand_in: bool = False

    stack: PositiveInt | None = None
    trial_timeout: PositiveFloat | None = None
    keep: int = Field(3, ge=0)

    @property
    def runner(self) -> str:
        return next(name for name in RUNNERS if getattr(self, name) is not None)

    @property
    def can(self) -> Capabilities:
        """What the trainer that this section chooses can do."""
        return TRAINERS[self.runner].capabilities

    @property
    def on_engine(self) -> bool:
        return self.runner in ("keras", "data")

    @property
    def is_told_steps(self) -> bool:
        """Whether the trainer is handed the number of steps, rather than working it out from its config."""
        return self.command is None or any("{steps}" in argument for argument in self.command)

    @model_validator(mode="after")
    def _one_runner(self) -> Self:
        given = [name for name in RUNNERS if getattr(self, name) is not None]
        if len(given) != 1:
            raise ValueError(
                f"give exactly one of {', '.join(RUNNERS)}; found {' and '.join(given) or 'none'}"
            )
        users = {
            "stack": ("keras", "data"),
            "trial_timeout": ("command", "python"),
            "keep": ("command", "python"),
        }
        for key in sorted(self.model_fields_set - set(RUNNERS)):
            if self.runner not in (runners := users.get(key, ("data",))):
                raise ValueError(
                    f"{key} goes with {' or '.join(runners)}, and {self.runner} would ignore it"
                )
        if self.data and not self.label:
            raise ValueError("label is missing. Name the column to predict")
        return self


class Metric(Keys):
    name: str = Field("loss", min_length=1)
    goal: Literal["minimize", "maximize"] | None = None
    pick: Literal["last", "best"] = "last"
    events: str | None = None
    regex: str | None = None
    file: str | None = None
    decimal: Literal[".", ","] | None = None

    @property
    def sign(self) -> int:
        """1 where lower is better, -1 where higher is."""
        return {"minimize": 1, "maximize": -1, None: known_sign(self.name) or 0}[self.goal]

    @property
    def sources(self) -> list[str]:
        return [name for name in ("events", "regex", "file") if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _clear(self) -> Self:
        if not self.sign:
            raise ValueError(
                f"is a higher or a lower {self.name} better? Add goal: maximize or goal: minimize"
            )
        if len(self.sources) > 1:
            raise ValueError(f"give one source, not {' and '.join(self.sources)}")
        return self


class Spec(Keys):
    name: str | None = None
    config: str | None = None
    schema_: Annotated[str | OwnSchema, BeforeValidator(_schema)] = Field("easyrec", alias="schema")
    block: Names | None = None
    train: Train | None = None
    metric: Annotated[
        Metric, BeforeValidator(lambda given: {"name": given} if isinstance(given, str) else given)
    ] = Metric.model_validate({})
    steps: Steps | None = None
    proxy_steps: Steps | None = None
    trials: PositiveInt = 60
    timeout: PositiveFloat | None = None
    seed: int | None = Field(None, ge=0, lt=2**31)
    workers: int | None = Field(None, ge=1, le=1024)
    sampler: Literal["auto", "tpe", "random", "grid"] = "auto"
    stopping: Literal["auto", "none"] = "auto"
    confirm: Annotated[Confirm | None, BeforeValidator(_confirmation)] = Confirm.model_validate({})
    search: Annotated[
        dict[str, Any], BeforeValidator(lambda given: {} if given is None else given)
    ] = {}

    @property
    def times_steps(self) -> bool:
        """Whether a trial's result is the engine's own step time."""
        return self.schema_ == "rewriter" and bool(self.train and self.train.on_engine)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, keys: dict[str, Any]) -> dict[str, Any]:
        train = keys["train"] if isinstance(keys.get("train"), dict) else {}
        if keys.get("schema") == "rewriter" and train.keys() & {"keras", "data"}:
            keys = {"metric": "step_time", "workers": 1, "steps": 200} | keys
        return keys

    @model_validator(mode="after")
    def _fits_runner(self) -> Self:
        if self.times_steps and (self.metric.name, self.metric.sign, self.workers) != (
            "step_time",
            1,
            1,
        ):
            raise ValueError(
                "rewriter minimizes step_time, one trial at a time. Remove metric and workers"
            )
        if self.train and self.metric.sources and not self.train.command:
            raise ValueError(f"metric.{self.metric.sources[0]} goes with train.command only")
        if self.train and self.metric.pick == "best" and self.train.on_engine:
            raise ValueError("metric.pick: best goes with train.command or train.python only")
        return self
