"""Estimators in the styles of research code. None is adapted to riskmc."""

import functools
import math
import random
import statistics
import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import fft, integrate, interpolate, linalg, optimize, special, stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LassoCV, Ridge, RidgeCV, SGDRegressor
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

# SciPy


def fit_marginal_likelihood(x, sigma):
    def compute_deviance(parameters):
        mean, log_variance = parameters
        return -2 * stats.norm.logpdf(x, mean, np.sqrt(np.exp(log_variance) + sigma**2)).sum()

    fit = optimize.minimize(compute_deviance, [x.mean(), 0.0], method="L-BFGS-B")
    mean, variance = fit.x[0], np.exp(fit.x[1])
    return mean + variance / (variance + sigma**2) * (x - mean)


def fit_paule_mandel(y, sigma):
    def compute_excess(tau2):
        weights = 1 / (sigma**2 + tau2)
        return np.sum(weights * (y - np.average(y, weights=weights)) ** 2) - (len(y) - 1)

    tau2 = optimize.brentq(compute_excess, 0, 100 * y.var()) if compute_excess(0) > 0 else 0
    mean = np.average(y, weights=1 / (sigma**2 + tau2))
    return mean + tau2 / (tau2 + sigma**2) * (y - mean)


def apply_tweedie_formula(z, bw_method="silverman", step=1e-4):
    density = stats.gaussian_kde(z, bw_method=bw_method)
    return z + (density.logpdf(z + step) - density.logpdf(z - step)) / (2 * step)


def threshold_by_fdr(z, q=0.1):
    adjusted = stats.false_discovery_control(2 * stats.norm.sf(np.abs(z)))
    return np.where(adjusted <= q, z, 0)


def shrink_spike_and_slab(x, weight, slab_sd):
    log_odds = special.logit(weight) + stats.norm(0, np.hypot(1, slab_sd)).logpdf(x) - stats.norm.logpdf(x)
    return special.expit(log_odds) * x * slab_sd**2 / (1 + slab_sd**2)


def smooth_with_spline(y, lam=None):
    positions = np.linspace(0, 1, len(y))
    return interpolate.make_smoothing_spline(positions, y, lam=lam)(positions)


def truncate_cosine_series(signal, term_count):
    coefficients = fft.dct(signal, norm="ortho", overwrite_x=True)
    coefficients[term_count:] = 0
    return fft.idct(coefficients, norm="ortho")


def compute_trimmed_mean(x, proportion=0.2):
    return stats.trim_mean(x, proportion)


def shrink_with_student_interval(x, sigma, df, level=0.9):
    estimate = x * max(0, 1 - (len(x) - 2) * df / (df + 2) / np.sum((x / sigma) ** 2))
    low, high = stats.t.interval(level, df, loc=estimate, scale=sigma)
    return {"estimate": estimate, "low": low, "high": high}


@np.vectorize
def integrate_cauchy_posterior(x, scale=1.0):
    def compute_density(t):
        return math.exp(-((x - t) ** 2) / 2) / (1 + (t / scale) ** 2)

    moment = integrate.quad(lambda t: t * compute_density(t), x - 8, x + 8)[0]
    return moment / integrate.quad(compute_density, x - 8, x + 8)[0]


def threshold_firmly(value, lower, upper):
    if abs(value) <= lower:
        return 0.0
    if abs(value) <= upper:
        return math.copysign(upper * (abs(value) - lower) / (upper - lower), value)
    return value


vectorized_firm_threshold = np.vectorize(threshold_firmly, otypes=[float])

# statsmodels


def smooth_with_lowess(y, frac=2 / 3):
    return sm.nonparametric.lowess(y, np.arange(len(y)), frac=frac, return_sorted=False)


def fit_fay_herriot(x, sigma, covariates):
    fit = sm.WLS(x, sm.add_constant(covariates), weights=sigma**-2).fit()
    variance = max(0, np.sum(fit.resid**2) / fit.df_resid - np.mean(sigma**2))
    return fit.fittedvalues + variance / (variance + sigma**2) * fit.resid


def fit_quadratic_trend(x):
    frame = pd.DataFrame({"y": x, "t": np.arange(len(x))})
    return smf.ols("y ~ t + I(t**2)", frame).fit().fittedvalues


def fit_poisson_trend(counts, exposure):
    design = sm.add_constant(np.linspace(-1, 1, len(counts)))
    fit = sm.GLM(counts, design, family=sm.families.Poisson(), exposure=exposure).fit()
    return fit.predict(design)


def fit_ols_with_intervals(X, y, alpha=0.05):
    fit = sm.OLS(y, X).fit()
    low, high = fit.conf_int(alpha).T
    return {"estimate": fit.params, "low": low, "high": high, "r_squared": fit.rsquared}


def fit_ols_to_frame(predictors, outcome):
    return sm.OLS(outcome, predictors).fit().params


def fit_cell_means(observations):
    return smf.ols("score ~ 0 + C(school)", data=observations).fit().params


# scikit-learn


def fit_isotonic(y):
    return IsotonicRegression().fit_transform(np.arange(len(y)), y)


def fit_lasso_with_fixed_folds(X, y):
    folds = KFold(3, shuffle=True, random_state=0)
    return LassoCV(alphas=8, cv=folds, fit_intercept=False).fit(X, y).coef_


def fit_ridge_by_leave_one_out(X, y, alphas=(0.1, 1.0, 10.0)):
    return RidgeCV(alphas=alphas).fit(X, y).coef_


RIDGE_PIPELINE = make_pipeline(StandardScaler(), Ridge(alpha=2.0))


def refit_shared_pipeline(X, y):
    RIDGE_PIPELINE.fit(X, y)
    return RIDGE_PIPELINE[-1].coef_ / RIDGE_PIPELINE[0].scale_


def shrink_toward_mixture(x, n_components=2):
    mixture = GaussianMixture(n_components, init_params="k-means++", random_state=0).fit(x[:, None])
    return (x[:, None] + mixture.predict_proba(x[:, None]) @ mixture.means_) / 2


def shrink_toward_forest(x, covariates, seed=0):
    forest = RandomForestRegressor(3, min_samples_leaf=3, random_state=seed)
    return (x + forest.fit(covariates, x).predict(covariates)) / 2


def fit_on_random_half(X, y):
    X_train, _, y_train, _ = train_test_split(X, y, test_size=0.5)
    return linalg.lstsq(X_train, y_train)[0]


def fit_by_stochastic_gradient(X, y):
    return SGDRegressor(max_iter=5, tol=None, fit_intercept=False).fit(X, y).coef_


# pandas and polars


def shrink_within_groups(x, group, weight=0.5):
    frame = pd.DataFrame({"x": x, "group": group})
    return weight * frame["x"] + (1 - weight) * frame.groupby("group")["x"].transform("mean")


def pool_school_means(observations):
    summary = observations.groupby("school")["score"].agg(["mean", "sem"])
    weight = summary["mean"].var() / (summary["mean"].var() + summary["sem"] ** 2)
    return summary.assign(
        estimate=weight * summary["mean"] + (1 - weight) * summary["mean"].mean(),
        low=lambda frame: frame.estimate - 2 * frame["sem"],
        high=lambda frame: frame.estimate + 2 * frame["sem"],
    )


def winsorize_scores_in_place(observations):
    observations.loc[observations["score"] > 55, "score"] = 55
    return observations.groupby("school").agg(estimate=("score", "mean"))


def average_neighbours(x, window=3):
    return pd.Series(x).rolling(window, center=True, min_periods=1).mean()


def shrink_within_quantiles(x, sigma):
    frame = pd.DataFrame({"x": x, "bin": pd.qcut(sigma, 3)})
    return frame.groupby("bin", observed=True)[["x"]].transform(lambda column: (column + column.mean()) / 2)


def shrink_with_polars_window(x, group):
    frame = pl.DataFrame({"x": x, "group": group})
    return frame.select(estimate=(pl.col("x") + pl.col("x").mean().over("group")) / 2)


def average_with_polars(records):
    return records.group_by("unit").agg(pl.col("value").median()).sort("unit")["value"]


# Classes


class SoftThreshold:
    def __init__(self, threshold):
        self.threshold = threshold

    def __call__(self, x):
        return np.sign(x) * np.maximum(np.abs(x) - self.threshold, 0)


@dataclass(frozen=True, slots=True)
class NormalPrior:
    mean: float = 0.0
    variance: float = 1.0

    def compute_posterior_mean(self, x, sigma):
        return self.mean + self.variance / (self.variance + sigma**2) * (x - self.mean)

    @classmethod
    def fit_and_predict(cls, x, sigma):
        return cls(x.mean(), max(x.var(ddof=1) - np.mean(sigma**2), 0)).compute_posterior_mean(x, sigma)

    @staticmethod
    def compute_pooled_mean(x, sigma):
        return float(np.average(x, weights=sigma**-2))


PRIOR = NormalPrior(mean=0.5, variance=3.0)


@dataclass
class MomentShrinker:
    """Stores the fitted values as attributes, as scikit-learn's estimators do."""

    floor: float = 0.05
    history: list = field(default_factory=list)

    def fit(self, x):
        self.mean_, self.factor_ = x.mean(), max(self.floor, 1 - 1 / x.var(ddof=1))
        self.history.append(self.factor_)
        return self

    def fit_predict(self, x):
        self.fit(x)
        return self.mean_ + self.factor_ * (x - self.mean_)


class Posterior(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray


def summarize_posterior(x, sigma, tau, level):
    factor = tau**2 / (tau**2 + sigma**2)
    return Posterior(factor * x, *stats.norm.interval(level, factor * x, np.sqrt(factor) * sigma))


@dataclass
class MixtureFit:
    estimate: np.ndarray
    pi0: float
    converged: bool
    message: str
    trace: list[float]


def fit_two_groups(z, slab_variance=9.0, tolerance=1e-3, max_iter=50):
    null, slab = stats.norm.pdf(z), stats.norm.pdf(z, scale=math.sqrt(1 + slab_variance))
    trace = [0.5]
    for _ in range(max_iter):
        local_fdr = trace[-1] * null / (trace[-1] * null + (1 - trace[-1]) * slab)
        trace.append(local_fdr.mean())
        if converged := abs(trace[-1] - trace[-2]) < tolerance:
            break
    estimate = (1 - local_fdr) * z * slab_variance / (1 + slab_variance)
    return MixtureFit(estimate, trace[-1], converged, "converged" if converged else "max_iter reached", trace)


def fit_fused_ridge(y, penalty):
    differences = np.diff(np.eye(len(y)), axis=0)
    fit = optimize.least_squares(lambda t: np.r_[y - t, math.sqrt(penalty) * differences @ t], y)
    return {"estimate": fit.x, "optimizer": fit}


# functools, decorators and closures


def shrink_toward(target, x, weight):
    return target + weight * (x - target)


@functools.cache
def build_smoother(size, penalty):
    differences = np.diff(np.eye(size), n=2, axis=0)
    return linalg.inv(np.eye(size) + penalty * differences.T @ differences)


def smooth_with_cached_matrix(x, penalty=5):
    return build_smoother(len(x), penalty) @ x


def record_duration(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        wrapper.seconds += time.perf_counter() - start
        return result

    wrapper.seconds = 0.0
    return wrapper


def center_first(function):
    def wrapper(x, *args, **kwargs):
        return x.mean() + function(x - x.mean(), *args, **kwargs)

    return wrapper


def clip_negative(function):
    def wrapper(*args, **kwargs):
        return np.maximum(function(*args, **kwargs), 0)

    return wrapper


def standardize(function):
    """Extends a rule for unit variance to any sigma, which adds a parameter."""

    @functools.wraps(function)
    def wrapper(x, sigma, **kwargs):
        return sigma * function(x / sigma, **kwargs)

    return wrapper


def bind_universal_threshold(function):
    """Supplies the threshold, which removes a parameter."""

    @functools.wraps(function)
    def wrapper(x):
        return function(x, math.sqrt(2 * math.log(len(x))))

    return wrapper


@record_duration
def shrink_james_stein(x, sigma, c):
    return max(0, 1 - c / np.sum((x / sigma) ** 2)) * x


@center_first
def shrink_lindley(x, c):
    return max(0, 1 - c / (x @ x)) * x


@clip_negative
def subtract_offset(x, offset=0.25):
    return x - offset


@clip_negative
def subtract_standard_error(x, sigma):
    return x - sigma


@standardize
def apply_garrote(z, threshold=1.0):
    return z * np.clip(1 - threshold**2 / z**2, 0, None)


@bind_universal_threshold
def threshold_hard(x, threshold):
    return x * (np.abs(x) > threshold)


@np.errstate(divide="ignore", invalid="ignore")
def shrink_each_count(x):
    return np.nan_to_num(x * (1 - 0.5 / x))


@functools.singledispatch
def winsorize(x, limit=1.5):
    raise TypeError(f"x has the unsupported type {type(x).__name__}")


@winsorize.register
def winsorize_array(x: np.ndarray, limit=1.5):
    return np.clip(x, -limit, limit)


def make_limited_translation(limit):
    def translate(x):
        return x - np.clip(x * (len(x) - 2) / (x @ x), -limit, limit)

    return translate


# Signatures and result types


def shrink_with_markers(x, sigma, /, *, strength, positive_part=True):
    factor = 1 - strength / np.sum((x / sigma) ** 2)
    return (max(factor, 0) if positive_part else factor) * x


def smooth_with_kernel(x, bandwidth, kernel: Literal["box", "gaussian"] = "box", **options):
    distance = np.abs(np.subtract.outer(np.arange(len(x)), np.arange(len(x)))) / bandwidth
    weights = distance <= 1 if kernel == "box" else np.exp(-(distance ** options.get("power", 2)) / 2)
    return weights @ x / weights.sum(axis=1)


def shrink_in_pure_python(values):
    center = statistics.median(values)
    return [center + 0.7 * (value - center) for value in values]


def shrink_column_vector(x):
    column = x.reshape(-1, 1)
    return column - (len(x) - 2) * column @ np.linalg.inv(column.T @ column)


def retain_largest_in_place(x, count=3):
    x[np.argsort(np.abs(x))[:-count]] = 0
    return x


def compute_oracle_linear(x, theta):
    return (x @ theta) / (x @ x) * x


def shrink_with_optional_sigma(x, sigma=None):
    if sigma is None:
        sigma = stats.median_abs_deviation(x, scale="normal")
    return np.sign(x) * np.maximum(np.abs(x) - sigma, 0)


def shrink_with_masked_array(x):
    return np.ma.masked_inside(x, -1, 1).filled(0).astype(np.float32)


# Counts


def apply_robbins_formula(x):
    frequencies = np.bincount(x, minlength=x.max() + 2)
    return (x + 1) * frequencies[x + 1] / frequencies[x]


POSTERIOR_MEANS = (np.arange(1000) + 2.0) / 1.5


def look_up_posterior_mean(x):
    return POSTERIOR_MEANS[x]


def shrink_counts_in_loop(z):
    estimates = np.empty_like(z)
    for index, count in enumerate(z):
        estimates[index] = count * z.sum() / (z.sum() + len(z) - 1)
    return estimates


@functools.cache
def compute_two_point_posterior(count):
    rates = (1.0, 6.0)
    weights = [rate**count * math.exp(-rate) / math.factorial(count) for rate in rates]
    return math.sumprod(rates, weights) / sum(weights)


def map_cached_posterior(counts):
    return list(map(compute_two_point_posterior, counts))


def apply_robbins_with_pandas(x):
    counts = pd.Series(x)
    frequencies = counts.value_counts()
    return (counts + 1) * (counts + 1).map(frequencies).fillna(0) / counts.map(frequencies)


def fit_marshall_rates(deaths, exposure):
    rates, pooled = deaths / exposure, deaths.sum() / exposure.sum()
    variance = max(np.average((rates - pooled) ** 2, weights=exposure) - pooled / exposure.mean(), 0)
    return pooled + variance / (variance + pooled / exposure) * (rates - pooled)


def fit_beta_binomial(hits, trials):
    def compute_deviance(log_parameters):
        a, b = np.exp(log_parameters)
        return -2 * np.sum(special.betaln(a + hits, b + trials - hits) - special.betaln(a, b))

    a, b = np.exp(optimize.minimize(compute_deviance, [0, 0], bounds=[(-3, 6)] * 2).x)
    return (hits + a) / (trials + a + b)


def average_over_grid(x, trials):
    grid = np.linspace(0.05, 0.95, 10)
    likelihoods = np.array(
        [math.comb(n, s) * grid**s * (1 - grid) ** (n - s) for s, n in zip(x, trials, strict=True)]
    )
    return likelihoods @ grid / likelihoods.sum(axis=1)


def pool_unless_significant(x, trials, alpha=0.1):
    pooled = x.sum() / trials.sum()
    tests = [stats.binomtest(s, n, pooled) for s, n in zip(x, trials, strict=True)]
    return [test.statistic if test.pvalue < alpha else pooled for test in tests]


# Batched


def shrink_batch(x, sigma):
    squared_norm = np.sum((x / sigma) ** 2, axis=-1, keepdims=True)
    return np.clip(1 - (x.shape[-1] - 2) / squared_norm, 0, None) * x


def shrink_batch_toward_median(X):
    _, dimension = X.shape
    medians = np.median(X, axis=1)[:, None]
    return medians + (1 - 1 / np.sqrt(dimension)) * (X - medians)


def solve_ridge_batch(X, y, penalty):
    gram = X.mT @ X + penalty * np.eye(X.shape[-1])
    return np.linalg.solve(gram, np.einsum("rnp,rn->rp", X, y)[..., None])[..., 0]


# Random numbers


def bag_soft_threshold(x, rng=None, resample_count=5):
    rng = np.random.default_rng(rng)
    resamples = stats.norm.rvs(x, size=(resample_count, len(x)), random_state=rng)
    return SoftThreshold(1.0)(resamples).mean(axis=0)


def thin_counts(x, rng):
    return rng.binomial(x, 0.8) / 0.8


def thin_to_integers(x, rng):
    return rng.binomial(x, 0.8)


def drop_at_random(x):
    return [value if random.random() < 0.7 else 0.0 for value in x]


def average_chains(x, rng):
    return np.mean([chain.normal(x / 2, math.sqrt(0.5)) for chain in rng.spawn(2)], axis=0)


# Ambiguous idioms, which riskmc rejects


def shrink_with_default_sigma(x, sigma=1.0):
    return x / (1 + sigma**2)


def return_unnamed_tuple(x):
    return x / 2, x / 2 - 1, x / 2 + 1


def return_sorted_series(x):
    return pd.Series(x).sort_values() / 2


def jitter_without_seed(x):
    return x + np.random.default_rng().normal(size=len(x))
