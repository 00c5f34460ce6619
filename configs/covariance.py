"""Linear shrinkage of a sample covariance matrix toward a multiple of the identity, and Stein's loss."""

import numpy as np

MIN_EIGENVALUE = 1e-10
"""The eigenvalue below which a matrix counts as singular. Rounding leaves a zero eigenvalue near 1e-16."""


def spiked(rng, k, sample_size):
    """Draw a normal sample of mean 0. Of the variances, 20% are 1, 40% are 3 and 40% are 10."""
    variances = np.select([np.arange(k) < 0.2 * k, np.arange(k) < 0.6 * k], [1.0, 3.0], 10.0)
    sample = np.sqrt(variances) * rng.normal(size=(sample_size, k))
    return {"theta": np.diag(variances), "x": sample.T @ sample / sample_size, "sample": sample}


def build_target(x):
    """Return the multiple of the identity that has the trace of x."""
    return np.trace(x) / len(x) * np.eye(len(x))


def ledoit_wolf(x, sample):
    """Shrink x by the estimated ratio of its sampling variance to its squared distance from the target."""
    target = build_target(x)
    fourth_moment = np.mean(np.square(sample).sum(axis=1) ** 2)
    sampling_variance = (fourth_moment - np.square(x).sum()) / len(sample)
    weight = min(1, sampling_variance / np.square(x - target).sum())
    return weight * target + (1 - weight) * x


def best_linear(x, theta):
    """Shrink x toward the target by the weight that minimises the squared loss."""
    direction = build_target(x) - x
    weight = np.sum((theta - x) * direction) / np.square(direction).sum()
    return x + weight * direction


def stein(estimate, theta):
    """Return Stein's loss, which is infinite for a singular estimate."""
    whitening = np.linalg.inv(np.linalg.cholesky(theta))
    eigenvalues = np.linalg.eigvalsh(whitening @ estimate @ whitening.T)
    if eigenvalues.min() < MIN_EIGENVALUE:
        return np.inf
    return np.sum(eigenvalues - np.log(eigenvalues) - 1)
