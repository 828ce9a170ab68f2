"""The bundled `.proto` files, installed as `hpo.protos`."""
