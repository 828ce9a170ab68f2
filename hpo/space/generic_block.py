"""The space of an optimizer block whose maths are not known, from the names of its fields."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.config.scanner import scalar
from hpo.errors import InputError
from hpo.optim import roles
from hpo.optim.roles import Role
from hpo.space import fields, generic_roles, members
from hpo.space.block import BlockSpace, Setting, Variant
from hpo.space.domains import Domain, Knob, Range, Value, number_domain
from hpo.space.entries import Entry, changes_of, entries_of, replaced
from hpo.space.file import SpaceFile


class Scalar(NamedTuple):
    """One number, switch or name within a block.

    Attributes:
        name: Its name as a setting. That is the field's own inside an optimizer or a schedule, and
            a path inside any other message.
        owner: The optimizer or schedule that holds it. It is empty for none.
    """

    name: str
    entry: Entry
    owner: str
    address: Address

    @property
    def is_rate(self) -> bool:
        """Whether it is a learning rate, which moves with the peak and has no knob of its own."""
        is_number = type(self.entry.value) in (int, float)
        return is_number and bool(generic_roles.RATE.fullmatch(self.entry.name))


class Layout(NamedTuple):
    """The block as one variant has it: its tree of entries, and the scalars in that."""

    entries: list[Entry]
    scalars: list[Scalar]


class GenericBlockSpace(BlockSpace):
    """Searches the fields whose names give them a role, and with a schema its oneofs too."""

    def __init__(
        self, file: SpaceFile, config: Config, address: Address, steps: int, prefix: str
    ) -> None:
        super().__init__(file, address, prefix)
        self._steps = steps
        self._steps_address = config.steps_address
        self._layouts: dict[Variant, Layout] = {}
        self._answers: dict[str, list[str]] = {"optimizer": [], "schedule": []}

        descriptor = blocks.type_at(config.schema, config.tree, address)
        entries = entries_of(config.tree, paths.nodes_at(config.tree.root, address), descriptor)
        scalars = list(self._scalars_in(entries, address))
        self._peak = _peak_of(scalars)
        for kind in self._answers:
            member = members.find(entries, kind)
            if member:
                self.baseline[kind] = blocks.short_name(member.name)
        self._add_variants((), entries, undecided=list(self.baseline))

        by_name = {each.name: each.entry for each in scalars if not each.is_rate}
        single = {name: entry for name, entry in by_name.items() if not entry.is_repeated}
        self.baseline |= {name: entry.value for name, entry in single.items()}
        self.baseline["learning_rate"] = self._peak
        self.candidates = self._candidates_among(single)

    def names(self) -> list[str]:
        names = self.decision_names()
        if self._peak:
            names.append("learning_rate")
        for layout in self._layouts.values():
            names += [each.name for each in layout.scalars if not each.is_rate]
        return names

    def changes(self, settings: Mapping[str, Value], steps: int) -> list[Change]:
        variant = self.variant(settings)
        entries, scalars = self._layouts[variant]
        peak = _peak_of(scalars)
        literals: dict[Entry, str] = {}
        for each in scalars:
            value = each.entry.value
            if each.is_rate:
                if peak and settings["learning_rate"] != peak:
                    value = float(f"{value * settings['learning_rate'] / peak:.6g}")
            elif each.name in self.knobs[variant]:
                value = settings[each.name]
            if value != each.entry.value:
                literals[each.entry] = fields.literal(value, each.entry.is_quoted)
        if steps != self._steps:
            literals |= self._refitted(entries, literals, steps / self._steps)
        return list(changes_of(entries, self.address, literals))

    def _refitted(
        self, entries: list[Entry], literals: Mapping[Entry, str], factor: float
    ) -> dict[Entry, str]:
        """New literals for the counts of steps, in a run `factor` times as long as the baseline."""
        if any(entry.name == "by_epoch" and entry.value for entry in entries):
            return {}
        refitted: dict[Entry, str] = {}
        for entry in entries:
            literal = literals.get(entry, entry.literal)
            if entry.is_message:
                refitted |= self._refitted(entry.value, literals, factor)
            elif literal and blocks.counts_schedule_steps(entry.name):
                count = scalar(literal)
                is_run_length = not self.address and self._steps_address == ((entry.name, None),)
                if type(count) is int and count > 0 and not is_run_length:
                    refitted[entry] = str(math.ceil(count * factor))
        return refitted

    def _candidates_among(self, entries: Mapping[str, Entry]) -> list[str]:
        """The numbers and switches that the text has, and that nothing searches."""
        searched = {name for knobs in self.knobs.values() for name in knobs}
        written = [name for name, entry in entries.items() if entry.literal and not entry.is_quoted]
        return [
            name
            for name in written
            if name not in searched and not generic_roles.LENGTH.match(name)
        ]

    def _answers_to(self, decision: str) -> Sequence[str]:
        return self._answers[decision]

    def _add_variants(self, variant: Variant, entries: list[Entry], undecided: list[str]) -> None:
        """Adds the choices that are still `undecided`, and the knobs of each variant they give."""
        if not undecided:
            scalars = list(self._scalars_in(entries, self.address))
            self._layouts[variant] = Layout(entries, scalars)
            self.knobs[variant] = self._knobs_of(variant, scalars)
            return
        kind, *rest = undecided
        current = members.find(entries, kind)
        assert current
        optimizer = variant[0] if variant else None
        options = members.Alternatives(self._peak, self._steps).to(current, optimizer)
        self._answers[kind] += options
        answers = self._add_decision(variant, kind, list(options), by_default=list(options))
        if not answers:
            with self._file.at("search", kind):
                raise InputError(f"{optimizer} has none of these. It has {', '.join(options)}.")
        for answer in answers:
            with_answer = replaced(entries, current, options[answer])
            self._add_variants((*variant, answer), with_answer, rest)

    def _scalars_in(
        self, entries: list[Entry], address: Address, scope: str = "", owner: str = ""
    ) -> Iterator[Scalar]:
        """The scalars in a message, less the run's length and those of any block inside it."""
        for entry in entries:
            here = (*address, (entry.name, None))
            if not entry.is_message:
                if here != self._steps_address:
                    yield Scalar(scope + entry.name, entry, owner, here)
            elif members.kind_of(entry):
                yield from self._scalars_in(entry.value, here, scope, blocks.short_name(entry.name))
            elif members.holds_settings(entry):
                yield from self._scalars_in(entry.value, here, scope, owner)
            elif not blocks.is_block(entry.name):
                inner = self._scalars_in(entry.value, here, f"{scope}{entry.name}.", owner)
                if not entry.is_repeated:
                    yield from inner
                elif owner:
                    # The steps of a schedule are a repeated message. Of those, only the rates move.
                    yield from (each for each in inner if each.is_rate)

    def _knobs_of(self, variant: Variant, scalars: list[Scalar]) -> dict[str, Knob]:
        optimizer = variant[0] if "optimizer" in self.baseline else ""
        knobs = {}
        peak = _peak_of(scalars)
        if peak:
            knobs["learning_rate"] = self._knob(self._rate_setting(variant, optimizer, peak))
        schedule_steps = _schedule_steps(scalars) or self._steps
        for each in scalars:
            if each.is_rate or each.entry.is_repeated:
                continue
            setting = self._setting(each, variant, optimizer, schedule_steps)
            if setting.key or setting.derived:
                knobs[each.name] = self._knob(setting)
        return knobs

    def _rate_setting(self, variant: Variant, optimizer: str, peak: float) -> Setting:
        """The peak lies around the config's own, unless the optimizer is of another family."""
        family = roles.guessed_family(optimizer)
        base_family = roles.guessed_family(self.baseline.get("optimizer", ""))
        role = generic_roles.rate_around(peak) if family is base_family else family.rate
        assert isinstance(role.domain, Range)
        return Setting(
            "learning_rate",
            self._key_for("learning_rate", variant),
            owner=optimizer,
            group=(family, role),
            derived=role.domain,
            usual=role.usual,
            read_entry=partial(number_domain, derived=role.domain, whole=False),
        )

    def _setting(
        self, each: Scalar, variant: Variant, optimizer: str, schedule_steps: int
    ) -> Setting:
        """Describes a scalar that is no rate. `search` may name it by its whole path too."""
        entry = each.entry
        key = self._key_for(each.name, variant)
        path = paths.spell(each.address)
        if not key and path in self._file.spec.search:
            key = path
        derived = None
        # In a flat block, such as Caffe's, nothing says whether a number left out is read at all.
        if entry.literal is not None or each.owner or not self._peak:
            derived = generic_roles.domain_around(
                optimizer, entry.name, entry.value, schedule_steps, entry.enum_names
            )
        role = Role(derived, entry.value) if derived else None
        return Setting(
            each.name,
            key,
            owner=each.owner,
            group=(blocks.family(each.owner) or each.owner, role),
            derived=derived,
            usual=entry.value,
            read_entry=partial(_entry_domain, entry, derived),
        )


def _entry_domain(entry: Entry, derived: Domain | None, given: Any) -> Domain:
    """What an entry of `search`, which is `given`, allows for a scalar."""
    if isinstance(derived, Range):
        return number_domain(given, derived, derived.whole)
    return fields.domain_of(given, entry.value, entry.is_quoted, entry.field)


def _peak_of(scalars: Sequence[Scalar]) -> float:
    """The highest rate, or 0 where there is none."""
    return float(max((each.entry.value for each in scalars if each.is_rate), default=0))


def _schedule_steps(scalars: Sequence[Scalar]) -> int:
    """The length that a schedule gives itself, or 0 where it gives none."""
    lengths = [each.entry.value for each in scalars if generic_roles.LENGTH.fullmatch(each.name)]
    return lengths[0] if lengths else 0
