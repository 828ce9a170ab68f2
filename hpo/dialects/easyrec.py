"""EasyRec: its pipeline file and its optimizers. docs/easyrec.md gives the formulas.

Its schedules are in `easyrec_schedules`, and `easyrec_rows` counts its training rows.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpo.config import blocks, paths
from hpo.config.document import Config, Contents
from hpo.config.edit import Change
from hpo.config.messages import chosen, merge
from hpo.config.scanner import Tree
from hpo.config.schema import Message, Schema, new
from hpo.dialects import easyrec_rows, easyrec_schedules
from hpo.dialects.known import KnownDialect, adam_at_usual_rate
from hpo.dialects.specs import Faults, Lowering, OptimizerSpec, by_rule, ftrl_rule
from hpo.errors import InputError, located
from hpo.optim import roles
from hpo.optim.checks import Numbers
from hpo.optim.plan import EVERYTHING, Plan, Update
from hpo.optim.schedules import Schedule

MULTIPLIER = "embedding_learning_rate_multiplier"
PIPELINE_FIELDS = {"train_config", "optimizer_config", "model_config", "data_config"}
"""A file that has any of these at its top level is more than one bare optimizer block."""

COSINE_RESOLUTION = 1.5e-8
"""EasyRec works a cosine out in float32, which rounds a rate below this share of its peak to 0."""

type Owners = dict[int, list[tuple[str, ...]]]
"""For each number of `optimizer_config` entries, the kinds of variable that each entry moves."""

OWNERS: Owners = {1: [EVERYTHING], 2: [("wide", "embedding"), ("dense",)]}
WIDE_AND_DEEP_OWNERS: Owners = {
    1: [EVERYTHING],
    2: [("wide",), ("embedding", "dense")],
    3: [("wide",), ("embedding",), ("dense",)],
}


def _decay_faults(numbers: Numbers) -> Iterator[str]:
    for field in ("decay", "weight_decay"):
        if numbers.get(field, 0) > 1:
            yield f"{field} is {numbers[field]:g}. It must be at most 1."


def _rms_prop_faults(numbers: Numbers) -> Iterator[str]:
    yield from _decay_faults(numbers)
    if numbers["decay"] == 0 and numbers["epsilon"] == 0:
        yield "decay and epsilon are both 0, which gives NaN on a zero gradient. Raise either."


def _adagrad_faults(numbers: Numbers) -> Iterator[str]:
    if numbers["initial_accumulator_value"] == 0:
        yield "initial_accumulator_value is 0. It must be above 0."


def _lower_ftrl(numbers: Numbers, schedule: Schedule) -> Update:
    return Update(ftrl_rule(numbers), {**numbers, "beta": 0.0}, schedule, "lazy")


def _optimizer(
    family: roles.Family, lower: Lowering, faults: Faults = _decay_faults, **traits: Any
) -> OptimizerSpec:
    """A row of the table. No optimizer here multiplies its weight decay by the rate."""
    per_step = roles.WeightDecay.PER_STEP
    return OptimizerSpec(family, lower, faults, weight_decay=per_step, always_decays=True, **traits)


_MOMENTUM = by_rule("momentum", "lazy")
_FULL_ADAM = by_rule("adam", "full", epsilon=1e-8)
_LAZY_ADAM = by_rule("adam", "lazy", epsilon=1e-8)

OPTIMIZERS = {
    "rms_prop": _optimizer(roles.RMS_PROP, by_rule("rmsprop_from_one", "lazy"), _rms_prop_faults),
    "momentum": _optimizer(roles.MOMENTUM, _MOMENTUM),
    "momentumw": _optimizer(roles.MOMENTUM, _MOMENTUM),
    "adam": _optimizer(roles.ADAM, _FULL_ADAM),
    "adamw": _optimizer(roles.ADAM, _FULL_ADAM),
    "lazy_adam": _optimizer(roles.ADAM, _LAZY_ADAM, needs_embeddings=True),
    # With one worker, and every table hit by every batch, the async Adams are lazy Adam.
    "adam_async": _optimizer(roles.ADAM, _LAZY_ADAM, needs_special_build=True),
    "adam_asyncw": _optimizer(roles.ADAM, _LAZY_ADAM, needs_special_build=True),
    "adagrad": _optimizer(roles.ADAGRAD, by_rule("adagrad", "lazy", epsilon=0.0), _adagrad_faults),
    # The cosine ends at a rate of 0, so FTRL would fail in any run that went on a little longer.
    "ftrl": _optimizer(
        roles.FTRL, _lower_ftrl, needs_positive_rate=True, avoided_schedules=("cosine_decay",)
    ),
}


class EasyRecDialect(KnownDialect):
    """A whole EasyRec pipeline file, or one bare `optimizer_config`."""

    name = "easyrec"
    package = "protos"
    default_config = adam_at_usual_rate("adam_optimizer", "constant_learning_rate", "learning_rate")
    optimizers = OPTIMIZERS
    schedules = easyrec_schedules.SCHEDULES

    # Its weight decay does not fade with the rate, so it bears far less than other schemas do.
    portfolio = "easyrec"
    default_batch_size = 32
    clipping_field = "gradient_clipping_by_norm"
    embedding_multiplier = MULTIPLIER
    signed_fields = ("learning_rate_power",)
    divisor_fields = ("decay_steps", "total_steps", "hidden_size")
    inert_fields = ("use_moving_average", "moving_average_decay")

    def is_pipeline(self, tree: Tree) -> bool:
        found = blocks.find(tree)
        if found == [()]:
            return "model_config" in blocks.top_names(tree)
        return any(address[-1][0] == "optimizer_config" for address in found)

    def has_own_names(self, tree: Tree) -> bool:
        return any(name.endswith(("_optimizer", "_config")) for name in blocks.top_names(tree))

    def read(self, tree: Tree, schema: Schema) -> Contents:
        if not PIPELINE_FIELDS & blocks.top_names(tree):
            return super().read(tree, schema)
        train_address = blocks.train_address(tree)
        train = new(schema.type("TrainConfig"))
        for node in paths.nodes_at(tree.root, train_address):
            merge(tree, node, train, partial=True)
        if not train.optimizer_config:
            raise _no_block(tree)
        count = len(train.optimizer_config)
        return Contents(
            addresses=[(*train_address, ("optimizer_config", index)) for index in range(count)],
            blocks=list(train.optimizer_config),
            steps=int(train.num_steps),
            clip_norm=float(train.gradient_clipping_by_norm),
        )

    def count_rows(self, config: Config, folder: Path, enough: float) -> int | None:
        return easyrec_rows.training_rows(config, folder, enough)

    def steps_for_epochs(self, config: Config, steps: int) -> list[Change]:
        """EasyRec ends at its steps or after its epochs, whichever comes first."""
        return [Change((*config.train_address, ("num_steps", None)), str(steps))]

    def lower_config(self, config: Config, steps: int) -> Plan:
        owners = WIDE_AND_DEEP_OWNERS if config.model_class == "WideAndDeep" else OWNERS
        plan = self._lower_entries(config.blocks, owners, steps or config.steps)
        if config.clip_norm > 0:
            return replace(plan, clips={"global_clipnorm": config.clip_norm})
        return plan

    def lower(self, block: Message, steps: int) -> Plan:
        return self._lower_entries([block], OWNERS, steps)

    def schedule_of(self, block: Message, steps: int) -> Schedule:
        """The schedule of an `Optimizer`, or of a `LearningRate` by itself."""
        if block.DESCRIPTOR.name == "Optimizer":
            return super().schedule_of(block, steps)
        return self.schedule_in(block, steps)

    def in_schedule_of(self, optimizer: str) -> AbstractContextManager[None]:
        return located(optimizer)

    def vanishing_rate(self, schedule: Schedule) -> float:
        if schedule.formula is easyrec_schedules.cosine_decay:
            return float(COSINE_RESOLUTION * schedule.numbers["learning_rate_base"])
        return 0.0

    def usual_numbers(self, schedule: Schedule) -> Numbers:
        entries = schedule.numbers.get("schedule", ())
        return {**schedule.numbers, "step": [entry["step"] for entry in entries]}

    def dead_in_block(self, block: Message, index: int, plan: Plan) -> Iterator[str]:
        multiplier = _multiplier_of(block)
        embedding_rules = {update.rule for update in plan.updates if update.owns != ("dense",)}
        if multiplier != 1 and index > 0:
            yield f"{MULTIPLIER} is ignored: only the first entry's is read"
        elif multiplier not in (0, 1) and embedding_rules == {"adam"}:
            yield f"{MULTIPLIER} scales the gradient, and Adam divides it out again"
        if block.use_moving_average:
            yield "use_moving_average changes no metric, and fails on TensorFlow 2"

    def _lower_entries(self, entries: Sequence[Message], owners: Owners, steps: int) -> Plan:
        """The maths of a list of `optimizer_config` entries."""
        if len(entries) not in owners:
            raise InputError(
                f"{len(entries)} optimizer_config entries. EasyRec takes one, or two (embeddings, "
                "then the rest), and three only for WideAndDeep."
            )
        updates = []
        for index, owned in enumerate(owners[len(entries)]):
            with located(f"optimizer_config[{index}]") if len(entries) > 1 else nullcontext():
                update = self.update_of(entries[index], steps)
            optimizer = blocks.short_name(chosen(entries[index])[0])
            updates.append(replace(update, owns=owned, optimizer=optimizer))
        multiplier = _multiplier_of(entries[0])
        if not 0 <= multiplier < math.inf:
            raise InputError(f"{MULTIPLIER} is {multiplier:g}. Use a number from 0 up.")
        return Plan(tuple(updates), multiplier)


DIALECT = EasyRecDialect()


def _multiplier_of(block: Message) -> float:
    return float(getattr(block, MULTIPLIER)) if block.HasField(MULTIPLIER) else 1.0


def _no_block(tree: Tree) -> InputError:
    """The error for a pipeline file with no `optimizer_config`."""
    if blocks.find(tree) != [()]:
        return InputError(
            "this is no EasyRec config. Let opt-hpo init write its space file, or set schema: text."
        )
    return InputError(
        "no optimizer block. Add optimizer_config { adam_optimizer { ... } } to train_config."
    )
