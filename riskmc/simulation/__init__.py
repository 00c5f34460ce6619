"""The simulation of a `Study`: planning, execution, checkpoints, standard errors and diagnostics."""
