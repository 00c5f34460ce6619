"""The studies on which the coverage of risk intervals is measured, each with a source for its true value.

The titles are the row labels of the coverage tables in docs/validation.md, where "plug-in" denotes a
user-defined estimator.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

import riskmc
from support import naive

REFERENCE_SEED = 10**9
"""The seed of reference simulations. No measured run uses it."""
LONG_RUN_REPLICATES = 100_000
"""The length of a reference run: 200 times the largest replicate count of an expensive case."""
SURE_SOFT_RISK = 100.2516
"""The risk of SURE_SOFT_CONFIG, ± 0.0013, computed in NumPy with σ̂ drawn by importance sampling."""
SURE_SOFT_CONFIG = {
    "k": 100,
    "df": 5,
    "theta": {"shape": "sparse", "count": 50, "value": 3, "rest": -3},
    "estimator": "sure_soft",
}


class CoverageCase(NamedTuple):
    """A study whose last row has a known risk or, if the study has a baseline, a known risk difference."""

    title: str
    config: dict
    reference: float | Callable[[], float] | None = None
    """The true value, or a function that computes it. None selects riskmc's exact risks."""
    expects_flags: bool = False
    """True if the risk depends on rare events, so that many runs may be flagged."""
    max_replicates: float = math.inf
    """The largest replicate count at which to measure the case; finite for expensive cases."""

    @property
    def is_paired(self):
        return "baseline" in self.config


# Config fragments


def make_spike_config(k, norm, **settings):
    """Return a config in which θ has one nonzero coordinate, equal to `norm`."""
    return {"k": k, "theta": {"shape": "spike", "norm": norm}, **settings}


def make_constant_config(k, value, **settings):
    """Return a config in which all k means equal `value`."""
    return {"k": k, "theta": {"shape": "constant", "value": value}, **settings}


def make_sparse_config(k, count, value, **settings):
    """Return a config in which `count` of the k means equal `value`, and the others are 0."""
    return {"k": k, "theta": {"shape": "sparse", "count": count, "value": value}, **settings}


def make_poisson_config(means, **settings):
    """Return a config for the Clevenson-Zidek estimator at the given Poisson means."""
    return {"model": "poisson", "theta": {"values": means}, "estimator": "clevenson_zidek", **settings}


def make_prior_config(shape, estimator, **prior_parameters):
    """Return a config in which ten means are redrawn from a prior in every replicate."""
    return {"k": 10, "theta": {"shape": shape, **prior_parameters}, "estimator": estimator}


def make_paired_settings(estimator, *, baseline):
    """Return the settings that make the last row report the risk of `estimator` minus that of `baseline`."""
    return {"estimator": [baseline, estimator], "baseline": baseline}


# User-defined estimators


def halve_observations(x):
    return x / 2


def james_stein(x):
    return x * (1 - (x.size - 2) / np.sum(x * x))


def james_stein_plus(x):
    return x * max(0, 1 - (x.size - 2) / np.sum(x * x))


def universal_soft_threshold(x):
    return np.sign(x) * np.maximum(np.abs(x) - np.sqrt(2 * np.log(x.size)), 0)


def universal_hard_threshold(x):
    return x * (np.abs(x) > np.sqrt(2 * np.log(x.size)))


def limited_translation(x):
    """Apply the positive-part Efron-Morris estimator, moving no coordinate by more than 1."""
    residuals = x - x.mean()
    shrinkage = min(1.0, (x.size - 3) / np.sum(residuals * residuals))
    return x - np.minimum(np.maximum(shrinkage * residuals, -1.0), 1.0)


def leaky_hard_threshold(x):
    """Keep the observations above 3.5 in magnitude, and scale the others by 0.1."""
    return np.where(np.abs(x) > 3.5, x, 0.1 * x)


# Reference values


def _compute_halving_risk(prior_mean_square):
    """Return the Bayes risk of x/2 at k = 10, under a prior with E θ² = `prior_mean_square`."""
    return 10 * (1 + prior_mean_square) / 4


def _compute_leaky_threshold_risk():
    """Return the risk of `leaky_hard_threshold` at five means of 0, using E[X²; X² > t²] = P(χ²₃ > t²)."""
    return 5 * (0.01 + 0.99 * stats.chi2(3).sf(3.5**2))


def _compute_exact_risk(config):
    """Return riskmc's exact risk for the first row of `config`."""
    return riskmc.run(config, method="exact")["risk"][0].as_py()


def _simulate_limited_translation_risk(theta):
    """Return the risk of `limited_translation` by NumPy, with 1/20 of the longest measured run's error."""

    def estimate_batch(x, theta):
        residuals = naive.subtract_mean(x)
        shrinkage = np.minimum(1, (x.shape[1] - 3) / naive.compute_squared_norm(residuals))
        return x - np.clip(shrinkage * residuals, -1, 1)

    return np.mean([naive.simulate_risk(estimate_batch, theta, 500_000, seed)[0] for seed in range(8)])


def _simulate_long_run(config):
    """Return the risk, or the paired difference, of the last row in a long run with REFERENCE_SEED."""
    row = riskmc.run(config, replicates=LONG_RUN_REPLICATES, seed=REFERENCE_SEED).to_pylist()[-1]
    return row["baseline_excess" if "baseline" in config else "risk"]


# Cases


def _make_expensive_case(title, config, *, max_replicates, expects_flags=False):
    """Return a case that is measured only in short runs, against one long run."""
    return CoverageCase(
        title,
        config,
        reference=partial(_simulate_long_run, config),
        expects_flags=expects_flags,
        max_replicates=max_replicates,
    )


def _make_user_defined_case(title, config, function, *, equivalent_builtin, expects_flags=False):
    """Return a case for a user-defined estimator, against the exact risk of the equivalent built-in."""
    return CoverageCase(
        title,
        config | {"estimator": function},
        reference=partial(_compute_exact_risk, config | {"estimator": equivalent_builtin}),
        expects_flags=expects_flags,
    )


_STEIN_CASES = [
    *(
        CoverageCase(f"{name}, k = {k}, norm = {norm}", make_spike_config(k, norm, estimator=name))
        for name, dimensions in (("james_stein", (3, 4, 5, 10)), ("efron_morris", (4, 5)))
        for k in dimensions
        for norm in (0, 3, 30)
    ),
    CoverageCase(
        "james_stein, k = 3, norm = 0, every coordinate",
        make_spike_config(3, 0, estimator="james_stein", method="full"),
    ),
]
_POISSON_CASES = [
    CoverageCase("clevenson_zidek, five means of 2", make_poisson_config([2] * 5)),
    CoverageCase("clevenson_zidek, five means of 0.2", make_poisson_config([0.2] * 5)),
    CoverageCase(
        "clevenson_zidek, means (1e-6, 2, 2, 2, 2)", make_poisson_config([1e-6, 2, 2, 2, 2], method="full")
    ),
    CoverageCase("clevenson_zidek, five means of 1e-6", make_poisson_config([1e-6] * 5)),
    CoverageCase("clevenson_zidek, five means of 0.01", make_poisson_config([0.01] * 5), expects_flags=True),
]
_THRESHOLD_CASES = [
    CoverageCase("hard_threshold, ten means of 6", make_constant_config(10, 6, estimator="hard_threshold")),
    CoverageCase("soft_threshold, ten means of 6", make_constant_config(10, 6, estimator="soft_threshold")),
    CoverageCase(
        "soft_threshold, ten means of 0",
        make_constant_config(10, 0, estimator="soft_threshold"),
        expects_flags=True,
    ),
    CoverageCase("pretest, k = 10, norm = 5", make_spike_config(10, 5, estimator="pretest")),
]
_PRIOR_CASES = [
    CoverageCase(
        "bayes, Laplace prior", make_prior_config("laplace", "bayes"), reference=_compute_halving_risk(2)
    ),
    CoverageCase(
        "bayes, t prior, df = 10",
        make_prior_config("student_t", "bayes", df=10),
        reference=_compute_halving_risk(10 / 8),
    ),
    CoverageCase(
        "bayes, t prior, df = 5",
        make_prior_config("student_t", "bayes", df=5),
        reference=_compute_halving_risk(5 / 3),
        expects_flags=True,
    ),
    CoverageCase(
        "bayes, 1 mean in 10,000 at 100",
        make_prior_config("mixture", "bayes", weights=[0.9999, 1e-4], means=[0, 100]),
        reference=_compute_halving_risk(1),
        expects_flags=True,
    ),
    CoverageCase(
        "plug-in x/2, t prior, df = 3",
        make_prior_config("student_t", halve_observations, df=3),
        reference=_compute_halving_risk(3),
        expects_flags=True,
    ),
    CoverageCase(
        "plug-in x/2, t prior, df = 6",
        make_prior_config("student_t", halve_observations, df=6),
        reference=_compute_halving_risk(1.5),
        expects_flags=True,
    ),
]
_USER_DEFINED_CASES = [
    CoverageCase(
        "plug-in James-Stein, k = 3, norm = 0", make_spike_config(3, 0, estimator=james_stein), reference=2.0
    ),
    *(
        _make_user_defined_case(
            f"plug-in positive part, k = 10, norm = {norm}",
            make_spike_config(10, norm),
            james_stein_plus,
            equivalent_builtin="james_stein_plus",
        )
        for norm in (0, 5)
    ),
    CoverageCase(
        "plug-in that keeps x only past 3.5, five means of 0",
        make_constant_config(5, 0, estimator=leaky_hard_threshold),
        reference=_compute_leaky_threshold_risk,
        expects_flags=True,
    ),
    CoverageCase(
        "plug-in limited pull, k = 20",
        {"theta": {"values": np.linspace(0, 3, 20)}, "estimator": limited_translation},
        reference=partial(_simulate_limited_translation_risk, np.linspace(0, 3, 20)),
    ),
]
_PAIRED_CASES = [
    CoverageCase(
        "efron_morris_plus − james_stein_plus, norm = 3",
        make_spike_config(10, 3) | make_paired_settings("efron_morris_plus", baseline="james_stein_plus"),
    ),
    CoverageCase(
        "soft_threshold − james_stein_plus, norm = 5",
        make_spike_config(10, 5) | make_paired_settings("soft_threshold", baseline="james_stein_plus"),
    ),
    CoverageCase(
        "james_stein_plus − james_stein, k = 4, norm = 2",
        make_spike_config(4, 2) | make_paired_settings("james_stein_plus", baseline="james_stein"),
        expects_flags=True,
    ),
    *(
        CoverageCase(
            f"james_stein_plus − james_stein, norm = {norm}",
            make_spike_config(10, norm) | make_paired_settings("james_stein_plus", baseline="james_stein"),
            expects_flags=True,
        )
        for norm in (0, 5)
    ),
]
SMALL_K_CASES = [
    *_STEIN_CASES,
    *_POISSON_CASES,
    *_THRESHOLD_CASES,
    *_PRIOR_CASES,
    *_USER_DEFINED_CASES,
    *_PAIRED_CASES,
]
"""The cases with at most 20 coordinates."""

LARGE_K_CASES = [
    *(
        _make_expensive_case(
            f"npmle, k = 1000, {count} at {value}",
            make_sparse_config(1000, count, value, estimator="npmle"),
            max_replicates=50,
        )
        for count, value in ((50, 4), (500, 3), (500, 5), (5, 3))
    ),
    _make_expensive_case(
        "npmle, k = 1000, 5 at 7",
        make_sparse_config(1000, 5, 7, estimator="npmle"),
        max_replicates=50,
        expects_flags=True,
    ),
    _make_expensive_case(
        "npmle, 10 at 4", make_sparse_config(50, 10, 4, estimator="npmle"), max_replicates=500
    ),
    _make_expensive_case(
        "ebayes_laplace, 25 at 5",
        make_sparse_config(50, 25, 5, estimator="ebayes_laplace"),
        max_replicates=500,
    ),
    _make_user_defined_case(
        "plug-in soft threshold, 5 at 4",
        make_sparse_config(50, 5, 4),
        universal_soft_threshold,
        equivalent_builtin="soft_threshold",
    ),
    _make_user_defined_case(
        "plug-in soft threshold, 5 at 4, absolute loss",
        make_sparse_config(50, 5, 4, loss="absolute"),
        universal_soft_threshold,
        equivalent_builtin="soft_threshold",
    ),
    _make_user_defined_case(
        "plug-in hard threshold, 3 at 5.5",
        make_sparse_config(50, 3, 5.5),
        universal_hard_threshold,
        equivalent_builtin="hard_threshold",
    ),
    _make_user_defined_case(
        "plug-in soft threshold, all at 6",
        make_constant_config(50, 6),
        universal_soft_threshold,
        equivalent_builtin="soft_threshold",
        expects_flags=True,
    ),
    CoverageCase(
        "sure_soft, k = 100, half at 3 and half at −3, df = 5",
        SURE_SOFT_CONFIG,
        reference=SURE_SOFT_RISK,
        expects_flags=True,
    ),
    *(
        CoverageCase(f"james_stein, norm = {norm}", make_spike_config(50, norm, estimator="james_stein"))
        for norm in (1, 10)
    ),
    CoverageCase("efron_morris_plus, 10 at 3", make_sparse_config(50, 10, 3, estimator="efron_morris_plus")),
    CoverageCase("soft_threshold, 25 at 5", make_sparse_config(50, 25, 5, estimator="soft_threshold")),
    *(
        _make_expensive_case(
            f"npmle − {baseline}, 10 at 4",
            make_sparse_config(50, 10, 4) | make_paired_settings("npmle", baseline=baseline),
            max_replicates=500,
        )
        for baseline in ("soft_threshold", "oracle_separable")
    ),
    CoverageCase(
        "plug-in soft threshold − soft_threshold, 5 at 4",
        make_sparse_config(50, 5, 4)
        | make_paired_settings(universal_soft_threshold, baseline="soft_threshold"),
        reference=0.0,
    ),
]
"""The cases with enough coordinates for additional control variates in a short run; k = 50 unless stated."""
