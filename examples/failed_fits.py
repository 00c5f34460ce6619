"""A study in which a fit fails on some replicates. Run it with `python examples/failed_fits.py`."""

import math
import warnings

import riskmc


def moment_fit(x):
    """Shrink toward 0, with the prior's standard deviation estimated by the method of moments."""
    prior_sd = math.sqrt((x**2).mean() - 1)  # This raises if x varies less than the noise does.
    if prior_sd < 0.3:
        warnings.warn(f"the prior's sd is only {prior_sd:.2f}", stacklevel=1)
    return x * prior_sd**2 / (1 + prior_sd**2)


config = {
    "k": 10,
    "replicates": 2000,
    "on_error": "skip",
    "baseline": "james_stein_plus",
    "theta": {"shape": "normal", "sd": 1},
    "estimator": [moment_fit, "james_stein_plus"],
}

if __name__ == "__main__":
    table = riskmc.run(config)
    print(riskmc.show(table, "risk,baseline_excess,failures", se=True, rows="estimator", columns=[]))
