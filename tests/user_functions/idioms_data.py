"""Data functions in the styles of research code. None is adapted to riskmc."""

import functools
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import linalg, special, stats
from sklearn.datasets import make_regression
from statsmodels.tsa.arima_process import ArmaProcess


def draw_heteroscedastic(rng, k):
    variance = stats.invgamma(5, scale=4).rvs(k, random_state=rng)
    return {"theta": rng.normal(1, 2, k), "sigma": np.sqrt(variance)}


def draw_student_noise(k, rng, nu=5):
    theta = stats.laplace.rvs(size=k, random_state=rng)
    return {"theta": theta, "x": theta + rng.standard_t(nu, k), "sigma": np.sqrt(nu / (nu - 2))}


@functools.cache
def compute_cholesky_factor(size, rho):
    return linalg.cholesky(linalg.toeplitz(rho ** np.arange(size)), lower=True)


def draw_correlated(rng, k, rho):
    theta = np.sin(np.linspace(0, np.pi, k))
    return {"theta": theta, "x": theta + compute_cholesky_factor(k, rho) @ rng.standard_normal(k), "sigma": 1}


def draw_autoregressive(rng, k, phi=0.6):
    theta = ArmaProcess([1, -phi]).generate_sample(k, distrvs=rng.standard_normal, burnin=20)
    return {"theta": theta}


class Sample(NamedTuple):
    theta: np.ndarray
    x: np.ndarray
    sigma: np.ndarray


def draw_sample_means(rng, k, /, *, n=6):
    theta = rng.normal(size=k)
    observations = rng.normal(theta, 2, size=(n, k))
    return Sample(theta, observations.mean(axis=0), stats.sem(observations))


@dataclass(frozen=True)
class SmallAreas:
    theta: np.ndarray
    sigma: np.ndarray
    covariates: np.ndarray


def draw_small_areas(rng, k, beta=(1.0, -0.5)):
    covariates = rng.normal(size=(k, len(beta)))
    return SmallAreas(covariates @ beta + rng.normal(size=k), rng.uniform(0.5, 1.5, k), covariates)


def draw_grouped_frame(rng, k):
    frame = pd.DataFrame({"group": rng.choice(["north", "south", "west"], k), "sigma": 1.0})
    frame["theta"] = frame["group"].map({"north": -2, "south": 0, "west": 3}) + rng.normal(0, 0.5, k)
    frame["x"] = rng.normal(frame["theta"], frame["sigma"])
    return frame


def draw_polars_frame(rng, k):
    frame = pl.DataFrame({"group": np.arange(k) % 3, "effect": rng.normal(size=k)})
    return frame.select("group", theta=2 * pl.col("group") + pl.col("effect"), sigma=pl.lit(0.8))


def draw_pupils(rng, k):
    theta = rng.normal(50, 5, k)
    school = np.repeat(np.arange(k), rng.integers(3, 8, k))
    observations = pd.DataFrame({"school": school, "score": rng.normal(theta[school], 10)})
    return {"theta": theta, "observations": observations.sample(frac=1, random_state=rng)}


def draw_polars_records(rng, k, repeats=4):
    theta = rng.exponential(size=k)
    unit = np.tile(np.arange(k), repeats)
    return {"theta": theta, "records": pl.DataFrame({"unit": unit, "value": rng.laplace(theta[unit])})}


def draw_regression(rng, k, n=40, snr=3.0):
    beta = np.r_[2.0, -1.0, 0.5, np.zeros(k - 3)]
    X = rng.normal(size=(n, k))
    return {"theta": beta, "X": X, "y": X @ beta + rng.normal(0, np.linalg.norm(beta) / snr**0.5, n)}


def draw_sklearn_regression(rng, k):
    X, y, coefficients = make_regression(
        30, k, n_informative=3, noise=5, coef=True, random_state=rng.integers(2**32)
    )
    return {"theta": coefficients, "X": X, "y": y}


def draw_named_predictors(rng, k):
    names = [f"gene_{k - index}" for index in range(k)]
    predictors = pd.DataFrame(rng.normal(size=(30, k)), columns=names)
    theta = pd.Series(rng.normal(size=k), index=names)
    return {
        "theta": theta,
        "predictors": predictors,
        "outcome": predictors @ theta + rng.normal(size=30),
    }


def draw_disease_counts(rng, k):
    person_years = rng.lognormal(2, 0.5, k)
    rates = rng.gamma(4, 0.25, k)
    return {"theta": rates, "exposure": person_years, "x": rng.poisson(rates * person_years)}


def draw_batting(rng, k):
    return {"theta": special.expit(rng.normal(-1, 0.5, k)), "trials": rng.integers(10, 60, k)}


def draw_with_fixed_means(rng, k, seed=2024):
    theta = np.random.default_rng(seed).normal(size=k)
    return {"theta": theta, "x": rng.normal(theta), "sigma": 1.0}


def draw_from_spawned_streams(rng, k):
    prior_rng, noise_rng = rng.spawn(2)
    theta = prior_rng.normal(size=k)
    return {"theta": theta, "x": noise_rng.normal(theta), "sigma": 1.0}


def draw_from_prior(prior, rng, k):
    return {"theta": prior.rvs(size=k, random_state=rng).tolist()}


def draw_common_mean(rng):
    return {"theta": rng.uniform(-1, 1)}


@dataclass
class SparseDesign:
    fraction: float
    amplitude: float

    def __call__(self, rng, k):
        theta = np.zeros(k)
        theta[rng.choice(k, round(self.fraction * k), replace=False)] = self.amplitude
        return {"theta": theta}

    def draw_with_signs(self, rng, k):
        return {"theta": self(rng, k)["theta"] * rng.choice([-1, 1], k)}


DESIGN = SparseDesign(fraction=0.25, amplitude=4.0)


def contaminate(function):
    @functools.wraps(function)
    def wrapper(rng, *args, **kwargs):
        data = function(rng, *args, **kwargs)
        scale = np.where(rng.random(len(data["theta"])) < 0.1, 3, 1)
        return data | {"x": rng.normal(data["theta"], scale), "sigma": 1.0}

    return wrapper


@contaminate
def draw_contaminated(rng, k, spread):
    return {"theta": rng.uniform(-spread, spread, k)}


def make_step_design(levels):
    return lambda rng, k: {"theta": np.sort(rng.choice(levels, k))}


def draw_with_numpy_global(k):
    theta = np.random.randn(k)
    return {"theta": theta, "x": stats.norm.rvs(theta, 2), "sigma": 2}


def draw_with_python_global(k):
    theta = [random.gauss() for _ in range(k)]
    return {"theta": theta, "x": [random.gauss(mean, 2) for mean in theta], "sigma": 2}


def draw_batch(rng, n, k):
    theta = rng.normal(size=(n, k))
    return {"theta": theta, "x": rng.normal(theta, 2), "sigma": np.full((n, k), 2.0)}


def draw_batch_with_scalar_sigma(rng, n, k):
    return {"theta": rng.normal(size=(n, k)), "sigma": 2.0}


# Ambiguous idioms, which riskmc rejects


def draw_unnamed_tuple(rng, k):
    theta = rng.normal(size=k)
    return theta, rng.normal(theta)


def draw_with_fixed_noise(rng, k):
    theta = rng.normal(size=k)
    return {"theta": theta, "x": stats.norm.rvs(theta, random_state=42), "sigma": 1}
