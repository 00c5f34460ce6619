"""Losses and metrics in the styles of research code. None is adapted to riskmc."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import mean_pinball_loss


def compute_huber_loss(estimate, theta, delta=1.0):
    return special.huber(delta, estimate - theta).sum()


def compute_pinball_loss(theta, estimate):
    return mean_pinball_loss(theta, estimate, alpha=0.8)


def compute_weighted_loss(estimate, theta, sigma):
    error = (estimate - theta)[:, None]
    return (error.T @ np.diag(sigma**-2) @ error).item()


@dataclass(frozen=True)
class Linex:
    asymmetry: float

    def __call__(self, estimate, theta):
        error = self.asymmetry * (estimate - theta)
        return np.sum(np.expm1(error) - error)


def compute_interval_score(low, high, theta, *, level):
    miss = np.maximum(low - theta, 0) + np.maximum(theta - high, 0)
    return np.mean(high - low + 2 / (1 - level) * miss)


def compute_rank_correlation(estimate, theta):
    return stats.spearmanr(estimate, theta).statistic


def detect_best_unit(estimate, theta):
    return estimate.argmax() == theta.argmax()


def compute_selection_bias(x, estimate, theta, top=3):
    return pd.DataFrame({"x": x, "error": estimate - theta}).nlargest(top, "x")["error"].mean()


def compute_scaled_width(low, high, tau):
    return np.mean(high - low) / tau


def compute_bias_by_rank(x, estimate, theta):
    return (estimate - theta)[np.argsort(x)]


def compute_total_error(estimate, theta):
    return estimate.sum() - theta.sum()
