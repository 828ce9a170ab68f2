"""The configs that a search starts with. `benchmarks/portfolio.py` learns them."""

import json
from importlib import resources

from hpo.config.blocks import family
from hpo.optim.reading import SPELLINGS
from hpo.search.features import decay_reach, kind
from hpo.space.block import Block
from hpo.space.part import Variant
from hpo.space.space import Settings, Space


def starts_of(space: Space) -> list[Settings]:
    """In order. EasyRec has lists of its own: its weight decay does not fade with the rate, so it bears far less."""
    if not any(isinstance(block, Block) for block in space.blocks):
        return []
    lists = json.loads(resources.files("hpo.search").joinpath("portfolio.json").read_text())
    own = lists.get(space.base.schema.name, lists["keras"])[
        "embeddings" if space.embeddings else "dense"
    ]
    return [point for start in own if (point := placed(start, space))]


def placed(start: Settings, space: Space) -> Settings | None:
    """The space's point for a start, whose weight decay is the sum over the run. None if it has no such optimizer."""
    blocks = [block for block in space.blocks if isinstance(block, Block)]
    wanted = {
        b.prefix + name: value
        for b in blocks
        for name, value in _spelled(start, b, space.steps).items()
    }
    return space.nearest(wanted) if wanted else None


def _spelled(start: Settings, block: Block, steps: int) -> Settings:
    kin = [variant for variant in block.knobs if family(variant[0]) == family(start["optimizer"])]
    if not kin:
        return {}

    def likeness(variant: Variant) -> tuple[bool, ...]:
        decays = ("weight_decay" in block.knobs[variant]) == ("weight_decay" in start)
        return variant[0] == start["optimizer"], decays, kind(variant[1]) == kind(start["schedule"])

    optimizer, schedule = max(kin, key=likeness)
    plain = {SPELLINGS.get(name, name): value for name, value in start.items()}
    own = {
        name: plain[key]
        for name in block.knobs[optimizer, schedule]
        if (key := SPELLINGS.get(name, name)) in plain
    }
    own |= {"optimizer": optimizer, "schedule": schedule}
    return own | {"weight_decay": start.get("weight_decay", 0) / decay_reach(own, block, steps)}
