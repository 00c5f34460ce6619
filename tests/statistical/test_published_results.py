"""Agreement with published simulation results, allowing for their Monte Carlo error and their rounding.

The study numbers are those of docs/studies.md. `pytest -s` prints their comparisons.
"""

import csv
import math
from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import pytest

import riskmc
from riskmc.api.loading import load_study
from riskmc.kernels.sampling import draw_batch
from support.helpers import DATA_DIRECTORY, ROOT, assert_risk_close, run_rows

MAX_STUDY_Z_SCORE = 4
INTEGER_ROUNDING_VARIANCE = 1 / 12
BUILTINS_BY_OUYANG_LABEL = {
    "universal_soft": "soft_threshold",
    "universal_hard": "hard_threshold",
    "ebayes_laplace_median": "ebayes_laplace",
}


def estimate_published_errors(config, published_replicates):
    """Yield, for each row, the standard error of a sample mean of losses that is rounded to an integer."""
    for problem in load_study(config).problems:
        for theta_index in range(len(problem.theta_specs)):
            batch = draw_batch(problem, theta_index, seed=2, count=300)
            errors = problem.configured_estimators[0].compute_estimates(batch) - batch.theta
            losses = (abs(errors) ** problem.loss.power).sum(axis=1)
            yield math.sqrt(losses.var(ddof=1) / published_replicates + INTEGER_ROUNDING_VARIANCE)


def read_ouyang_risks():
    """Return the risks of sparse_means.csv, by estimator label and then by (loss, count, value)."""
    risks = defaultdict(dict)
    for record in csv.DictReader((DATA_DIRECTORY / "sparse_means.csv").read_text().splitlines()):
        key = (record["loss"], int(record["count"]), int(record["value"]))
        risks[record["estimator"]][key] = int(record["risk"])
    return risks


def translate_ouyang_label(label):
    """Return the `estimator` setting for a label in sparse_means.csv."""
    if label.startswith("fdr_"):
        return {"name": "fdr", "q": label.removeprefix("fdr_")}
    return BUILTINS_BY_OUYANG_LABEL.get(label, label)


def run_study_config(name, **overrides):
    return riskmc.run(ROOT / "configs" / f"{name}.toml", threads=1, **overrides).to_pylist()


def find_row(rows, **expected_values):
    (row,) = (row for row in rows if expected_values.items() <= row.items())
    return row


def assert_matches_published(row, column, published_value, published_error):
    value = row[column]
    error = row[f"{column}_se"]
    z_score = (value - published_value) / math.hypot(error, published_error)
    print(
        f"{row['estimator']} {column}: {published_value} ({published_error:.4f}), "
        f"{value:.4f} ({error:.5f}), {z_score:+.1f}"
    )
    assert abs(z_score) <= MAX_STUDY_Z_SCORE


def test_sparse_means_risks_match_ouyang():
    theta = {"shape": "sparse", "count": [10, 20, 40, 80], "value": [1, 3, 5, 7]}
    z_scores = []
    for label, published_risks in read_ouyang_risks().items():
        estimator = translate_ouyang_label(label)
        config = {"k": 200, "theta": theta, "estimator": estimator, "loss": ["squared", "absolute"]}
        rows = run_rows(**config, replicates=2000)
        published_errors = estimate_published_errors(config, published_replicates=500)
        for row, published_error in zip(rows, published_errors, strict=True):
            published_risk = published_risks[row["loss"], row["theta_count"], row["theta_value"]]
            z_scores.append(abs(row["risk"] - published_risk) / math.hypot(row["risk_se"], published_error))
    print(f"largest scores: {np.sort(z_scores)[-4:]}")
    assert len(z_scores) == 224
    assert sum(z_score > 3 for z_score in z_scores) <= 2


def test_npmle_risks_at_1000_means_match_ghosh():
    """The source is GitHub sulagna-ghosh/score-matching-empirical-bayes, with 51 replicates."""
    published_risks = [34, 29, 18, 6, 151, 114, 53, 12, 457, 287, 126, 15]
    theta = {"shape": "sparse", "count": [5, 50, 500], "value": [3, 4, 5, 7]}
    config = {"k": 1000, "theta": theta, "estimator": "npmle"}
    rows = run_rows(**config, replicates=500)
    published_errors = estimate_published_errors(config, published_replicates=51)
    for row, published_risk, published_error in zip(rows, published_risks, published_errors, strict=True):
        assert_risk_close(row, published_risk, published_error)


def test_study_4_sparse_means_match_ghosh():
    """The source is GitHub sulagna-ghosh/score-matching-empirical-bayes, with 50 replicates."""
    rows = run_study_config("literature/ghosh", replicates=500)
    for count, value, estimator, published_mse, published_error in [
        (50, 4, "npmle", 0.1129, 0.0043),
        (500, 5, "npmle", 0.1266, 0.0063),
        (50, 4, "oracle_separable", 0.1039, 0.0041),
        (500, 5, "oracle_separable", 0.1173, 0.0061),
    ]:
        row = find_row(rows, theta_count=count, theta_value=value, estimator=estimator)
        assert_matches_published(row, "mse", published_mse, published_error)


def test_study_5_means_equal_to_their_variances_match_ghosh():
    """The design is case (c) of Xie, Kou and Brown. The source is that of study 4, with 500 replicates."""
    rows = run_study_config("xie_kou_brown", k=[100, 1600], replicates=500)
    for k, estimator, published_mse, published_error in [
        (100, "sure_linear", 0.0659, 0.0006),
        (1600, "sure_linear", 0.0560, 0.0001),
        (100, "npmle", 0.0946, 0.0013),
        (1600, "npmle", 0.0781, 0.0002),
    ]:
        row = find_row(rows, theta="linked", k=k, estimator=estimator)
        assert_matches_published(row, "mse", published_mse, published_error)


@pytest.fixture(scope="module")
def ebnm_results(tmp_path_factory):
    """Run study 8, and return its result rows and its per-replicate records."""
    replicates_path = tmp_path_factory.mktemp("ebnm") / "replicates.parquet"
    rows = run_study_config("literature/ebnm", keep=str(replicates_path))
    return rows, pq.read_table(replicates_path).to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("theta", "estimator", "column", "published_value"),
    [
        ("normal(mean=0, sd=2)", "normal_prior", "rmse", 0.900),
        ("point_t", "normal_prior", "rmse", 0.663),
        ("normal(mean=0, sd=2)", "normal_prior", "coverage", 0.893),
        ("point_t", "normal_prior", "coverage", 0.923),
        ("normal(mean=0, sd=2)", "grid_npmle", "rmse", 0.908),
        ("point_t", "grid_npmle", "rmse", 0.534),
        ("normal(mean=0, sd=2)", "grid_npmle", "coverage", 0.689),
        ("point_t", "grid_npmle", "coverage", 0.718),
    ],
)
def test_study_8_posterior_summaries_match_ebnm(ebnm_results, theta, estimator, column, published_value):
    """GitHub willwerscheid/ebnm-paper has no standard errors, so each is that of a mean of 10 replicates."""
    rows, records = ebnm_results
    replicate_values = [
        record[column] for record in records if (record["theta"], record["estimator"]) == (theta, estimator)
    ]
    published_error = np.std(replicate_values, ddof=1) / math.sqrt(10)
    row = find_row(rows, theta=theta, estimator=estimator)
    assert_matches_published(row, column, published_value, published_error)


def test_study_15_bayes_rule_matches_the_mean_posterior_variance():
    """The posterior is Gamma(x + 4, scale 2/3) and E x = 8, so its mean variance is 12·(2/3)²."""
    row = find_row(run_study_config("literature/jana_polyanskiy_wu"), estimator="bayes_rule")
    assert_matches_published(row, "mse", 16 / 3, published_error=0)
