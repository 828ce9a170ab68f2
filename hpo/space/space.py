"""The search space: which settings a trial may have, and the config that they make."""

import itertools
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
from hpo.optim import shapes
from hpo.optim.lowering import plan_of
from hpo.space import fields
from hpo.space.block import BlockSpace
from hpo.space.domains import Domain, Knob, Value
from hpo.space.file import NO_STEPS, SpaceFile
from hpo.space.generic_block import GenericBlockSpace
from hpo.space.known_block import KnownBlockSpace

Settings = dict[str, Value]
"""One point of a space, by the names of `search`: optimizer, schedule, learning_rate and so on."""

_SHORTENS_RUN = re.compile("batch|accum|iter_size")
_LENGTHENS_RUN = re.compile("epoch|patience")
"""The names of fields whose higher values make a run shorter, and longer."""


class Space:
    """A search space, derived from the schema and the base config, and narrowed by `search`.

    Attributes:
        file: The space file.
        base: The config to improve.
        length: The length of a run of the base config, and where that is known from.
        steps: That length in steps. It is 0 where it is not known, and the schema can do without.
        embeddings: Whether the model has any, or None where that is not known.
        blocks: The space of each optimizer block that is tuned.
        fields: The other fields that are searched, by their keys in `search`.
    """

    def __init__(
        self, file: SpaceFile, embeddings: bool | None = None, length: RunLength | None = None
    ) -> None:
        """`embeddings` is what the trainer knows of the model. `length` replaces the file's."""
        self.file = file
        self.base = file.config
        self.length = length or file.length
        self.steps = self.length.steps
        self.embeddings = True if embeddings is None and self.base.model_class else embeddings
        block_spaces = self._known_blocks() if self.base.is_trainable else self._generic_blocks()
        self.blocks = list(block_spaces)
        self._batch_size_address = blocks.batch_size_address(self.base.tree)
        self._epochs_address = blocks.epochs_address(self.base.tree)
        self.fields: dict[str, fields.Field] = {}
        for key in file.spec.search:
            if not any(key in block.used_keys for block in self.blocks):
                with file.at("search", key):
                    self._add_field(key)
        with file.at("search"):
            self._require_a_knob()
            for block in self.blocks:
                block.check_entries()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Space:
        """The space that a space file describes. It needs no `train`."""
        return cls(SpaceFile(Path(path)))

    def with_length(self, length: RunLength) -> Space:
        """The same space for runs of another length."""
        return Space(self.file, self.embeddings, length)

    # Points of the space.

    def suggest(self, trial: Any) -> Config:
        """Draws a config from an Optuna trial, with whichever sampler its study has."""
        if self.length.origin is Origin.UNKNOWN and self.base.is_trainable:
            with self.file.at("steps"):
                raise InputError(NO_STEPS)
        return self.config(self.draw(lambda _, knob: knob.domain.suggest(trial, knob.name)))

    def draw(self, choose: Callable[[str, Knob], Value]) -> Settings:
        """Asks `choose` for each setting that the earlier answers call for."""
        settings: Settings = {}
        for block in self.blocks:
            settings |= block.draw(choose)
        for key, field in self.fields.items():
            settings[key] = choose(key, field.knob)
        return settings

    def random(self, rng: Any) -> Settings:
        """A uniform draw, from a generator that has `random()`."""
        return self.draw(lambda _, knob: knob.domain.at(rng.random()))

    def nearest(self, wanted: Mapping[str, Value]) -> Settings:
        """The point that is closest to some settings. Those left out get their usual values."""

        def closest(name: str, knob: Knob) -> Value:
            return knob.domain.nearest(wanted[name]) if name in wanted else knob.usual

        return self.draw(closest)

    def baseline(self) -> Settings:
        """The base config as settings. They may lie outside the space."""
        settings: Settings = {}
        for block in self.blocks:
            # Where its optimizer or schedule is not searched, only its rate is a setting.
            knob_names = block.knobs.get(block.variant(block.baseline), ["learning_rate"])
            for name in [*block.decision_names(), *knob_names]:
                settings[block.prefix + name] = block.baseline[name]
        return settings | {key: field.baseline for key, field in self.fields.items()}

    # Knobs.

    def knobs_of(self, settings: Mapping[str, Value]) -> dict[str, Knob] | None:
        """The knob behind each setting, or None for settings that lie outside this space."""
        knobs: dict[str, Knob] = {}

        def note(name: str, knob: Knob) -> Value:
            knobs[name] = knob
            return settings[name] if settings.get(name) in knob.domain else knob.usual

        redrawn = self.draw(note)
        return knobs if redrawn == settings else None

    def knobs(self) -> Iterator[tuple[str, Knob]]:
        """Every knob once, with the name of its setting."""
        for block in self.blocks:
            yield from block.every_knob()
        for key, field in self.fields.items():
            yield key, field.knob

    def ranges(self) -> list[tuple[str, Domain]]:
        """Each knob's name and domain: all that tells one search from another."""
        return [(knob.name, knob.domain) for _, knob in self.knobs()]

    # From settings to a trial.

    def changes(self, settings: Mapping[str, Value]) -> list[Change]:
        """The changes to the base config that give it these settings."""
        changes: list[Change] = []
        for key, field in self.fields.items():
            changes += field.changes(settings[key])
        changes += self._changes_of_length(settings)
        steps = self.steps_of(settings)
        for block in self.blocks:
            changes += block.changes(block.own(settings), steps)
        return changes

    def config(self, settings: Mapping[str, Value]) -> Config:
        """The base config with these settings. Raises `InputError` if it could not train."""
        with self.file.at("search"):
            config = self.base.changed(self.changes(settings))
            if config.is_trainable:
                plan_of(config, self.steps_of(settings))
        return config

    def steps_of(self, settings: Mapping[str, Value]) -> int:
        """The length of a trial. Where epochs bound a run, they and the batch size decide it."""
        if self.length.data and self.batch_size_of(settings):
            return self.length.data.rescaled(self.steps, self.batch_size_of(settings))
        batch_size = self._count_at(self._batch_size_address, settings, self.length.batch_size)
        epochs = self._count_at(self._epochs_address, settings, self.length.epochs)
        return self.length.steps_with(batch_size, epochs)

    def batch_size_of(self, settings: Mapping[str, Value]) -> int:
        """The batch size for a trainer that holds the rows, or 0 where that is not searched."""
        return int(settings.get(fields.BATCH_SIZE, 0)) if self._trainer_holds_rows else 0

    def changes_batch_size(self, settings: Mapping[str, Value]) -> bool:
        """Whether a trial differs from the baseline in a batch size that its config cannot say."""
        return self.batch_size_of(settings) != self.batch_size_of(self.baseline())

    def share_of_usual_length(self, settings: Mapping[str, Value]) -> float:
        """The least share of the baseline's length that a trial with these settings may have."""
        share = 1.0
        for key, usual in self.baseline().items():
            value = settings.get(key)
            if not _is_positive_number(value) or not _is_positive_number(usual):
                continue
            name = key.rpartition(".")[2]
            if _SHORTENS_RUN.search(name):
                share *= min(usual / value, 1.0)
            elif _LENGTHENS_RUN.search(name):
                share *= min(value / usual, 1.0)
        return share

    @property
    def _trainer_holds_rows(self) -> bool:
        spec = self.file.spec
        return spec.train is not None and spec.train.can.holds_rows and not spec.times_steps

    def _changes_of_length(self, settings: Mapping[str, Value]) -> list[Change]:
        """Fits the config's own number of steps to a batch size, so that it sees the same rows."""
        data, address = self.length.data, self.base.steps_address
        max_steps, batch_size = self.length.max_steps, self.batch_size_of(settings)
        if not (data and address and max_steps and batch_size) or batch_size == data.batch_size:
            return []
        return [Change(address, str(data.rescaled(max_steps, batch_size)))]

    def _count_at(self, address: Address | None, settings: Mapping[str, Value], usual: int) -> int:
        """A trial's value of a field that decides its length, or `usual` if it is not searched."""
        if address is None:
            return usual
        for key, field in self.fields.items():
            if any(fields.overlap(address, own) for own in field.addresses):
                return int(settings[key])
        # In a config that is one flat block, the field is a setting of that block.
        return int(settings.get(paths.spell(address), usual))

    # Building the space.

    def _tuned_addresses(self) -> list[Address]:
        """The blocks that the space file's `block` names, or else all of them."""
        block_paths = self.file.spec.block
        if block_paths is None:
            return self.base.addresses
        with self.file.at("block"):
            resolved = [paths.resolve(self.base.tree, path) for path in block_paths]
        return list(dict.fromkeys(itertools.chain.from_iterable(resolved)))

    def _known_blocks(self) -> Iterator[BlockSpace]:
        """The tuned blocks of a config whose maths are known, less any that would move nothing."""
        addresses, tuned = self.base.addresses, self._tuned_addresses()
        for wanted in tuned:
            if not any(fields.is_same(address, wanted) for address in addresses):
                listed = ", ".join(map(paths.spell, addresses)) or "the whole file"
                with self.file.at("block"):
                    raise InputError(
                        f"{paths.spell(wanted)} is not an optimizer block. "
                        f"The blocks are: {listed}."
                    )
        for index, update in enumerate(plan_of(self.base, self.steps).updates):
            address = addresses[index]
            is_tuned = any(fields.overlap(address, wanted) for wanted in tuned)
            moves_nothing = self.embeddings is False and "dense" not in update.owns
            if is_tuned and not moves_nothing:
                prefix = f"{paths.spell(address[-1:])}." if len(addresses) > 1 else ""
                embeddings = False if update.owns == ("dense",) else self.embeddings
                yield KnownBlockSpace(self.file, self.base, index, self.steps, prefix, embeddings)

    def _generic_blocks(self) -> Iterator[BlockSpace]:
        """The tuned blocks of any other config. A prefix has the part of a path that differs."""
        tuned = self._tuned_addresses()
        shared_depth = _shared_depth([address[:-1] for address in tuned])
        for address in tuned:
            nodes = paths.nodes_at(self.base.tree.root, address)
            if len(nodes) > 1 or nodes[0].children is None:
                with self.file.at("block"):
                    raise InputError(
                        f"{paths.spell(address)} is not one message. "
                        "Name one, with its index if need be."
                    )
            prefix = f"{paths.spell(address[shared_depth:])}." if len(tuned) > 1 else ""
            yield GenericBlockSpace(self.file, self.base, address, self.steps, prefix)

    def _add_field(self, key: str) -> None:
        """Adds a key of `search` that no block has used, as the path of another field."""
        if key == fields.BATCH_SIZE and self._trainer_holds_rows:
            entry = self.file.spec.search[key]
            self.fields[key] = fields.batch_size_field(entry, self.base, self.length.data)
            return
        if not self._may_be_path(key):
            raise self._unknown_key(key)
        train = self.file.spec.train
        field = fields.field_of(
            key,
            self.file.spec.search[key],
            self.base,
            tuned=[block.address for block in self.blocks],
            is_config_read=not train or train.can.reads_whole_config or bool(train.row.fallback),
        )
        for other_key, other in self.fields.items():
            pairs = itertools.product(field.addresses, other.addresses)
            if any(fields.overlap(address, other_address) for address, other_address in pairs):
                raise InputError(f"{other_key} names the same field. Keep one of them.")
        self.fields[key] = field

    def _may_be_path(self, key: str) -> bool:
        """Whether a key of `search` could name a field outside the tuned blocks."""
        if key == self.base.dialect.clipping_field:
            return True
        if self.base.is_bare and self.blocks:
            return False
        if any(block.prefix and key.startswith(block.prefix) for block in self.blocks):
            return False
        first_name = re.split(r"[.\[]", key)[0].strip()
        return first_name in blocks.top_names(self.base.tree)

    def _unknown_key(self, key: str) -> InputError:
        """The error for a key of `search` that is neither a setting in use nor a path."""
        setting_names = [name for block in self.blocks for name in block.names()]
        _, _, last_name = key.rpartition(".")
        _, _, without_prefix = key.rpartition("].")
        if last_name in shapes.PEAK_FIELDS:
            return InputError(
                "call it learning_rate: that is the schedule's peak, whichever field holds it."
            )
        if without_prefix in setting_names:
            is_multiplier = last_name == self.base.dialect.embedding_multiplier
            other_cause = "the model has no embeddings, or " if is_multiplier else ""
            return InputError(
                f"it applies to nothing: {other_cause}no optimizer or schedule that is searched "
                "has it, or another entry overrides it. Remove it, or add one that has it."
            )
        names = [*setting_names, *sorted(blocks.top_names(self.base.tree))]
        return InputError(f"no such setting or field. {suggest(key, names, 'Names')}")

    def _require_a_knob(self) -> None:
        if any(self.knobs()):
            return
        message = "there is nothing to search. Tune a block, or name a field."
        if self.blocks:
            candidates = [name for block in self.blocks for name in block.candidates]
            message += f" No field has a known role. {suggest('', candidates, 'Candidates')}"
        raise InputError(message)


def _is_positive_number(value: Value) -> bool:
    return isinstance(value, int | float) and value > 0


def _shared_depth(addresses: list[Address]) -> int:
    """How many steps all of these addresses start with."""
    depth = 0
    for steps in zip(*addresses, strict=False):
        if len(set(steps)) > 1:
            break
        depth += 1
    return depth
