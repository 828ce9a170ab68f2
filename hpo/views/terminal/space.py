"""The resolved search space, as `opt-hpo check` prints it."""

from collections.abc import Iterator

from hpo.space.block import BlockSpace
from hpo.space.domains import Choice, Knob
from hpo.space.space import Space
from hpo.views.terminal import words


def lines(space: Space) -> Iterator[str]:
    """The baseline, then each setting with its range, then the fields that could be added."""
    length = f", for {space.steps} steps" if space.steps else ""
    yield f"Baseline: {words.brief(space.baseline())}{length}."

    scopes = _scopes(space)
    knobs = [knob for _, knob in space.knobs()]
    width = max(len(knob.name) for knob in knobs)
    for knob in knobs:
        line = f"  {knob.name:<{width}}  {knob.domain}"
        if isinstance(knob.domain, Choice) and len(knob.domain.values) == 1:
            line += " (pinned)"
        if knob.name in scopes:
            line += f"  (for {', '.join(scopes[knob.name])})"
        yield line

    for block in space.blocks:
        if block.candidates:
            names = ", ".join(block.prefix + name for name in block.candidates)
            yield f"Candidates, with no known role: {names}."


def _scopes(space: Space) -> dict[str, list[str]]:
    """For each setting that only some trials have, the optimizers or schedules that it is for."""
    scopes: dict[str, list[str]] = {}
    for block in space.blocks:
        for _, knob in block.every_knob():
            is_qualified = "." in knob.name
            for scope in _restrictions(block, knob):
                # A plain name gets its last restriction: its schedules, or else its optimizers.
                if not is_qualified or knob.name not in scopes:
                    scopes[knob.name] = scope
    return scopes


def _restrictions(block: BlockSpace, knob: Knob) -> Iterator[list[str]]:
    """For each choice of a block in turn, the answers that lead to a setting.

    A choice is left out where every answer does, or where the setting's name says the answer.
    """
    variants = [variant for variant, knobs in block.knobs.items() if knob in knobs.values()]
    for level, column in enumerate(zip(*variants, strict=True)):
        answers = list(dict.fromkeys(column))
        earlier_answers = {variant[:level] for variant in variants}
        on_offer = {other[level] for other in block.knobs if other[:level] in earlier_answers}
        is_in_name = len(answers) == 1 and f"{answers[0]}." in knob.name
        if len(answers) < len(on_offer) and not is_in_name:
            yield answers
