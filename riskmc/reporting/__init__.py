"""Presentation of results: tables, figures, terminal summaries and progress bars."""
