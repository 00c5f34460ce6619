"""Write the synthetic data of docs/tutorials/top-tenth.md to stores.csv and true_rates.csv."""

from pathlib import Path

import numpy as np

STORE_COUNT = 200

rng = np.random.default_rng(1)
names = [f"S{number:03d}" for number in range(1, STORE_COUNT + 1)]
true_rates = rng.beta(12, 48, STORE_COUNT)
visitor_counts = np.exp(rng.uniform(np.log(10), np.log(1000), STORE_COUNT)).round().astype(int)
buyer_counts = rng.binomial(visitor_counts, true_rates)

with Path("stores.csv").open("w", encoding="utf-8") as file:
    print("store,visitors,buyers", file=file)
    for row in zip(names, visitor_counts, buyer_counts, strict=True):
        print(*row, sep=",", file=file)

with Path("true_rates.csv").open("w", encoding="utf-8") as file:
    print("store,true_rate", file=file)
    for row in zip(names, true_rates, strict=True):
        print(*row, sep=",", file=file)
