"""Writing of output files. Every output except a checkpoint goes through `output_policy.open_output`."""
