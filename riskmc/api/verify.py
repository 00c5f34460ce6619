"""Tests each claim of Stigler (1990) with riskmc's generator and estimators.

The predictions are the paper's formulas, written out here. They do not use `riskmc.exact`, which integrates
the estimator itself, and so would agree with an incorrect one.

The notation is the paper's. S² is Σxᵢ² and S'² is Σ(xᵢ − x̄)². For Poisson data, z holds the counts, λ their
means, and T is Σzᵢ. An estimator's excess is its risk minus that of the ordinary estimator, x or z.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
lazy from scipy.special import exp1

from riskmc.api.loading import load_study
from riskmc.api.run import run_study
from riskmc.arrays import FloatArray
from riskmc.kernels.sampling import draw_batch
from riskmc.reporting.compilation_progress import run_compile_tasks
from riskmc.simulation.compile_tasks import collect_compile_tasks

RISK_REPLICATE_COUNT = 1_000_000
"""The sample size for a claim about a risk."""
MEAN_REPLICATE_COUNT = 200_000
"""The sample size for a claim about the mean of any other statistic."""
IDENTITY_REPLICATE_COUNT = 200
"""The sample size for an identity that holds in every replicate."""

FAMILY_WISE_ERROR_RATE = 1e-3
MAX_CLAIM_COUNT = 50  # An upper bound on the number of claims that `verify_claims` returns.
TOLERANCE_IN_STANDARD_ERRORS = NormalDist().inv_cdf(1 - FAMILY_WISE_ERROR_RATE / (2 * MAX_CLAIM_COUNT))
"""The two-sided critical value, with a Bonferroni correction."""
ROUNDING_TOLERANCE = 1e-9
POISSON_SERIES_TERM_COUNT = 400

NORMAL_MEANS = np.linspace(-0.5, 2, 10)
COUNT_MEANS = np.array([0.5, 1, 2, 3, 5.5])

type ResultRow = Mapping[str, Any]
"""A row of a result table, by column name."""


class Sign(IntEnum):
    """The predicted sign of a quantity. An estimator with a negative excess beats the ordinary one."""

    NEGATIVE = -1
    ZERO = 0
    POSITIVE = 1


EXCESS_SIGN_LABELS = {Sign.NEGATIVE: "wins", Sign.ZERO: "ties", Sign.POSITIVE: "loses"}


@dataclass(frozen=True)
class Claim:
    """A value that the paper predicts, with the simulated value."""

    description: str
    predicted: float
    simulated: float
    standard_error: float = 0.0
    required_sign: Sign = Sign.ZERO
    """The direction in which the simulated value must differ significantly from 0. ZERO requires nothing."""

    @property
    def is_confirmed(self) -> bool:
        """True if the simulated value agrees with the prediction, and has the required sign."""
        margin = TOLERANCE_IN_STANDARD_ERRORS * self.standard_error + ROUNDING_TOLERANCE
        # The test of equality covers infinite values.
        is_close = self.simulated == self.predicted or abs(self.simulated - self.predicted) <= margin
        has_required_sign = self.required_sign is Sign.ZERO or self.required_sign * self.simulated > margin
        return is_close and has_required_sign


def _make_mean_claim(description: str, predicted: float, values: FloatArray) -> Claim:
    """Return the claim that `values` is a sample whose expectation is `predicted`."""
    return Claim(description, predicted, values.mean(), values.std(ddof=1) / math.sqrt(values.size))


def _make_identity_claim(description: str, left: FloatArray, right: FloatArray) -> Claim:
    """Return the claim that the two sides are equal in every replicate."""
    return Claim(f"{description}, largest gap", 0, abs(left - right).max())


def _make_excess_claim(description: str, predicted: float, row: ResultRow, sign: Sign) -> Claim:
    """Return the claim that the row's excess has the predicted value and sign."""
    description = f"{description} {EXCESS_SIGN_LABELS[sign]}: excess"
    excess_se = row["risk_se"]  # They are equal, because the ordinary risk is known exactly.
    return Claim(description, predicted, row["excess"], excess_se, sign)


def _draw_and_estimate(
    seed: int, theta: FloatArray, estimator_names: Sequence[str], model: str = "normal"
) -> tuple[FloatArray, list[FloatArray]]:
    """Return MEAN_REPLICATE_COUNT draws of x, and estimates for the first IDENTITY_REPLICATE_COUNT."""
    study = load_study({"model": model, "theta": {"values": theta}, "estimator": estimator_names})
    problem = study.problems[0]
    batch = draw_batch(problem, theta_index=0, seed=seed, count=MEAN_REPLICATE_COUNT)
    estimates = [
        configured.compute_estimates(batch[:IDENTITY_REPLICATE_COUNT])
        for configured in problem.configured_estimators
    ]
    return batch.x, estimates


def _simulate_rows(
    seed: int, theta: FloatArray | Mapping[str, object], estimator: object, **other_keys: object
) -> list[ResultRow]:
    """Return a result row for each estimator. `theta` is a vector of means or a [[theta]] table.

    The method "full" draws every coordinate of x, rather than sufficient statistics.
    """
    theta_table = {"values": theta} if isinstance(theta, np.ndarray) else theta
    config = {"theta": theta_table, "estimator": estimator, "seed": seed, **other_keys}
    study = load_study(config, replicates=RISK_REPLICATE_COUNT, method="full")
    rows: list[ResultRow] = run_study(study).to_pylist()
    return rows


def _compute_poisson_expectation(function: Callable[[int], float], mean: float) -> float:
    """Return E function(N) for N ~ Poisson(mean)."""
    return sum(
        function(n) * math.exp(n * math.log(mean) - mean - math.lgamma(n + 1))
        for n in range(POISSON_SERIES_TERM_COUNT)
    )


def _compute_expected_inverse_s2(theta: FloatArray, fitted_mean_count: int) -> float:
    """Return E[1/S²], or E[1/S'²] if `fitted_mean_count` is 1, as a Poisson mixture of central χ²."""
    degrees_of_freedom = theta.size - fitted_mean_count
    noncentrality = np.square(theta - fitted_mean_count * theta.mean()).sum()
    return _compute_poisson_expectation(lambda j: 1 / (degrees_of_freedom - 2 + 2 * j), noncentrality / 2)


def _compute_squared_loss(estimates: FloatArray) -> FloatArray:
    """Return Σ(estimateᵢ − θᵢ)² at NORMAL_MEANS, for each replicate."""
    return np.asarray(np.square(estimates - NORMAL_MEANS).sum(axis=1))


def _compute_normalized_loss(estimates: FloatArray) -> FloatArray:
    """Return Σ(estimateᵢ − λᵢ)²/λᵢ at COUNT_MEANS, for each replicate."""
    return np.asarray(np.square(estimates - COUNT_MEANS) @ (1 / COUNT_MEANS))


def _verify_identities(seed: int) -> Iterator[Claim]:
    """Yield the unbiasedness identities, and the regression decompositions of the loss."""
    theta = NORMAL_MEANS
    k = theta.size
    x, (oracle_origin, james_stein, oracle_intercept, efron_morris) = _draw_and_estimate(
        seed, theta, ["oracle_origin", "james_stein", "oracle_intercept", "efron_morris"]
    )
    s2 = (x * x).sum(axis=1)
    centred_x = x - x.mean(axis=1, keepdims=True)
    centred_s2 = (centred_x * centred_x).sum(axis=1)
    centred_theta = theta - theta.mean()

    yield _make_mean_claim("Appendix lemma: E (theta.X + k-2)/S^2", 1, (x @ theta + k - 2) / s2)
    h = x[:, 0] / s2  # A test function for Stein's identity in the first coordinate.
    h_derivative = (s2 - 2 * x[:, 0] ** 2) / s2**2
    yield _make_mean_claim(
        "Stein's identity: E h(X)(X-theta) - h'(X)", 0, h * (x[:, 0] - theta[0]) - h_derivative
    )
    yield _make_mean_claim("S^2 - k is unbiased for theta.X", 0, s2 - k - x @ theta)
    yield _make_mean_claim(
        "S'^2 - (k-1) is unbiased for its centred form", 0, centred_s2 - (k - 1) - centred_x @ centred_theta
    )

    # The residual sum of squares (RSS) is the loss of the oracle, which regresses θ on x.
    subset = slice(IDENTITY_REPLICATE_COUNT)
    slope_term = (x[subset] @ theta - (s2[subset] - (k - 2))) ** 2 / s2[subset]
    yield _make_identity_claim(
        "Loss = RSS + slope term",
        _compute_squared_loss(james_stein),
        _compute_squared_loss(oracle_origin) + slope_term,
    )
    subset_s2 = centred_s2[subset]
    slope_term = (centred_x[subset] @ centred_theta - (subset_s2 - (k - 3))) ** 2 / subset_s2
    intercept_term = k * (theta.mean() - x[subset].mean(axis=1)) ** 2
    yield _make_identity_claim(
        "Loss = RSS + slope + intercept",
        _compute_squared_loss(efron_morris),
        _compute_squared_loss(oracle_intercept) + slope_term + intercept_term,
    )


def _verify_shrinkage_constant(seed: int, name: str, title: str, fitted_mean_count: int) -> Iterator[Claim]:
    """Yield the claims about c in the shrinkage factor 1 − c/S²: its range of dominance, optimum, and c = d.

    With d = k − fitted_mean_count, the excess is c (c − 2(d − 2)) E[1/S²]. It is minimal at c = d − 2, and
    larger by E[1/S²] at the adjacent integers. For shrinkage toward x̄, `fitted_mean_count` is 1 and S'²
    replaces S².
    """
    expected_inverse_s2 = _compute_expected_inverse_s2(NORMAL_MEANS, fitted_mean_count)
    optimal_c = f"k-{2 + fitted_mean_count}"
    max_c = f"2*({optimal_c})"
    adjacent_cs = [f"k-{3 + fitted_mean_count}", f"k-{1 + fitted_mean_count}"]
    sign_by_c = {"-1": Sign.POSITIVE, optimal_c: Sign.NEGATIVE, max_c: Sign.ZERO, f"{max_c}+1": Sign.POSITIVE}
    all_cs = [*sign_by_c, *adjacent_cs]
    rows = _simulate_rows(seed, NORMAL_MEANS, {"name": name, "c": all_cs}, baseline=f"{name} (c={optimal_c})")
    row_by_c = dict(zip(all_cs, rows, strict=True))

    for c, sign in sign_by_c.items():
        row = row_by_c[c]
        predicted = (
            row["c"] * (row["c"] - 2 * (NORMAL_MEANS.size - fitted_mean_count - 2)) * expected_inverse_s2
        )
        yield _make_excess_claim(f"{title}, c = {c.replace('*', '')},", predicted, row, sign)
    for c in adjacent_cs:
        yield Claim(
            description=f"{title}, c = {optimal_c} beats {c} by",
            predicted=expected_inverse_s2,
            simulated=row_by_c[c]["baseline_excess"],
            standard_error=row_by_c[c]["baseline_excess_se"],
            required_sign=Sign.POSITIVE,
        )

    # Estimating the least-squares slope of θ on x gives c = d, which dominates only if d > 4.
    regression_c = f"k-{fitted_mean_count}" if fitted_mean_count else "k"
    for dimension, sign in ((3, Sign.POSITIVE), (4, Sign.ZERO), (5, Sign.NEGATIVE)):
        theta = NORMAL_MEANS[: dimension + fitted_mean_count]
        (row,) = _simulate_rows(seed, theta, {"name": name, "c": regression_c})
        predicted = dimension * (4 - dimension) * _compute_expected_inverse_s2(theta, fitted_mean_count)
        yield _make_excess_claim(f"{title}, c = {regression_c}, k = {theta.size},", predicted, row, sign)


def _verify_low_dimensions(seed: int) -> Iterator[Claim]:
    """Yield the claims that shrinkage does not dominate for k = 1 or 2."""
    for k, oracle_name in ((1, "oracle_origin"), (2, "oracle_intercept")):
        estimators = [oracle_name, {"name": "james_stein", "c": 1}]
        oracle_row, james_stein_row = _simulate_rows(seed, NORMAL_MEANS[:k], estimators)
        yield Claim(f"k = {k}: the line fits every point: risk", 0, oracle_row["risk"], oracle_row["risk_se"])
        # riskmc infers this infinite risk by evaluating the estimator near its pole at S² = 0.
        yield Claim(f"k = {k}: c = 1, risk (probed, not simulated)", math.inf, james_stein_row["risk"])

    # The estimate is (1 − φ/S²)x. At θ = 0, S² is χ² on 2 degrees of freedom, so the excess is
    # E[(1/S² − 2); S² > min_s2].
    min_s2 = 0.001
    (row,) = _simulate_rows(seed, np.zeros(2), {"phi": f"1 if s2 > {min_s2} else 0"})
    predicted = exp1(min_s2 / 2) / 2 - 2 * math.exp(-min_s2 / 2)
    yield _make_excess_claim(f"k = 2: c = 1, even if S^2 > {min_s2},", predicted, row, Sign.POSITIVE)


def _verify_bayes_risks(seed: int) -> Iterator[Claim]:
    """Yield the Bayes risks of the Bayes rule and of James-Stein under the prior θᵢ ~ N(0, τ²)."""
    k = 10
    tau = 2
    bayes_row, james_stein_row = _simulate_rows(
        seed, {"shape": "normal", "sd": tau}, [{"name": "bayes", "tau": tau}, "james_stein"], k=k
    )
    yield _make_excess_claim("Normal prior: the Bayes rule", -k / (1 + tau**2), bayes_row, Sign.NEGATIVE)
    yield _make_excess_claim(
        "Normal prior: James-Stein", -(k - 2) / (1 + tau**2), james_stein_row, Sign.NEGATIVE
    )


def _compute_conditional_gain(total: int, c: float) -> float:
    """Return minus the excess of the Clevenson-Zidek estimator zT/(T + c), given T = total.

    The loss is normalised. This is equation (4.3) divided by k, which corrects an error in the paper.
    """
    b = total / (total + c)
    total_mean: float = COUNT_MEANS.sum()
    return c * b * ((1 + b) * (total + COUNT_MEANS.size - 1) / total_mean - 2)


def _verify_poisson_identities(seed: int) -> Iterator[Claim]:
    """Yield the identities behind the Clevenson-Zidek estimator bz, where b = T/(T + k − 1)."""
    k = COUNT_MEANS.size
    z, (clevenson_zidek, oracle) = _draw_and_estimate(
        seed, COUNT_MEANS, ["clevenson_zidek", "oracle_weighted"], model="poisson"
    )
    total = z.sum(axis=1)
    weighted_squares = z * z @ (1 / COUNT_MEANS)
    b = total / (total + k - 1)
    yield _make_mean_claim("T + k is unbiased for sum(Z^2/lambda)", 0, total + k - weighted_squares)

    subset = slice(IDENTITY_REPLICATE_COUNT)
    oracle_slope = oracle.sum(axis=1) / np.maximum(total[subset], 1)
    yield _make_identity_claim(
        "(4.2)",
        _compute_normalized_loss(z[subset]) - _compute_normalized_loss(clevenson_zidek),
        (1 - b[subset]) * (1 + b[subset] - 2 * oracle_slope) * weighted_squares[subset],
    )

    expected_total = round(COUNT_MEANS.sum())
    is_selected = total == expected_total
    estimates = b[is_selected, np.newaxis] * z[is_selected]
    yield _make_mean_claim(
        f"(4.3): the gain given T = {expected_total}",
        _compute_conditional_gain(expected_total, k - 1),
        _compute_normalized_loss(z[is_selected]) - _compute_normalized_loss(estimates),
    )


def _verify_poisson_risks(seed: int) -> Iterator[Claim]:
    """Yield the Clevenson-Zidek excess for values of c inside and outside its range of dominance."""
    sign_by_c = dict.fromkeys(["1", "k-1", "k", "2*(k-1)"], Sign.NEGATIVE) | {"5*k": Sign.POSITIVE}
    estimator = {"name": "clevenson_zidek", "c": list(sign_by_c)}
    rows = _simulate_rows(seed, COUNT_MEANS, estimator, model="poisson")
    for row, (c, sign) in zip(rows, sign_by_c.items(), strict=True):
        conditional_gain = partial(_compute_conditional_gain, c=row["c"])
        predicted = -_compute_poisson_expectation(conditional_gain, COUNT_MEANS.sum())
        yield _make_excess_claim(f"Clevenson-Zidek, c = {c.replace('*', '')},", predicted, row, sign)


def _precompile_kernels() -> None:
    """Compile for all claims at once, since one claim has too few compile tasks to occupy the cores."""
    normal_config = {
        "theta": [{"values": NORMAL_MEANS}, {"shape": "normal"}],
        "estimator": ["james_stein", "efron_morris", "oracle_origin", "oracle_intercept", "bayes"],
    }
    poisson_config = {
        "model": "poisson",
        "theta": {"values": COUNT_MEANS},
        "estimator": ["clevenson_zidek", "oracle_weighted"],
    }
    normal_tasks = collect_compile_tasks(load_study(normal_config, method="full"))
    poisson_tasks = collect_compile_tasks(load_study(poisson_config, method="full"))
    run_compile_tasks(normal_tasks | poisson_tasks)


def verify_claims(seed: int = 1) -> list[Claim]:
    """Simulate every claim with this seed, and return the predicted and simulated values."""
    _precompile_kernels()
    return [
        *_verify_identities(seed),
        *_verify_shrinkage_constant(seed, "james_stein", "James-Stein", fitted_mean_count=0),
        *_verify_shrinkage_constant(seed, "efron_morris", "Efron-Morris", fitted_mean_count=1),
        *_verify_low_dimensions(seed),
        *_verify_bayes_risks(seed),
        *_verify_poisson_identities(seed),
        *_verify_poisson_risks(seed),
    ]
