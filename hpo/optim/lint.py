"""Settings of a config that are valid, but do not do what they seem to."""

from collections.abc import Iterator, Mapping
from typing import Any

from hpo.config import paths
from hpo.config.document import Config
from hpo.config.scanner import Node, Tree
from hpo.optim.lowering import plan_of

_WARMUPS = ("warmup_steps", "burnin_steps", "warmup_size")
_PERIODS = ("decay_steps", "decay_size", "stepsize")
_DROPS = ("step", "boundaries", "stepvalue", "schedule_sizes")
_ENDS = ("total_steps", "T_max", "total")


def dead_settings(config: Config, steps: int) -> Iterator[str]:
    """`steps` is 0 where the run's length is unknown."""
    for index, address in enumerate(config.addresses):
        if config.is_trainable:
            found = list(_of_known(config, index, steps))
        else:
            numbers: dict[str, Any] = {}
            for node in paths.nodes_at(config.tree.root, address):
                _gather(config.tree, node, numbers)
            found = list(_of_schedule(numbers, steps))
        where = f"{paths.spell(address[-1:])}: " if len(config.addresses) > 1 else ""
        yield from (where + text for text in found)


def _gather(tree: Tree, parent: Node, numbers: dict[str, Any]) -> None:
    """A foreign block's numbers by name, wherever they stand in it."""
    for node in parent.children or ():
        if node.children is not None:
            _gather(tree, node, numbers)
        elif isinstance(value := tree.value(node), str):
            continue
        elif node.name in _DROPS:
            numbers.setdefault(node.name, []).append(value)
        else:
            numbers[node.name] = value


def _of_known(config: Config, index: int, steps: int) -> Iterator[str]:
    updates, block = plan_of(config, steps).updates, config.blocks[index]
    schedule = updates[index].schedule
    numbers = {
        **schedule.numbers,
        "step": [entry["step"] for entry in schedule.numbers.get("schedule", ())],
    }
    if "decay_steps" in numbers and "staircase" not in numbers and not numbers.get("cycle"):
        warmup = numbers["warmup_steps"] if numbers.get("warmup_target") is not None else 0
        numbers["total_steps"] = numbers.pop("decay_steps") + warmup
    yield from _of_schedule(numbers, steps)
    if numbers.get("total") == -1:
        yield "total is -1, which Zoo documents as a constant rate, but the rate grows with each step"
    if numbers.get("warmup_steps") and numbers.get("warmup_target", 0) is None:
        yield "warmup_steps is ignored without warmup_target"
    if getattr(block, "decay", 0) and not schedule.decay:
        yield "decay is ignored by Nadam"
    multiplier = getattr(block, "embedding_learning_rate_multiplier", 1)
    if multiplier != 1 and block.HasField("embedding_learning_rate_multiplier"):
        if index:
            yield "embedding_learning_rate_multiplier is ignored: only the first entry's is read"
        elif multiplier and all(each.rule == "adam" for each in updates if each.owns != ("dense",)):
            yield "embedding_learning_rate_multiplier scales the gradient, and Adam divides it out again"
    if getattr(block, "use_moving_average", False):
        yield "use_moving_average changes no metric, and fails on TensorFlow 2"


def _of_schedule(n: Mapping[str, Any], steps: int) -> Iterator[str]:
    if n.get("min_learning_rate", -1) >= n.get("initial_learning_rate", float("inf")):
        yield "the decay never fires: min_learning_rate is not below initial_learning_rate"
        return
    if not steps or n.get("by_epoch"):
        return
    run = f"and the run has {steps} steps"
    for field in _WARMUPS:
        if n.get(field, 0) >= steps:
            yield f"the warm-up outlasts the run: {field} is {n[field]}, {run}"
    if n.get("warmup_portion", 0) * n.get("total", 0) >= steps:
        yield f"the warm-up outlasts the run: it takes {n['warmup_portion'] * n['total']:.0f} steps, {run}"
    for field in _PERIODS:
        if (
            field in n
            and n.get("staircase", True)
            and (first := n.get("burnin_steps", 0) + n[field]) >= steps
        ):
            yield f"the decay never fires: its first drop is at step {first}, {run}"
    if late := [step for field in _DROPS for step in n.get(field, ()) if step >= steps]:
        yield f"the entries from step {late[0]} on never fire: the run has {steps} steps"
    for field in _ENDS:
        if n.get(field, 0) > 0 and not 0.95 * steps <= n[field] <= 1.05 * steps + 1:
            yield f"the schedule ends {'early' if n[field] < steps else 'late'}: at step {n[field]}, {run}"
