"""Reading of data files. The entry point is `reader.read_data_file`, whose stages are:

1. `file_content` reads and decompresses the bytes.
2. `delimited_text` or `workbook` splits them into `RawRows`. `parquet` needs neither this stage nor the next.
3. `header` and `header_checks` locate the table, and `body` converts it to the columns of a `DataTable`.
4. `row_filter` selects the rows that satisfy the conditions of `--where`.
5. `totals/` rejects rows that are totals of other rows.

`number_parsing` converts a column to numbers when it is first requested.

A row index counts from 0. A row number counts from 1 at the top of the file, as a spreadsheet displays it.
"""
