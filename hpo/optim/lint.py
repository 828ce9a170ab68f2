"""Settings of a config that are valid, but do not do what they seem to."""

from collections.abc import Iterator
from types import SimpleNamespace

from hpo.config.document import Config
from hpo.optim.lowering import plan_of
from hpo.optim.schedules import Schedule


def dead_settings(config: Config, steps: int) -> Iterator[str]:
    """`steps` is 0 where the run's length is unknown."""
    updates = plan_of(config, steps).updates
    for index, (block, update) in enumerate(zip(config.blocks, updates, strict=True)):
        found = list(_of_schedule(update.schedule, steps)) if steps else []
        if block.HasField("embedding_learning_rate_multiplier") and block.embedding_learning_rate_multiplier != 1:
            owners = [other.rule for other in updates if {"wide", "embedding"} & set(other.owns)]
            if index:
                found.append("embedding_learning_rate_multiplier is ignored: only the first entry's is read")
            elif all("adam" in rule for rule in owners) and block.embedding_learning_rate_multiplier:
                found.append("embedding_learning_rate_multiplier scales the gradient, and Adam divides it out again")
        if block.use_moving_average:
            found.append("use_moving_average changes no metric, and fails on TensorFlow 2")
        yield from (f"optimizer_config[{index}]: {text}" if len(updates) > 1 else text for text in found)


def _of_schedule(schedule: Schedule, steps: int) -> Iterator[str]:
    n = SimpleNamespace(**schedule.numbers)
    for field in ("warmup_steps", "burnin_steps"):
        if getattr(n, field, 0) >= steps:
            yield f"the warm-up outlasts the run: {field} is {getattr(n, field)}, and the run has {steps} steps"
    if schedule.name == "exponential_decay":
        if n.min_learning_rate >= n.initial_learning_rate:
            yield "the decay never fires: min_learning_rate is not below initial_learning_rate"
        elif n.staircase and (first := n.burnin_steps + n.decay_steps) >= steps:
            yield f"the decay never fires: its first drop is at step {first}, and the run has {steps} steps"
    if late := [entry["step"] for entry in getattr(n, "schedule", ()) if entry["step"] >= steps]:
        yield f"the entries from step {late[0]} on never fire: the run has {steps} steps"
    if hasattr(n, "total_steps") and not 0.95 * steps <= n.total_steps <= 1.05 * steps + 1:
        ends = "early" if n.total_steps < steps else "late"
        yield f"{schedule.name} ends {ends}: total_steps is {n.total_steps}, and the run has {steps} steps"
