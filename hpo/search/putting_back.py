"""Putting a config's settings back to the baseline's values, one at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from hpo.search.estimates import Estimates
from hpo.space.domains import Knob, Value
from hpo.space.space import Settings, Space

_CHOICES = ("optimizer", "schedule")


class Step(NamedTuple):
    """A config that has had some settings put back, with its estimated loss."""

    settings: Settings
    loss: float


def put_back(space: Space, settings: Settings, name: str) -> Settings:
    """The same settings with one put back. Another optimizer or schedule may bring its own."""
    others = {other: value for other, value in settings.items() if other != name}
    return completed(space, others)


def completed(space: Space, settings: Settings) -> Settings:
    """The closest config to some settings. Those that are left out get the baseline's values."""
    baseline = space.baseline()

    def choose(name: str, knob: Knob) -> Value:
        home = _home(baseline, name, knob)
        if name not in settings or settings[name] == home:
            return home
        return knob.domain.nearest(settings[name])

    return space.draw(choose)


def changed_names(space: Space, settings: Settings) -> list[str]:
    """The settings that could still be put back."""
    return [name for name in settings if put_back(space, settings, name)[name] != settings[name]]


def steps_back(space: Space, settings: Settings, estimates: Estimates) -> Iterator[Step]:
    """Ever plainer configs, down to the baseline. Each step is the one that harms least."""
    while names := changed_names(space, settings):
        options = [put_back(space, settings, name) for name in names]
        steps = map(Step, options, estimates.losses(options), strict=True)
        step = min(steps, key=lambda each: each.loss)
        yield step
        settings = step.settings


def effects(space: Space, settings: Settings, estimates: Estimates) -> dict[str, float]:
    """Each changed setting's share of the harm that putting it back would do, largest first."""
    names = changed_names(space, settings)
    options = [put_back(space, settings, name) for name in names]
    own_loss, *losses = estimates.losses([settings, *options])
    harms = {name: loss - own_loss for name, loss in zip(names, losses, strict=True)}
    harms = {name: harm for name, harm in harms.items() if harm > 0}
    total = sum(harms.values())
    return {name: harms[name] / total for name in sorted(harms, key=lambda name: -harms[name])}


def _home(baseline: Settings, name: str, knob: Knob) -> Value:
    """The value that a setting is put back to.

    That is the baseline's own, even outside a derived range. Where `search` rules that out, or the
    setting means something else under another optimizer, it is the knob's usual value.
    """
    if knob.is_given or name not in baseline or name.endswith(_CHOICES):
        return knob.usual
    follows_baseline = knob.domain.nearest(baseline[name]) == knob.usual
    return baseline[name] if follows_baseline else knob.usual
