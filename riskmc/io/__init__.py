"""Input and output of files.

- `reading/` converts a data file to a `DataTable`.
- `conditions` parses and evaluates the row conditions of `--where`.
- `writing/` writes every output file, atomically and under one overwrite policy.
- `names` and `cell_text` hold the text conversions that these three share.
"""
