"""The search space: which settings a trial may have, and the config that they make."""

import itertools
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.length import Origin, RunLength
from hpo.config.paths import Address
from hpo.errors import InputError, suggest
from hpo.optim.lowering import plan_of
from hpo.space import fields, shapes
from hpo.space.block import MULTIPLIER, Block
from hpo.space.domains import Choice, Domain, Knob, Value
from hpo.space.file import NO_STEPS, SpaceFile
from hpo.space.foreign import Foreign
from hpo.space.part import Part

Settings = dict[str, Value]
"""One point of a space, by the names of `search`: optimizer, schedule, learning_rate, beta1 and so on."""


class Space:
    """
    Attributes:
        base: The config to improve.
        length: The length of a run of the base config, and where that is known from.
        steps: That length in steps. It is 0 where it is not known, and the schema can do without.
    """

    def __init__(
        self, file: SpaceFile, embeddings: bool | None = None, length: RunLength | None = None
    ) -> None:
        """`embeddings` says whether the model has any, where the runner knows. `length` replaces the file's."""
        self.file = file
        self.base, self.length = file.config, length or file.length
        self.steps = self.length.steps
        self.embeddings = True if embeddings is None and self.base.model_class else embeddings
        self.blocks = list(
            self._known_blocks() if self.base.is_trainable else self._foreign_blocks()
        )
        self._batch_size_address = blocks.batch_size_address(self.base.tree)
        self._epochs_address = blocks.epochs_address(self.base.tree)
        self.fields: dict[str, fields.Field] = {}
        for key in file.spec.search:
            if not any(key in block.used for block in self.blocks):
                with file.at("search", key):
                    self._add_field(key)
        with file.at("search"):
            if not any(self.knobs()):
                names = [
                    name
                    for block in self.blocks
                    if isinstance(block, Foreign)
                    for name in block.candidates
                ]
                hint = (
                    f" No field has a known role. {suggest('', names, 'Candidates')}"
                    if self.blocks
                    else ""
                )
                raise InputError(
                    f"there is nothing to search. Tune a block, or name a field.{hint}"
                )
            for block in self.blocks:
                if isinstance(block, Block):
                    self._try_extremes(block)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Space:
        """The space that a space file describes. It needs no `train`."""
        return cls(SpaceFile(Path(path)))

    def with_length(self, length: RunLength) -> Space:
        return Space(self.file, self.embeddings, length)

    def suggest(self, trial: Any) -> Config:
        """Draws a config from an Optuna trial, with whichever sampler its study has."""
        if self.length.origin is Origin.UNKNOWN and self.base.is_trainable:
            with self.file.at("steps"):
                raise InputError(NO_STEPS)
        return self.config(self.draw(lambda _, knob: knob.domain.suggest(trial, knob.name)))

    def draw(self, choose: Callable[[str, Knob], Value]) -> Settings:
        """Asks for each setting that the earlier answers call for."""
        settings = {
            name: value for block in self.blocks for name, value in block.draw(choose).items()
        }
        return settings | {key: choose(key, field.knob) for key, field in self.fields.items()}

    def random(self, rng: Any) -> Settings:
        return self.draw(lambda _, knob: knob.domain.at(rng.random()))

    def nearest(self, wanted: Mapping[str, Value]) -> Settings:
        """The point of this space that is closest to some settings."""
        return self.draw(
            lambda name, knob: knob.domain.nearest(wanted[name]) if name in wanted else knob.usual
        )

    def knobs_of(self, settings: Mapping[str, Value]) -> dict[str, Knob] | None:
        """The knob behind each setting, or None for settings that lie outside this space."""
        knobs: dict[str, Knob] = {}

        def note(name: str, knob: Knob) -> Value:
            knobs[name] = knob
            return settings[name] if settings.get(name) in knob.domain else knob.usual

        return knobs if self.draw(note) == settings else None

    def knobs(self) -> Iterator[tuple[str, Knob]]:
        """Every knob once, with the name of its setting."""
        for block in self.blocks:
            yield from block.every_knob()
        yield from ((key, field.knob) for key, field in self.fields.items())

    def ranges(self) -> list[tuple[str, Domain]]:
        """Each knob's name and domain: all that tells one search from another."""
        return [(knob.name, knob.domain) for _, knob in self.knobs()]

    def steps_of(self, settings: Mapping[str, Value]) -> int:
        """The length of a trial. Where epochs bound a run, it depends on the batch size and on their number."""
        batch_size = self._value_at(self._batch_size_address, settings, self.length.batch_size)
        epochs = self._value_at(self._epochs_address, settings, self.length.epochs)
        return self.length.steps_with(batch_size, epochs)

    def share_of_usual_length(self, settings: Mapping[str, Value]) -> float:
        """The least share of the baseline's length that a trial with these settings may rightly have."""
        shares = [1.0]
        for key, field in self.fields.items():
            name, value, usual = field.addresses[0][-1][0], settings[key], field.baseline
            if (
                isinstance(value, int | float)
                and isinstance(usual, int | float)
                and value > 0
                and usual > 0
            ):
                if re.search("batch|accum|iter_size", name):
                    shares.append(usual / value)
                elif re.search("epoch|patience", name):
                    shares.append(value / usual)
        return math.prod(min(share, 1.0) for share in shares)

    def baseline(self) -> Settings:
        """The base config as settings. They may lie outside the space."""
        settings: Settings = {}
        for block in self.blocks:
            names = [name for name, _ in block.forks.values()]
            names += block.knobs.get(block.variant(block.baseline), ["learning_rate"])
            settings |= {block.prefix + name: block.baseline[name] for name in names}
        return settings | {key: field.baseline for key, field in self.fields.items()}

    def changes(self, settings: Mapping[str, Value]) -> list[Change]:
        changes = [
            change for key, field in self.fields.items() for change in field.changes(settings[key])
        ]
        steps = self.steps_of(settings)
        return changes + [
            change for block in self.blocks for change in block.changes(block.own(settings), steps)
        ]

    def config(self, settings: Mapping[str, Value]) -> Config:
        with self.file.at("search"):
            config = self.base.changed(self.changes(settings))
            if config.is_trainable:
                plan_of(config, self.steps_of(settings))
        return config

    def _value_at(self, address: Address | None, settings: Mapping[str, Value], usual: int) -> int:
        """A trial's value of a field that decides its length, or the usual one where the field is not searched."""
        for key, field in self.fields.items():
            if address and any(fields.overlap(address, own) for own in field.addresses):
                return int(settings[key])
        return usual

    def _known_blocks(self) -> Iterator[Part]:
        places, wanted = self.base.addresses, self._wanted()
        with self.file.at("block"):
            for address in wanted:
                if not any(
                    len(at) == len(address) and fields.overlap(at, address) for at in places
                ):
                    listed = ", ".join(map(paths.spell, places)) or "the whole file"
                    raise InputError(
                        f"{paths.spell(address)} is not an optimizer block. The blocks are: {listed}."
                    )
        for index, update in enumerate(plan_of(self.base, self.steps).updates):
            is_wanted = any(fields.overlap(places[index], address) for address in wanted)
            if is_wanted and (self.embeddings is not False or "dense" in update.owns):
                prefix = f"optimizer_config[{index}]." if len(places) > 1 else ""
                embeddings = self.embeddings if update.owns != ("dense",) else False
                yield Block(self.file, self.base, index, self.steps, prefix, embeddings)

    def _foreign_blocks(self) -> Iterator[Part]:
        wanted = self._wanted()
        levels = zip(*(address[:-1] for address in wanted), strict=False)
        shared = len(list(itertools.takewhile(lambda level: len(set(level)) == 1, levels)))
        for address in wanted:
            with self.file.at("block"):
                nodes = paths.nodes_at(self.base.tree.root, address)
                if len(nodes) > 1 or nodes[0].children is None:
                    raise InputError(
                        f"{paths.spell(address)} is not one message. Name one, with its index if need be."
                    )
            prefix = f"{paths.spell(address[shared:])}." if len(wanted) > 1 else ""
            yield Foreign(self.file, self.base, address, self.steps, prefix)

    def _wanted(self) -> list[Address]:
        if self.file.spec.block is None:
            return self.base.addresses
        with self.file.at("block"):
            return list(
                dict.fromkeys(
                    at
                    for path in self.file.spec.block
                    for at in paths.resolve(self.base.tree, path)
                )
            )

    def _add_field(self, key: str) -> None:
        top = {node.name for node in self.base.tree.root.children or ()}
        first = key.replace("[", ".").split(".")[0].strip()
        is_setting = any(key.startswith(block.prefix) for block in self.blocks if block.prefix)
        if key != fields.CLIPPING and (
            first not in top or (self.base.is_bare and self.blocks) or is_setting
        ):
            raise self._unknown(key, top)
        train, tuned = self.file.spec.train, [block.address for block in self.blocks]
        field = fields.field_of(
            key,
            self.file.spec.search[key],
            self.base,
            tuned,
            not train or train.can.reads_whole_config,
        )
        for other, taken in self.fields.items():
            if any(
                itertools.starmap(
                    fields.overlap, itertools.product(field.addresses, taken.addresses)
                )
            ):
                raise InputError(f"{other} names the same field. Keep one of them.")
        self.fields[key] = field

    def _unknown(self, key: str, top: set[str]) -> InputError:
        names = [name for block in self.blocks for name in block.names()]
        name = key.rpartition(".")[2]
        if name in shapes.PEAK_FIELDS:
            return InputError(
                "call it learning_rate: that is the schedule's peak, whichever field holds it."
            )
        if key.rpartition("].")[2] in names:
            why = "the model has no embeddings, or " if name == MULTIPLIER else ""
            return InputError(
                f"it applies to nothing: {why}no optimizer or schedule that is searched has it, or another entry "
                "overrides it. Remove it, or add one that has it."
            )
        return InputError(
            f"no such setting or field. {suggest(key, [*names, *sorted(top)], 'Names')}"
        )

    def _try_extremes(self, block: Block) -> None:
        """Derived ranges are valid throughout. The user's are tried at their ends, so that no trial fails later."""
        for (optimizer, schedule), knobs in block.knobs.items():
            if not any(knob.is_given for knob in knobs.values()):
                continue
            usual = {name: knob.usual for name, knob in knobs.items()}
            ends = {name: _ends(knob) for name, knob in knobs.items()}
            joint = block.joint(schedule) & knobs.keys()
            corners = [
                dict(zip(joint, at, strict=True))
                for at in itertools.product(*(ends[n] for n in joint))
            ]
            corners += [
                {name: end}
                for name in knobs.keys() - joint
                if knobs[name].is_given
                for end in ends[name]
            ]
            for corner in corners:
                settings = {"optimizer": optimizer, "schedule": schedule} | usual | corner
                plan_of(block.message(settings, self.steps), self.steps)


def _ends(knob: Knob) -> set[Value]:
    if isinstance(knob.domain, Choice):
        return {min(knob.domain.values), max(knob.domain.values)}
    return {0 if knob.domain.off else knob.domain.low, knob.domain.high}
