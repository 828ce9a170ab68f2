"""The ways to train a job: the engine, the user's function, or the user's command."""
