"""The table of dialects. A dialect is all that opt-hpo knows of one schema.

`base.Dialect` is the interface. `generic` serves any schema by its fields' usual names, and `known`
is the base of the schemas whose maths are known. No code outside this package names a
schema. A dialect's module is imported on first use, so this table costs nothing at start-up.
"""

import pkgutil
from typing import TYPE_CHECKING, cast

from hpo.dialects.base import Dialect, InexpressibleError
from hpo.errors import InputError, suggest

if TYPE_CHECKING:
    from hpo.config.schema import Message
    from hpo.dialects.known import KnownDialect

__all__ = ["Dialect", "InexpressibleError"]

_TABLE = {
    "easyrec": "hpo.dialects.easyrec:DIALECT",
    "keras": "hpo.dialects.keras:DIALECT",
    "keras_v2": "hpo.dialects.keras_v2:DIALECT",
    "zoo": "hpo.dialects.zoo:DIALECT",
    "torch": "hpo.dialects.torch:DIALECT",
    "rewriter": "hpo.dialects.rewriter:DIALECT",
    "text": "hpo.dialects.generic:TEXT",
    "own": "hpo.dialects.generic:OWN",
}
"""Where each dialect is, as `module:name`. A config that fits several gets the first."""

DEFAULT = "easyrec"
"""The schema of a space file that names none."""
FOR_KERAS_MODELS = "keras"
"""The schema of a space file that names none and trains a Keras model."""
TEXT = "text"
"""The schema of a config that is read as text alone."""
OWN = "own"
"""The name that a schema has when it comes from the user's own proto."""

_loaded: dict[str, Dialect] = {}


def register(name: str, reference: str) -> None:
    """Adds a row to the table. Workers must be able to import the `module:name` in it."""
    _TABLE[name] = reference


def reference_of(name: str) -> str:
    """A dialect's row of the table, as `module:name`."""
    if name not in _TABLE:
        raise no_such_schema(name)
    return _TABLE[name]


def named(name: str) -> Dialect:
    """The dialect of this name. Raises `InputError` where there is none."""
    reference = reference_of(name)
    if reference not in _loaded:
        _loaded[reference] = pkgutil.resolve_name(reference)
    return _loaded[reference]


def names() -> list[str]:
    """The names that a space file may give as its `schema`."""
    return [name for name in _TABLE if name != OWN]


def with_known_maths() -> list[str]:
    """The names of the dialects that the engine can train."""
    return [name for name in _TABLE if named(name).runs_on_engine]


def with_maths(dialect: Dialect) -> KnownDialect:
    """A dialect whose `knows_maths` is true, with the methods that only such a dialect has."""
    assert dialect.knows_maths
    return cast("KnownDialect", dialect)


def of_message(message: Message) -> KnownDialect:
    """The dialect that knows a message's maths. A trainer's own generated classes count too."""
    if not hasattr(message, "DESCRIPTOR"):
        given = type(message).__name__
        raise TypeError(f"Expected a Config or an optimizer block from hpo.parse, not a {given}.")
    package = message.DESCRIPTOR.file.package
    for name in _TABLE:
        dialect = named(name)
        if dialect.knows_maths and with_maths(dialect).package == package:
            return with_maths(dialect)
    known = ", ".join(name for name in _TABLE if named(name).knows_maths)
    raise InputError(
        f"only the maths of {known} are known, and not {message.DESCRIPTOR.full_name}'s."
    )


def no_such_schema(name: str) -> InputError:
    """The error for a name that is not in the table."""
    return InputError(f"no schema is called {name}. {suggest(name, names(), 'Schemas')}")
