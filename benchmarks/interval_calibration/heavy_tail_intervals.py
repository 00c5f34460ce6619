"""Print the table of docs/validation.md on unflagged interval misses under heavy-tailed data functions.

Run it with `make coverage`, or alone:

    PYTHONPATH=tests python benchmarks/interval_calibration/heavy_tail_intervals.py [SEEDS]
"""

import argparse

from support.calibration.heavy_tail_coverage import draw_t_means, draw_t_noise, measure_miss_rates

DEFAULT_SEED_COUNT = 500
REPLICATE_COUNTS = (50, 500, 5000)
CASES = [
    ("t means", draw_t_means, 100),
    ("t noise", draw_t_noise, 100),
    ("t noise", draw_t_noise, 5),
    ("t noise", draw_t_noise, 3),
    ("t means", draw_t_means, 3),
]
"""The label, data function and degrees of freedom of each row."""


def report_miss_rates(seed_count):
    """Print a Markdown table of the miss rates of the risk and the excess, with the flag rate in brackets."""
    print(f"| Case | {' | '.join(f'{count:,}' for count in REPLICATE_COUNTS)} |")
    print("|---|" + "---|" * len(REPLICATE_COUNTS))
    for label, data_function, df in CASES:
        cells = []
        for replicates in REPLICATE_COUNTS:
            rates = measure_miss_rates(data_function, df, replicates, seed_count)
            cells.append(f"{rates.risk_miss_rate:.0%}, {rates.excess_miss_rate:.0%} ({rates.flag_rate:.0%})")
        print(f"| {label}, df = {df} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description="Measure interval misses under heavy-tailed data functions.")
    parser.add_argument(
        "seed_count",
        nargs="?",
        type=int,
        default=DEFAULT_SEED_COUNT,
        help="runs in each cell (default: %(default)s)",
    )
    report_miss_rates(parser.parse_args().seed_count)


if __name__ == "__main__":
    main()
