"""A captured EasyRec graph as a model for the engine. docs/architecture.md gives the outline."""
