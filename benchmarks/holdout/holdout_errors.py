"""Scores the default of `shrink` on held-out data, beside R's ashr if `Rscript` is on the path.

Each CSV file has the columns x, se, x_holdout and se_holdout, from two independent halves of each unit's
observations. The last two may be blank. The error of an estimate δ is Σ[(δ − x_holdout)² − se_holdout²],
divided by the same for δ = x.
"""

import argparse
import io
import shutil
import subprocess
from pathlib import Path

import numpy as np

import riskmc
from riskmc.arrays import BoolArray, FloatArray

LARGE_Z = 3
ASHR_SCRIPT = """
data <- read.csv(commandArgs(TRUE)[1])
default <- ashr::ash(data$x, data$se)$result
normal <- ashr::ash(data$x, data$se, mixcompdist = "normal")$result
write.table(cbind(default$PosteriorMean, normal$lfsr, normal$qvalue), row.names = FALSE, col.names = FALSE)
"""


def run_ashr(path: Path) -> FloatArray:
    """Return ashr's default estimates, and its lfsr and qvalue under a normal mixture, as three rows."""
    result = subprocess.run(["Rscript", "-e", ASHR_SCRIPT, path], capture_output=True, check=True)
    return np.loadtxt(io.BytesIO(result.stdout)).T


def report_errors(path: Path) -> float:
    """Print the errors on one file, and return that of riskmc's default."""
    x, sigma, holdout, holdout_sigma = np.genfromtxt(path, delimiter=",", skip_header=1).T

    def compute_error(estimates: FloatArray, is_scored: BoolArray) -> float:
        errors = (np.array([estimates, x]) - holdout) ** 2 - holdout_sigma**2
        error, raw_error = np.nansum(errors[:, is_scored], axis=1)
        return float(error / raw_error)

    estimates = {"riskmc": riskmc.shrink(x, sigma), "eb_adm": riskmc.shrink(x, sigma, "eb_adm")}
    is_large = abs(x / sigma) > LARGE_Z
    print(f"{path.name}: {x.size:,} rows, of which {is_large.sum():,} have |z| > {LARGE_Z}")
    if shutil.which("Rscript"):
        estimates["ashr"], lfsr, qvalue = run_ashr(path)
        ash = riskmc.fit(x, sigma, "ash", level=None)
        gaps = f"lfsr {abs(ash.lfsr - lfsr).max():.1e}, qvalue {abs(ash.qvalue - qvalue).max():.1e}"
        print(f"  largest difference between ash and ashr: {gaps}")
    is_row = np.ones(x.size, bool)
    for name, values in estimates.items():
        print(
            f"  {name}: {compute_error(values, is_row):.3f}; large |z| {compute_error(values, is_large):.3f}"
        )
    return compute_error(estimates["riskmc"], is_row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    errors = [report_errors(path) for path in parser.parse_args().files]
    print(f"Geometric mean of riskmc's errors: {np.exp(np.log(errors).mean()):.4f}")


if __name__ == "__main__":
    main()
