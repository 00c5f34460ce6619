"""Time riskmc against peers written directly in NumPy and numba. Run this on an otherwise idle machine."""

import argparse
import tempfile
from pathlib import Path

import against_r
import families
import models
import overheads
import posteriors
import reports
import reuse
import studies
import workloads

PARTS = {
    "workloads": workloads.compare_workloads,
    "studies": studies.compare_studies,
    "bits": workloads.measure_random_bit_cost,
    "estimators": families.compare_estimators,
    "families": families.compare_families,
    "models": models.compare_models,
    "startup": overheads.measure_startup,
    "cold": overheads.measure_cold_start,
    "threads": overheads.measure_thread_speedup,
    "scale": overheads.measure_large_studies,
    "reports": reports.measure_reports,
    "posteriors": posteriors.measure_posteriors,
    "groups": posteriors.measure_groups,
    "against_r": against_r.compare_with_r,
    "checkpoints": overheads.measure_checkpoint_cost,
    "reuse": reuse.measure_reuse,
    "dask": overheads.measure_dask_overhead,
}
"""The benchmarks by command-line name. Each receives an empty temporary directory and prints its results."""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    for name in parser.parse_args().parts or PARTS:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            PARTS[name](Path(directory))


if __name__ == "__main__":
    main()
