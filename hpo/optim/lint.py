"""Dead settings: those that are valid, but do not do what they seem to."""

from collections.abc import Iterator

from hpo.config import paths
from hpo.config.document import Config


def dead_settings(config: Config, steps: int) -> Iterator[str]:
    """A sentence on each dead setting. `steps` is 0 where the run's length is not known."""
    has_several_blocks = len(config.addresses) > 1
    for index, address in enumerate(config.addresses):
        block_name = paths.spell(address[-1:])
        for sentence in config.dialect.dead_settings(config, index, steps):
            yield f"{block_name}: {sentence}" if has_several_blocks else sentence
