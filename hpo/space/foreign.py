from hpo.space.generic_block import GenericBlockSpace

Foreign = GenericBlockSpace  # SHIM
