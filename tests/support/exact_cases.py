"""Reference values of the exact excess, shared by the tests of quadrature and of simulation."""

import csv

from support.helpers import DATA_DIRECTORY

REFERENCE_CASES = list(csv.DictReader((DATA_DIRECTORY / "exact_excess.csv").read_text().splitlines()))


def make_reference_config(case):
    size_key = "norm" if case["model"] == "normal" else "total"
    estimator = {"name": case["estimator"]}
    if case["value"]:
        estimator[case["parameter"]] = case["value"]
    return {
        "model": case["model"],
        "loss": case["loss"],
        "k": int(case["k"]),
        "theta": {"shape": case["shape"], size_key: float(case["size"])},
        "estimator": estimator,
    }
