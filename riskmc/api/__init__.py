"""The Python functions behind the commands, and the steps that they share."""
