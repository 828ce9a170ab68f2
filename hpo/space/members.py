"""The optimizer and the schedule in a block whose maths are not known, and their alternatives.

Both are found by their names. Where a schema shows that one is a member of a oneof, the oneof's
other members are filled in, so that they can be searched too.
"""

import re
from dataclasses import dataclass, replace

from hpo.config import blocks
from hpo.config.schema import FieldDescriptor
from hpo.optim.shapes import WARMUP_START
from hpo.space import fields, generic_roles
from hpo.space.domains import Value
from hpo.space.entries import Entry, default_of

_SCHEDULE = re.compile(r"constant|cosine|exponential|poly|manual|cycle|_decay$|_learning_rate$")


def kind_of(entry: Entry) -> str | None:
    """`optimizer` or `schedule` for a message that is named like one, and else None."""
    if not entry.is_message or entry.is_repeated or entry.name == "learning_rate":
        return None
    if blocks.family(entry.name):
        return "optimizer"
    return "schedule" if _SCHEDULE.search(entry.name) else None


def holds_settings(entry: Entry) -> bool:
    """Whether an entry is an optimizer, a schedule, or the `learning_rate` between the two."""
    return entry.is_message and (entry.name == "learning_rate" or kind_of(entry) is not None)


def find(entries: list[Entry], kind: str) -> Entry | None:
    """A block's optimizer or schedule. Of several side by side, the last holds, as in a oneof."""
    for entry in reversed(entries):
        if kind_of(entry) == kind:
            return entry
    for entry in filter(holds_settings, entries):
        inner = find(entry.value, kind)
        if inner:
            return inner
    return None


@dataclass(frozen=True)
class Alternatives:
    """Fills in the other members of a oneof.

    Attributes:
        peak: The highest rate of the base config.
        steps: The run's length, or 0 where it is not known.
    """

    peak: float
    steps: int

    def to(self, member: Entry, optimizer: str | None) -> dict[str, Entry]:
        """A member and those that could replace it, by name.

        `optimizer` is the one that the member stands in, or None if it is the first choice.
        """
        members = {blocks.short_name(member.name): member}
        oneof = member.field.containing_oneof if member.field else None
        if not oneof or not self.peak:
            return members
        for field in oneof.fields:
            if field is not member.field and field.message_type:
                other = self._filled_member(field, member, optimizer or field.name)
                if other:
                    members[blocks.short_name(field.name)] = other
        return members

    def _filled_member(self, field: FieldDescriptor, old: Entry, optimizer: str) -> Entry | None:
        """A member in place of `old`, or None where one of its fields would have to be guessed."""
        is_optimizer = kind_of(old) == "optimizer"
        if is_optimizer and not blocks.family(field.name):
            return None
        entries = []
        for inner in field.message_type.fields:
            if inner.message_type:
                entry = _carried_over(inner, old)
                is_needed = inner.is_repeated or inner.is_required or inner.name == "learning_rate"
            else:
                entry = None if inner.is_repeated else self._filled_scalar(inner, optimizer)
                is_needed = True
            if entry:
                entries.append(entry)
            elif is_needed:
                return None
        if is_optimizer and find(old.value, "schedule") and not find(entries, "schedule"):
            return None
        return Entry(field.name, entries, field, old.place)

    def _filled_scalar(self, field: FieldDescriptor, optimizer: str) -> Entry | None:
        """A scalar of a new member, or None where it would have to be guessed."""
        value: Value
        if generic_roles.RATE.fullmatch(field.name):
            value = float(f"{self.peak * _share_of_peak(field.name):.6g}")
        elif field.has_default_value and not generic_roles.depends_on_length(field.name):
            if not field.is_required:
                return default_of(field)
            value = default_of(field).value
        elif field.type == field.TYPE_BOOL and not field.is_required:
            return default_of(field)
        else:
            value = generic_roles.starting_value(optimizer, field.name, self.steps)
        if value is None:
            return None
        literal = fields.literal(value, is_quoted=field.type == field.TYPE_STRING)
        return Entry(field.name, value, field, literal=literal)


def _carried_over(field: FieldDescriptor, old: Entry) -> Entry | None:
    """The message of the old member that has this field's type, such as its schedule."""
    entries: list[Entry] = old.value
    for entry in entries:
        if entry.is_message and entry.field and entry.field.message_type is field.message_type:
            return replace(entry, name=field.name, field=field)
    return None


def _share_of_peak(rate_name: str) -> float:
    """How high a new schedule's rate is: the peak, the start of a warm-up, or else an end at 0."""
    if generic_roles.PEAK.fullmatch(rate_name):
        return 1.0
    return WARMUP_START if rate_name.startswith("warmup") else 0.0
