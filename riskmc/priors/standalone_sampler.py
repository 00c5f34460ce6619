"""Draws true values θ from a fitted prior. `riskmc shrink --save-study` copies this file beside each study.

Unit i draws a component j with the probability weights[j], which gives it

    location = centres[i] + multipliers[i] * locations[j],    spread = multipliers[i] * spreads[j].

These are about the mean and standard deviation of θ, log θ or logit θ, for normal data, counts or
proportions. The file imports only NumPy, so that a saved study does not depend on the version of riskmc.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_LOGIT = 34
"""The limit on |logit θ| within which a proportion is distinct from 0 and 1."""


def load_design(path: Path) -> dict[str, Any]:
    """Read the argument `design` of `draw_replicate` from a .json file."""
    design: dict[str, Any] = json.loads(path.read_bytes())
    for key in ("mixture", "units"):
        design[key] = {name: np.array(values, float) for name, values in design[key].items()}
    return design


def select_evenly(count: int, k: int) -> NDArray[np.int64]:
    """Return k evenly spaced indices below `count`. They repeat if k is larger."""
    return (2 * np.arange(k) + 1) * count // (2 * k)


def draw_replicate(design: Mapping[str, Any], k: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return θ for k units, with their σ, exposures or trials, and any covariates.

    Args:
        design: The "model", the arrays of the "mixture" and of the "units", and "null_weight", which is the
            probability that θ is exactly 0. The units are in order of size.
        k: The number of units, which are selected evenly from those of `design`.
        rng: The source of the draws.
    """
    mixture = design["mixture"]
    indices = select_evenly(len(design["units"]["centres"]), k)
    units = {name: values[indices] for name, values in design["units"].items()}
    multipliers = units.pop("multipliers")
    weights = mixture["weights"]
    components = rng.choice(weights.size, k, p=weights / weights.sum())
    location = units.pop("centres") + multipliers * mixture["locations"][components]
    spread = multipliers * mixture["spreads"][components]
    if design["model"] == "poisson":  # The mean is exp(location), and the coefficient of variation is spread.
        theta = rng.gamma(1 / spread**2, np.exp(location) * spread**2)
    elif design["model"] == "binomial":  # The mean has the log odds `location`.
        odds = np.exp(np.clip(location, -MAX_LOGIT, MAX_LOGIT))
        theta = rng.beta((1 + odds) / spread**2, (1 + 1 / odds) / spread**2)
    else:
        theta = np.where(rng.random(k) < design["null_weight"], 0, rng.normal(location, spread))
    return {"theta": theta, **units}
