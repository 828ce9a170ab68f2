"""The resolved space, as `check` prints it."""

from collections.abc import Iterator

from hpo.display import words
from hpo.space.domains import Choice
from hpo.space.space import Space


def lines(space: Space) -> Iterator[str]:
    yield f"Baseline: {words.brief(space.baseline())}, for {space.steps} steps."
    users: dict[str, tuple[dict[str, None], dict[str, None]]] = {}
    for block in space.blocks.values():
        for (optimizer, schedule), knobs in block.knobs.items():
            for knob in knobs.values():
                optimizers, schedules = users.setdefault(knob.name, ({}, {}))
                optimizers[optimizer] = schedules[schedule] = None
    knobs = [knob for _, knob in space.knobs()]
    width = max(len(knob.name) for knob in knobs)
    everyone = {schedule for block in space.blocks.values() for _, schedule in block.knobs}
    for knob in knobs:
        optimizers, schedules = users.get(knob.name, ({}, {}))
        shared_by = (
            schedules if schedules and len(schedules) < len(everyone) else optimizers if len(optimizers) > 1 else ()
        )
        is_pinned = isinstance(knob.domain, Choice) and len(knob.domain.values) == 1
        note = f"  (for {', '.join(shared_by)})" if shared_by else ""
        yield f"  {knob.name:<{width}}  {knob.domain}{' (pinned)' * is_pinned}{note}"
