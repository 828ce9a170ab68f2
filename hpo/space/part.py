from hpo.space.block import BlockSpace

Part = BlockSpace  # SHIM
