"""Measure selected cells of the tables of `bench.py estimators models families`.

For example: python benchmarks/speed/cells.py "horseshoe|fdr" --k 10 300
"""

import argparse
import re

import families
import models
from speedups import Table, print_table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", help="a regular expression that selects rows by title")
    parser.add_argument("--k", type=int, nargs="+", help="the values of k (default: those of each table)")
    arguments = parser.parse_args()
    for table in families.build_estimator_table(), models.build_model_table(), families.build_family_table():
        if rows := [row for row in table.rows if re.search(arguments.pattern, row.title)]:
            print_table(Table(rows, arguments.k or table.k_values))


if __name__ == "__main__":
    main()
