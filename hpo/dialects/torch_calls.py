"""A `torch` block as calls of PyTorch's constructors. They are both pasted and carried out."""

import json
import re
from typing import Any

from hpo.config.messages import chosen
from hpo.config.schema import Message
from hpo.dialects.calls import INDENT, Call, Variable, arguments_of
from hpo.optim.shapes import WARMUP_START

PARAMETERS = Variable("params")
OPTIMIZER = Variable("optimizer")
GROUP_RATES = Variable('[group["lr"] for group in optimizer.param_groups]')

_MODULE = '''\
import torch


def make_optimizer(params):
    """The tuned optimizer and its scheduler. Step both after each batch."""
    optimizer = {optimizer}
    for group in optimizer.param_groups:
        group["lr"] *= group.get("lr_scale", 1.0)
    scheduler = {scheduler}
    return optimizer, scheduler
'''
_CALL_PATTERN = r"[\w.]+\(\n(?: {8}.*\n)* {4}\)"
MODULE_PATTERN = re.sub(r"\\\{\w+\\\}", lambda _: _CALL_PATTERN, re.escape(_MODULE))
"""A regular expression for that module, with any two calls in it."""


def written(block: Message, form: str) -> str:
    """A block as a `python` module that needs only PyTorch, or as `json`."""
    calls = {"optimizer": optimizer_call(block), "scheduler": scheduler_call(block)}
    if form == "python":
        return _MODULE.format_map({name: call.as_python(INDENT) for name, call in calls.items()})
    return json.dumps({name: call.as_data() for name, call in calls.items()}, indent=2) + "\n"


def optimizer_call(block: Message) -> Call:
    """The call that builds a block's optimizer, at the peak rate of its schedule."""
    _, optimizer = chosen(block)
    _, schedule = chosen(optimizer.learning_rate)
    arguments = {"params": PARAMETERS, "lr": arguments_of(schedule)["lr"]}
    fields = arguments_of(optimizer)
    if "beta1" in fields:
        arguments["betas"] = (fields.pop("beta1"), fields.pop("beta2"))
    if fields.get("nesterov") and not fields["momentum"]:
        # With no momentum, Nesterov's step is the plain one, but PyTorch refuses the pair.
        fields["nesterov"] = False
    return Call(optimizer.DESCRIPTOR.name, arguments | fields, "torch.optim")


def scheduler_call(block: Message) -> Call:
    """The call that builds a block's scheduler, warm-up included."""
    _, optimizer = chosen(block)
    name, schedule = chosen(optimizer.learning_rate)
    fields = arguments_of(schedule)
    del fields["lr"]
    warmup_steps = fields.pop("warmup_steps", 0)
    main = _scheduler(schedule.DESCRIPTOR.name, **_main_arguments(name, fields, warmup_steps))
    if not warmup_steps:
        return main
    warmup = _scheduler("LinearLR", start_factor=WARMUP_START, total_iters=warmup_steps)
    if name == "constant":
        return warmup
    return _scheduler("SequentialLR", schedulers=[warmup, main], milestones=[warmup_steps])


def _main_arguments(name: str, fields: dict[str, Any], warmup_steps: int) -> dict[str, Any]:
    """The arguments of the scheduler that follows the warm-up, and counts from its end."""
    others = {field: value for field, value in fields.items() if field != "total_steps"}
    match name:
        case "constant":
            return {"factor": 1.0}
        case "cosine":
            return {"T_max": fields["total_steps"] - warmup_steps, **others}
        case "linear":
            total_iters = fields["total_steps"] - warmup_steps
            return {"start_factor": 1.0, **others, "total_iters": total_iters}
        case "polynomial":
            return {"total_iters": fields["total_steps"] - warmup_steps, **others}
        case "multi_step":
            return fields | {"milestones": [step - warmup_steps for step in fields["milestones"]]}
        case "one_cycle":
            return {"max_lr": GROUP_RATES, **fields, "cycle_momentum": False}
        case _:
            return fields


def _scheduler(class_name: str, **arguments: Any) -> Call:
    return Call(class_name, {"optimizer": OPTIMIZER, **arguments}, "torch.optim.lr_scheduler")
