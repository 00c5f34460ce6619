"""Spells an option of `show`, `plot` or `report` for messages, as the caller's interface does."""

import click


def format_option(name: str) -> str:
    """Return "--name" within a riskmc command, and otherwise "`name`", the keyword of the Python function."""
    context = click.get_current_context(silent=True)  # It may belong to a user's own click program.
    is_command_line = context is not None and context.command.callback.__module__.startswith("riskmc.")
    return f"--{name}" if is_command_line else f"`{name}`"
