"""Checkpoints, and the fingerprints that determine when saved work can be reused."""
