"""Losses and metrics, which score estimates against θ."""
