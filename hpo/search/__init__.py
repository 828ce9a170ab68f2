"""The coordinator, what it asks (sampler, stopping, verdict), and the workers that it keeps busy."""
