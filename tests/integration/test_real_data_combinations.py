"""Seeded combinations of posteriors, `--by`, `--log`, weights, sample sizes, covariates and saved priors.

The reference loops over the groups, repeats each row by its weight, takes logs, and fits plain arrays.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import special

import riskmc

QUICK_SEED_COUNT = 12
SLOW_SEED_COUNT = 150
LEVEL = 0.9
TOP_FRACTION = 0.2
MAX_TOP_PROBABILITY_ERROR = 0.05
"""Each side averages at least 1,000 posterior draws, so this exceeds 4 standard errors of a typical row."""


class DataKind(NamedTuple):
    options: tuple[str, ...]
    size_argument: str
    estimators: tuple[str, ...]
    threshold: float
    to_fit_scale: object = np.asarray
    to_data_scale: object = np.asarray


NORMAL_ESTIMATORS = ("auto", "eb_adm")
DATA_KINDS = {
    "linear": DataKind(("--se", "size"), "sigma", NORMAL_ESTIMATORS, 0.3),
    "log": DataKind(("--se", "size", "--log"), "sigma", NORMAL_ESTIMATORS, 1.2, np.log, np.exp),
    "logit": DataKind(
        ("--se", "size", "--logit"), "sigma", NORMAL_ESTIMATORS, 0.6, special.logit, special.expit
    ),
    "poisson": DataKind(("--exposure", "size"), "exposure", ("auto", "location_scale"), 1.2),
    "binomial": DataKind(("--trials", "size"), "trials", ("auto", "location_scale"), 0.6),
}


def generate_rows(rng, kind_name):
    """Return shuffled rows of a small and two larger groups."""
    groups = rng.permutation(np.repeat(["a", "b", "c"], [12, 30, 60]))
    covariate = rng.normal(size=groups.size)
    theta = 0.3 * covariate + 0.4 * rng.standard_t(4, size=groups.size)
    if kind_name == "poisson":
        sizes = rng.uniform(5, 50, groups.size)
        values = rng.poisson(np.exp(theta) * sizes)
    elif kind_name == "binomial":
        sizes = rng.integers(10, 80, groups.size)
        values = rng.binomial(sizes, special.expit(theta))
    else:
        sizes = rng.uniform(0.2, 0.8, groups.size)
        values = DATA_KINDS[kind_name].to_data_scale(rng.normal(theta, sizes))
    weights = rng.choice([0, 1, 2, 3], groups.size, p=[0.03, 0.47, 0.3, 0.2])
    return pd.DataFrame({"group": groups, "value": values, "size": sizes, "age": covariate, "count": weights})


def fit_group(rows, kind, estimator, *, has_weights, has_covariate, has_sample_sizes):
    """Return the expected columns of one group, with the index of `rows`."""
    units = rows.loc[rows.index.repeat(rows["count"] if has_weights else 1)]
    fit = riskmc.fit(
        kind.to_fit_scale(units["value"].to_numpy()),
        estimator=estimator,
        level=LEVEL,
        covariates=units["age"].to_numpy() if has_covariate else None,
        sample_size=units["n"].to_numpy() if has_sample_sizes else None,
        **{kind.size_argument: units["size"].to_numpy()},
    )
    columns = {name: kind.to_data_scale(getattr(fit, name)) for name in ("estimate", "low", "high")}
    columns["sd"] = fit.sd
    columns["prob_above"] = fit.prob_above(float(kind.to_fit_scale(kind.threshold)))
    columns["prob_top"] = fit.prob_top(TOP_FRACTION)
    return pd.DataFrame(columns, index=units.index).groupby(level=0).mean()


@pytest.mark.parametrize(
    "seed",
    [
        *range(QUICK_SEED_COUNT),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK_SEED_COUNT, SLOW_SEED_COUNT)),
    ],
)
def test_shrink_matches_loop_over_groups(seed, cli):
    rng = np.random.default_rng(seed)
    kind_name = list(DATA_KINDS)[seed % len(DATA_KINDS)]
    kind = DATA_KINDS[kind_name]
    estimator = str(rng.choice(kind.estimators))
    has_groups, has_weights, has_covariate = rng.random(3) < 0.6
    rows = generate_rows(rng, kind_name)
    rows["n"] = rng.integers(1, 20, len(rows))
    has_sample_sizes = kind.size_argument == "sigma" and rng.random() < 0.5
    rows.to_csv("data.csv", index=False)
    options = ["data.csv", "--value", "value", *kind.options, "--above", kind.threshold, "--summary", "sd"]
    options += ["--by", "group"] * int(has_groups) + ["--covariate", "age"] * int(has_covariate)
    options += ["--sample-size", "n"] * int(has_sample_sizes)

    fit_options = ["-e", estimator, "--interval", LEVEL, "--top", TOP_FRACTION, "--save-prior", "prior.json"]
    result = cli("shrink", *options, *fit_options, *["--weight", "count"] * int(has_weights), "-o", "fit.csv")
    assert result.exit_code == 0, result.output
    actual = pd.read_csv("fit.csv")
    groups = [group for _, group in rows.groupby("group")] if has_groups else [rows]
    expected = pd.concat(
        fit_group(
            group,
            kind,
            estimator,
            has_weights=has_weights,
            has_covariate=has_covariate,
            has_sample_sizes=has_sample_sizes,
        )
        for group in groups
    ).reindex(rows.index)
    for column in expected:
        tolerance = MAX_TOP_PROBABILITY_ERROR if column == "prob_top" else 1e-7
        np.testing.assert_allclose(
            actual[column], expected[column], rtol=1e-6, atol=tolerance, err_msg=column
        )

    # The saved prior gives any subset of the fitted rows, in any order, the same posterior.
    subset = expected.dropna().sample(20, random_state=seed)
    rows.loc[subset.index].to_csv("data.csv", index=False)
    result = cli("shrink", *options, "--prior", "prior.json", "-o", "applied.csv")
    assert result.exit_code == 0, result.output
    applied = pd.read_csv("applied.csv")
    for column in ("estimate", "sd", "prob_above"):
        np.testing.assert_allclose(applied[column], subset[column], rtol=1e-6, atol=1e-7, err_msg=column)
