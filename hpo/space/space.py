"""The search space: which settings a trial may have, and the config that they make."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hpo.config import paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.messages import differences
from hpo.errors import InputError, suggest
from hpo.optim.lowering import plan_of
from hpo.space import fields, shapes
from hpo.space.block import MULTIPLIER, Block
from hpo.space.domains import Choice, Knob, Value
from hpo.space.file import SpaceFile

Settings = dict[str, Value]
"""One point of a space, by the names of `search`: optimizer, schedule, learning_rate, beta1 and so on."""


class Space:
    """
    Attributes:
        base: The config to improve.
        steps: The length of a run.
    """

    def __init__(self, file: SpaceFile, embeddings: bool | None = None) -> None:
        """`embeddings` says whether the model has any, where the runner knows."""
        self.file = file
        self.base, self.steps = file.read_config()
        if embeddings is None and self.base.model_class:
            embeddings = True
        self.embeddings = embeddings
        several = len(self.base.blocks) > 1
        owners = plan_of(self.base, self.steps).updates
        self.blocks = {
            index: Block(
                file,
                self.base.blocks[index],
                self.steps,
                f"optimizer_config[{index}]." if several else "",
                embeddings if owners[index].owns != ("dense",) else False,
            )
            for index in self._tuned_blocks()
            if embeddings is not False or "dense" in owners[index].owns
        }
        self.fields: dict[str, fields.Field] = {}
        for key in file.spec.search:
            if not any(key in block.used for block in self.blocks.values()):
                with file.at("search", key):
                    self._add_field(key)
        with file.at("search"):
            if not self.blocks and not self.fields:
                raise InputError("there is nothing to search. Tune a block, or name a field.")
            self._try_extremes()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Space":
        """The space that a space file describes. It needs no `train`."""
        return cls(SpaceFile(Path(path)))

    def suggest(self, trial: Any) -> Config:
        """Draws a config from an Optuna trial, with whichever sampler its study has."""
        return self.config(self.draw(lambda _, knob: knob.domain.suggest(trial, knob.name)))

    def draw(self, choose: Callable[[str, Knob], Value]) -> Settings:
        """Asks for each setting that the earlier answers call for."""
        settings: Settings = {}
        for block in self.blocks.values():
            optimizer = settings[block.prefix + "optimizer"] = choose(block.prefix + "optimizer", block.optimizer)
            schedule = settings[block.prefix + "schedule"] = choose(block.prefix + "schedule", block.schedule)
            for name, knob in block.knobs[optimizer, schedule].items():
                settings[block.prefix + name] = choose(block.prefix + name, knob)
        return settings | {key: choose(key, field.knob) for key, field in self.fields.items()}

    def random(self, rng: Any) -> Settings:
        return self.draw(lambda _, knob: knob.domain.at(rng.random()))

    def nearest(self, wanted: Mapping[str, Value]) -> Settings:
        """The point of this space that is closest to some settings."""
        return self.draw(lambda name, knob: knob.domain.nearest(wanted[name]) if name in wanted else knob.usual)

    def knobs_of(self, settings: Mapping[str, Value]) -> dict[str, Knob] | None:
        """The knob behind each setting, or None for settings that lie outside this space."""
        knobs: dict[str, Knob] = {}

        def note(name: str, knob: Knob) -> Value:
            knobs[name] = knob
            return settings[name] if settings.get(name) in knob.domain else knob.usual

        return knobs if self.draw(note) == settings else None

    def knobs(self) -> Iterator[tuple[str, Knob]]:
        """Every knob once, with the name of its setting."""
        for block in self.blocks.values():
            every = [("optimizer", block.optimizer), ("schedule", block.schedule)]
            every += [pair for knobs in block.knobs.values() for pair in knobs.items()]
            yield from ((block.prefix + name, knob) for name, knob in dict.fromkeys(every))
        yield from ((key, field.knob) for key, field in self.fields.items())

    def baseline(self) -> Settings:
        """The base config as settings. They may lie outside the space."""
        settings: Settings = {}
        for block in self.blocks.values():
            names = block.knobs.get((block.baseline["optimizer"], block.baseline["schedule"]), ["learning_rate"])
            settings |= {block.prefix + name: block.baseline[name] for name in ("optimizer", "schedule", *names)}
        return settings | {key: field.baseline for key, field in self.fields.items()}

    def changes(self, settings: Mapping[str, Value]) -> list[Change]:
        changes = [change for key, field in self.fields.items() for change in field.changes(settings[key])]
        for index, block in self.blocks.items():
            own = {name.removeprefix(block.prefix): value for name, value in settings.items()}
            changes += differences(
                self.base.tree, self.base.addresses[index], self.base.blocks[index], block.message(own)
            )
        return changes

    def config(self, settings: Mapping[str, Value]) -> Config:
        config = self.base.changed(self.changes(settings))
        with self.file.at("search"):
            plan_of(config, self.steps)
        return config

    def _tuned_blocks(self) -> list[int]:
        if self.file.spec.block is None:
            return list(range(len(self.base.blocks)))
        tuned: set[int] = set()
        with self.file.at("block"):
            for path in self.file.spec.block:
                for address in paths.resolve(self.base.tree, path):
                    places = self.base.addresses
                    found = {
                        i for i, at in enumerate(places) if len(at) == len(address) and fields.overlap(at, address)
                    }
                    if not found:
                        listed = ", ".join(map(paths.spell, places)) or "the whole file"
                        raise InputError(f"{path} is not an optimizer block. The blocks are: {listed}.")
                    tuned |= found
        return sorted(tuned)

    def _add_field(self, key: str) -> None:
        top = {node.name for node in self.base.tree.root.children or ()}
        first = key.replace("[", ".").split(".")[0].strip()
        is_setting = any(key.startswith(block.prefix) for block in self.blocks.values() if block.prefix)
        if key != fields.CLIPPING and (first not in top or self.base.is_bare or is_setting):
            raise self._unknown(key, top)
        train = self.file.spec.train
        tuned = [self.base.addresses[index] for index in self.blocks]
        field = fields.field_of(key, self.file.spec.search[key], self.base, tuned, bool(train and train.on_engine))
        for other, taken in self.fields.items():
            if any(itertools.starmap(fields.overlap, itertools.product(field.addresses, taken.addresses))):
                raise InputError(f"{other} names the same field. Keep one of them.")
        self.fields[key] = field

    def _unknown(self, key: str, top: set[str]) -> InputError:
        names = [name for block in self.blocks.values() for name in block.names()]
        name = key.rpartition(".")[2]
        if name in shapes.PEAK_FIELDS:
            return InputError("call it learning_rate: that is the schedule's peak, whichever field holds it.")
        if key.rpartition("].")[2] in names:
            why = "the model has no embeddings, or " if name == MULTIPLIER else ""
            return InputError(
                f"it applies to nothing: {why}no optimizer or schedule that is searched has it, or another entry "
                "overrides it. Remove it, or add one that has it."
            )
        return InputError(f"no such setting or field. {suggest(key, [*names, *sorted(top)], 'Names')}")

    def _try_extremes(self) -> None:
        """Derived ranges are valid throughout. The user's are tried at their ends, so that no trial fails later."""
        for block in self.blocks.values():
            for (optimizer, schedule), knobs in block.knobs.items():
                if not any(knob.is_given for knob in knobs.values()):
                    continue
                usual = {name: knob.usual for name, knob in knobs.items()}
                ends = {name: _ends(knob) for name, knob in knobs.items()}
                # Only a schedule's own fields can contradict each other; the rest are tried one at a time.
                joint = {"learning_rate", "warmup", *shapes.own_fields(schedule)} & knobs.keys()
                corners = [dict(zip(joint, at, strict=True)) for at in itertools.product(*(ends[n] for n in joint))]
                corners += [{name: end} for name in knobs.keys() - joint if knobs[name].is_given for end in ends[name]]
                for corner in corners:
                    plan_of(block.message({"optimizer": optimizer, "schedule": schedule} | usual | corner), self.steps)


def _ends(knob: Knob) -> set[Value]:
    if isinstance(knob.domain, Choice):
        return {min(knob.domain.values), max(knob.domain.values)}
    return {0 if knob.domain.off else knob.domain.low, knob.domain.high}
