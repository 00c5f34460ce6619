"""Validation of users' functions before, during and after a run. `user_functions.checks` lists the checks."""
