"""Parse and validate a config (a TOML file, a dict or flags), and expand it to a `Study`."""
