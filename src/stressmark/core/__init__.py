"""Types, errors, seeds, intervals, the registry and probes: what every other layer may use."""
