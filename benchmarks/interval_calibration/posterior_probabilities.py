"""Measures the false sign rate of `lfsr`, and plots the calibration of `prob_above` and `prob_top`."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import riskmc
from riskmc.arrays import BoolArray, FloatArray

type PriorSampler = Callable[[np.random.Generator, int], FloatArray]

PRIORS: dict[str, PriorSampler] = {
    "normal": lambda rng, k: rng.normal(size=k),
    "two clusters": lambda rng, k: rng.normal(rng.choice([-1.0, 1.0], k), 0.3),
    "t3": lambda rng, k: rng.standard_t(3, k) / np.sqrt(3),
    "a tenth at 4": lambda rng, k: (rng.random(k) < 0.1) * 4.0,
    "a tenth at 1.5": lambda rng, k: (rng.random(k) < 0.1) * 1.5,
    "a tenth N(0, 4)": lambda rng, k: (rng.random(k) < 0.1) * rng.normal(0, 2, k),
}
SIGN_UNIT_COUNTS = (10, 30, 200, 1000)
SIGN_ROW_COUNT = 20_000
"""The number of rows over all the data sets of one prior and k."""
MAX_DATA_SET_COUNT = 300
MAX_LFSR = 0.05

PLOTTED_PRIORS = ("normal", "two clusters", "t3", "a tenth N(0, 4)")
PLOTTED_UNIT_COUNT = 300
PLOTTED_DATA_SET_COUNT = 60
THRESHOLD = 0.5
TOP_SHARE = 0.1
BIN_COUNT = 10


def draw_data(rng: np.random.Generator, prior: str, k: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return θ, x and σ, with variances that are uniform on (0.1, 1)."""
    theta = PRIORS[prior](rng, k)
    sigma = np.sqrt(rng.uniform(0.1, 1, k))
    return theta, rng.normal(theta, sigma), sigma


def measure_false_signs(prior: str, k: int) -> str:
    """Return the proportion of errors among the rows with a low lfsr, and the number of those rows."""
    rng = np.random.default_rng(k)
    error_count = 0
    selected_count = 0
    for _ in range(min(SIGN_ROW_COUNT // k, MAX_DATA_SET_COUNT)):
        theta, x, sigma = draw_data(rng, prior, k)
        fit = riskmc.fit(x, sigma, level=None)
        is_selected = fit.lfsr < MAX_LFSR
        selected_count += is_selected.sum()
        error_count += (np.sign(fit.estimate) != np.sign(theta))[is_selected].sum()
    return f"{error_count / selected_count:.1%} of {selected_count:,}"


def bin_outcomes(probabilities: FloatArray, outcomes: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean probability and the frequency of the outcome, in each bin that is not empty."""
    bins = np.minimum(probabilities * BIN_COUNT, BIN_COUNT - 1).astype(int)
    counts = np.bincount(bins)
    is_used = counts > 0
    means = (
        np.array([np.bincount(bins, probabilities), np.bincount(bins, outcomes)])[:, is_used]
        / counts[is_used]
    )
    return means[0], means[1]


def plot_calibration(path: Path) -> None:
    """Save the reliability diagrams, and print each one's largest gap."""
    figure = Figure(figsize=(9, 4.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for prior in PLOTTED_PRIORS:
        rng = np.random.default_rng(1)
        probabilities = []
        outcomes = []
        for _ in range(PLOTTED_DATA_SET_COUNT):
            theta, x, sigma = draw_data(rng, prior, PLOTTED_UNIT_COUNT)
            fit = riskmc.fit(x, sigma, level=None)
            ranks = np.lexsort((rng.random(theta.size), -theta)).argsort()
            probabilities.append([fit.prob_above(THRESHOLD), fit.prob_top(TOP_SHARE)])
            outcomes.append([theta > THRESHOLD, ranks < TOP_SHARE * theta.size])
        for panel, stated, observed in zip(
            panels, np.hstack(probabilities), np.hstack(outcomes), strict=True
        ):
            means, frequencies = bin_outcomes(stated, observed)
            panel.plot(means, frequencies, "o-", label=prior, markersize=4)
            print(f"{prior}: largest gap {abs(means - frequencies).max():.3f}")
    for panel, title in zip(panels, (f"--above {THRESHOLD}", f"--top {TOP_SHARE}"), strict=True):
        panel.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        panel.set(title=title, xlabel="Stated probability")
    panels[0].set_ylabel("Frequency")
    panels[0].legend(title="True prior")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path, help="the output path of the figure")
    plot_calibration(parser.parse_args().figure)
    print("prior", *SIGN_UNIT_COUNTS, sep=" | ")
    for prior in PRIORS:
        print(prior, *(measure_false_signs(prior, k) for k in SIGN_UNIT_COUNTS), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
