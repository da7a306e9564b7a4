"""Steps into an engine's memory, for fitting and for writing alike."""
