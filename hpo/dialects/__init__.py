"""The table of dialects. A dialect is all that opt-hpo knows of one schema."""

from dataclasses import dataclass
from typing import Any

from hpo.errors import InputError, suggest

DEFAULT = "easyrec"
FOR_KERAS_MODELS = "keras"
_NAMES = ("easyrec", "keras", "keras_v2", "zoo", "rewriter", "text")


@dataclass(frozen=True)
class Dialect:
    """What is known of one schema."""

    name: str
    knows_maths: bool
    can_paste: bool
    tunes_step_time: bool
    is_native_to_keras: bool

    @property
    def default_config(self) -> str:
        from hpo.config.document import DEFAULTS

        return DEFAULTS.get(self.name, "")

    def paste(self, block: Any, form: str) -> str:
        from hpo.optim import paste

        return paste.as_python(block) if form == "python" else paste.as_json(block)


def named(name: str) -> Dialect:
    """The dialect of this name."""
    if name not in (*_NAMES, "own"):
        raise InputError(f"no schema is called {name}. {suggest(name, _NAMES, 'Schemas')}")
    return Dialect(
        name, name in _NAMES[:4], name in _NAMES[1:4], name == "rewriter", name == "keras"
    )


def with_known_maths() -> list[str]:
    """The names of the dialects that the engine can train."""
    return list(_NAMES[:4])
