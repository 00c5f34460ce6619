"""Figures of result tables and of real data, drawn with Matplotlib."""
