"""SHIM: use `config.dialect.paste(block, form)`."""  # SHIM

from hpo import dialects
from hpo.config.schema import Message


def as_python(block: Message) -> str:
    return dialects.of_message(block).paste(block, "python")


def as_json(block: Message) -> str:
    return dialects.of_message(block).paste(block, "json")
