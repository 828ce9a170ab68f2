"""The ways to train a job: on the engine, through the user's function, or through their command."""
