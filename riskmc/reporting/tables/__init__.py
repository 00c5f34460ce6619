"""Rendering of result tables as text, Markdown, LaTeX, HTML, CSV and JSON."""
