"""The `--help` text of every command has an example, whose options and arguments that command accepts."""

import re
import shlex

import click
import pytest

from riskmc.cli import COMMANDS, main


@pytest.mark.parametrize("command_name", COMMANDS)
def test_help_has_valid_example(command_name, cli):
    help_text = cli(command_name, "--help").stdout.replace("\\\n", " ")
    examples = re.findall(rf"^ {{4,}}riskmc {command_name}\b(.*)$", help_text, re.MULTILINE)
    assert examples, help_text

    command = main.get_command(click.Context(main), command_name)
    for arguments in examples:
        # Parsing raises UsageError for an unknown option, an invalid value or a missing argument.
        command.make_context(command_name, shlex.split(arguments, comments=True))
