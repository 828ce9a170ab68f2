"""Tables for the built-in models: reading them, finding what each column means, and encoding them.

Start reading at `encode`, which calls the other modules in turn.
"""
