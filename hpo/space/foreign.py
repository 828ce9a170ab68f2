"""The space of a block of any other trainer: the fields that have a role, and with a schema its oneofs too."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hpo.config import blocks, paths
from hpo.config.document import Config
from hpo.config.edit import Change
from hpo.config.paths import Address
from hpo.config.scanner import scalar
from hpo.errors import InputError
from hpo.optim.reading import short
from hpo.optim.rescale import counts_schedule_steps
from hpo.space import fields, roles
from hpo.space.domains import Domain, Knob, Range, Value, number_domain
from hpo.space.entries import Entry, changes_of, default_of, entries_of
from hpo.space.file import SpaceFile
from hpo.space.part import Part, Variant

RATE_REACH = 30
"""How far the rate is searched either side of the user's own."""

_SCHEDULE = re.compile(r"constant|cosine|exponential|poly|manual|cycle|_decay$|_learning_rate$")


class _Slot(NamedTuple):
    name: str
    entry: Entry
    owner: str
    """The optimizer or schedule that holds it, if one does."""
    path: Address


class Foreign(Part):
    """
    Attributes:
        candidates: The fields of the text that have no role. `search` may name them.
    """

    def __init__(
        self, file: SpaceFile, config: Config, address: Address, steps: int, prefix: str
    ) -> None:
        super().__init__(file, address, prefix)
        self._steps, self._length = steps, config.steps_address
        descriptor = blocks.type_at(config.schema, config.tree, address)
        base = entries_of(config.tree, paths.nodes_at(config.tree.root, address), descriptor)
        self._peak = _peak(self._slots(base))
        self._variants: dict[Variant, tuple[list[Entry], list[_Slot]]] = {}
        self._known: dict[str, list[str]] = {"optimizer": [], "schedule": []}
        self._made: dict[object, Knob] = {}
        self.baseline = {
            kind: short(member.name) for kind in self._known if (member := _member(base, kind))
        }
        self._walk((), base, list(self.baseline))
        single = {slot.name: slot.entry for slot in self._slots(base) if not _is_rate(slot)}
        single = {name: entry for name, entry in single.items() if not entry.is_repeated}
        self.baseline |= {name: entry.value for name, entry in single.items()} | {
            "learning_rate": self._peak
        }
        searched = {name for knobs in self.knobs.values() for name in knobs}
        self.candidates = [
            name
            for name, entry in single.items()
            if entry.literal
            and name not in searched
            and entry.literal[0] not in "\"'"
            and not roles.LENGTH.match(name)
        ]

    def names(self) -> list[str]:
        named = [
            slot.name
            for _, slots in self._variants.values()
            for slot in slots
            if not _is_rate(slot)
        ]
        return [
            *(name for name, _ in self.forks.values()),
            *["learning_rate"] * bool(self._peak),
            *named,
        ]

    def changes(self, settings: Mapping[str, Value], steps: int) -> list[Change]:
        variant = self.variant(settings)
        entries, slots = self._variants[variant]
        literals: dict[Entry, str] = {}
        peak = _peak(slots)
        for slot in slots:
            value = slot.entry.value
            if _is_rate(slot) and peak and settings["learning_rate"] != peak:
                value = float(f"{value * settings['learning_rate'] / peak:.6g}")
            elif slot.name in self.knobs[variant] and not _is_rate(slot):
                value = settings[slot.name]
            if value != slot.entry.value:
                literals[slot.entry] = fields.literal(value, _is_quoted(slot.entry))
        if steps != self._steps:
            literals |= self._refitted(entries, literals, steps / self._steps)
        return list(changes_of(entries, self.address, literals))

    def _refitted(
        self, entries: list[Entry], literals: Mapping[Entry, str], factor: float
    ) -> dict[Entry, str]:
        """New literals for the schedule's counts of steps, in a run that is `factor` times as long as the baseline."""
        if any(entry.name == "by_epoch" and entry.value for entry in entries):
            return {}
        refitted: dict[Entry, str] = {}
        for entry in entries:
            if entry.is_message:
                refitted |= self._refitted(entry.value, literals, factor)
            elif counts_schedule_steps(entry.name) and (entry in literals or entry.literal):
                count = scalar(literals.get(entry) or str(entry.literal))
                is_run_length = not self.address and self._length == ((entry.name, None),)
                if type(count) is int and count > 0 and not is_run_length:
                    refitted[entry] = str(math.ceil(count * factor))
        return refitted

    def _choices(self, name: str) -> Sequence[str]:
        return self._known[name]

    def _walk(self, variant: Variant, entries: list[Entry], kinds: list[str]) -> None:
        if not kinds:
            self._variants[variant] = entries, list(self._slots(entries))
            self.knobs[variant] = self._knobs(variant, self._variants[variant][1])
            return
        member = _member(entries, kinds[0])
        assert member
        members = {short(member.name): member}
        for field in (
            member.field.containing_oneof.fields
            if member.field and member.field.containing_oneof
            else ()
        ):
            if field is not member.field and (
                other := self._fresh(field, member, kinds[0], (*variant, field.name)[0])
            ):
                members[short(field.name)] = other
        self._known[kinds[0]] += members
        if not (answers := self._fork(variant, kinds[0], list(members), list(members))):
            with self._file.at("search", kinds[0]):
                raise InputError(f"{variant[0]} has none of these. It has {', '.join(members)}.")
        for answer in answers:
            self._walk((*variant, answer), _replaced(entries, member, members[answer]), kinds[1:])

    def _fresh(self, field: Any, old: Entry, kind: str, optimizer: str) -> Entry | None:
        """Another member of a oneof, or None where one of its fields would have to be guessed."""
        if (
            not field.message_type
            or not self._peak
            or (kind == "optimizer" and not blocks.family(field.name))
        ):
            return None
        entries = []
        for inner in field.message_type.fields:
            kept = [
                e
                for e in old.value
                if e.is_message and e.field and e.field.message_type is inner.message_type
            ]
            if inner.message_type and kept:
                entries.append(replace(kept[0], name=inner.name, field=inner))
            elif inner.is_repeated or (
                inner.message_type and (inner.is_required or inner.name == "learning_rate")
            ):
                return None
            elif not inner.message_type:
                if (entry := self._filled(inner, optimizer)) is None:
                    return None
                entries.append(entry)
        if (
            kind == "optimizer"
            and _member(old.value, "schedule")
            and not _member(entries, "schedule")
        ):
            return None
        return Entry(field.name, entries, field, old.step)

    def _filled(self, field: Any, optimizer: str) -> Entry | None:
        if roles.RATE.fullmatch(field.name):
            share = (
                1
                if roles.PEAK.fullmatch(field.name)
                else 0.01
                if field.name.startswith("warmup")
                else 0
            )
            value: Value = float(f"{self._peak * share:.6g}")
        elif field.has_default_value and not roles.is_sized(field.name):
            value = default_of(field).value if field.is_required else None
            if value is None:
                return default_of(field)
        elif field.type == field.TYPE_BOOL and not field.is_required:
            return default_of(field)
        elif (value := roles.fresh(optimizer, field.name, self._steps)) is None:
            return None
        return Entry(
            field.name, value, field, literal=fields.literal(value, field.type == field.TYPE_STRING)
        )

    def _slots(
        self, entries: list[Entry], scope: str = "", owner: str = "", path: Address = ()
    ) -> Iterator[_Slot]:
        """The scalars. A name is short inside an optimizer or a schedule, and a path inside any other message."""
        for entry in entries:
            here = (*(path or self.address), (entry.name, None))
            if not entry.is_message and here != self._length:
                yield _Slot(scope + entry.name, entry, owner, here)
            elif _kind(entry) or entry.name == "learning_rate":
                yield from self._slots(
                    entry.value, scope, short(entry.name) if _kind(entry) else owner, here
                )
            elif entry.is_message and not blocks.is_block(entry.name):
                inner = self._slots(entry.value, f"{scope}{entry.name}.", owner, here)
                # The steps of a schedule are a repeated message. Of those, only the rates move.
                yield from (
                    (s for s in inner if _is_rate(s) if owner) if entry.is_repeated else inner
                )

    def _knobs(self, variant: Variant, slots: list[_Slot]) -> dict[str, Knob]:
        optimizer = variant[0] if "optimizer" in self.baseline else ""
        knobs = {}
        if peak := _peak(slots):
            role = roles.rate_role(optimizer)
            if blocks.family(optimizer) == blocks.family(self.baseline.get("optimizer", "")):
                role = roles.Role(
                    Range(float(f"{peak / RATE_REACH:.3g}"), float(f"{peak * RATE_REACH:.3g}")),
                    peak,
                )
            key = self._entry("learning_rate", variant)
            knobs["learning_rate"] = self._knob(
                "learning_rate", key, optimizer, role, Entry("", 0.5)
            )
        limit = (
            next((slot.entry.value for slot in slots if roles.LENGTH.fullmatch(slot.name)), 0)
            or self._steps
        )
        for slot in slots:
            entry = slot.entry
            if _is_rate(slot) or entry.is_repeated:
                continue
            path = paths.spell(slot.path)
            key = self._entry(slot.name, variant) or (
                path if path in self._file.spec.search else None
            )
            names = (
                tuple(entry.field.enum_type.values_by_name)
                if entry.field and entry.field.enum_type
                else ()
            )
            # In a flat block, such as Caffe's, nothing says whether a number that is left out is read at all.
            is_read = entry.literal is not None or slot.owner or not self._peak
            derived = (
                roles.around(optimizer, entry.name, entry.value, limit, names) if is_read else None
            )
            if key or derived:
                role = roles.Role(derived or Range(0, 1), entry.value)
                knobs[slot.name] = self._knob(
                    slot.name, key, slot.owner, role if derived else None, entry
                )
        return knobs

    def _knob(
        self, name: str, key: str | None, owner: str, role: roles.Role | None, entry: Entry
    ) -> Knob:
        identity = name, key, blocks.family(owner) or owner, role
        if identity not in self._made:
            domain = self._given(key, role, entry) if key else role and role.domain
            assert domain
            label = key.removeprefix(self.prefix) if key else name
            label = f"{owner}.{label}" if owner and not label.startswith(f"{owner}.") else label
            usual = domain.nearest(role.usual if role else entry.value)
            self._made[identity] = Knob(self.prefix + label, domain, usual, key is not None)
        return self._made[identity]

    def _given(self, key: str, role: roles.Role | None, entry: Entry) -> Domain:
        self.used.add(key)
        given, field = self._file.spec.search[key], entry.field
        with self._file.at("search", key):
            if role and isinstance(role.domain, Range):
                return number_domain(given, role.domain, role.domain.whole)
            return fields.domain_of(given, entry.value, _is_quoted(entry), field)


def _kind(entry: Entry) -> str | None:
    if not entry.is_message or entry.is_repeated or entry.name == "learning_rate":
        return None
    return (
        "optimizer"
        if blocks.family(entry.name)
        else "schedule"
        if _SCHEDULE.search(entry.name)
        else None
    )


def _member(entries: list[Entry], kind: str) -> Entry | None:
    inner = (
        _member(e.value, kind)
        for e in entries
        if _kind(e) or (e.is_message and e.name == "learning_rate")
    )
    return next((entry for entry in reversed(entries) if _kind(entry) == kind), None) or next(
        filter(None, inner), None
    )


def _replaced(entries: list[Entry], old: Entry, new: Entry) -> list[Entry]:
    return [
        new if e is old else replace(e, value=_replaced(e.value, old, new)) if e.is_message else e
        for e in entries
    ]


def _is_rate(slot: _Slot) -> bool:
    return bool(roles.RATE.fullmatch(slot.entry.name)) and type(slot.entry.value) in (int, float)


def _peak(slots: Iterator[_Slot] | list[_Slot]) -> float:
    return float(max((slot.entry.value for slot in slots if _is_rate(slot)), default=0))


def _is_quoted(entry: Entry) -> bool:
    return (
        entry.literal[0] in "\"'" if entry.literal else entry.field.type == entry.field.TYPE_STRING
    )
