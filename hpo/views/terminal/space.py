"""The resolved space, as `check` prints it."""

from collections.abc import Iterator

from hpo.space.domains import Choice
from hpo.space.foreign import Foreign
from hpo.space.space import Space
from hpo.views.terminal import words


def lines(space: Space) -> Iterator[str]:
    yield f"Baseline: {words.brief(space.baseline())}" + (
        f", for {space.steps} steps." if space.steps else "."
    )
    users: dict[str, str] = {}
    for block in space.blocks:
        for _, knob in block.every_knob():
            variants = [variant for variant, knobs in block.knobs.items() if knob in knobs.values()]
            # The last choice that sets it apart: its schedules, or else its optimizers.
            for level, answers in enumerate(zip(*variants, strict=True)):
                names = list(dict.fromkeys(answers))
                on_offer = {
                    other[level]
                    for other in block.knobs
                    for own in variants
                    if other[:level] == own[:level]
                }
                is_named = len(names) == 1 and f"{names[0]}." in knob.name
                if (
                    len(names) < len(on_offer)
                    and not is_named
                    and (knob.name not in users or "." not in knob.name)
                ):
                    users[knob.name] = f"  (for {', '.join(names)})"
    knobs = [knob for _, knob in space.knobs()]
    width = max(len(knob.name) for knob in knobs)
    for knob in knobs:
        is_pinned = isinstance(knob.domain, Choice) and len(knob.domain.values) == 1
        yield f"  {knob.name:<{width}}  {knob.domain}{' (pinned)' * is_pinned}{users.get(knob.name, '')}"
    for block in space.blocks:
        if isinstance(block, Foreign) and block.candidates:
            yield f"Candidates, with no known role: {', '.join(block.prefix + name for name in block.candidates)}."
