"""Mean estimation from labels and predictions, with stand-ins for power tuning and adaptive shrinkage."""

import numpy as np

LABELLED_COUNT = 20
UNLABELLED_COUNT = 80


def problems(rng, k, prediction_bias):
    """Draw labels, their predictions, and further predictions, with a row for each problem."""
    theta = rng.uniform(0, 1, k)
    outcomes = theta[:, None] + rng.normal(size=(k, LABELLED_COUNT + UNLABELLED_COUNT))
    predictions = outcomes + rng.normal(0, prediction_bias, (k, 1)) + rng.normal(0, 0.7, outcomes.shape)
    return {
        "theta": theta,
        "labels": outcomes[:, :LABELLED_COUNT],
        "paired": predictions[:, :LABELLED_COUNT],
        "unpaired": predictions[:, LABELLED_COUNT:],
    }


def classical(labels):
    return labels.mean(axis=1)


def fit_weight(labels, paired):
    """Return the weight of the predictions that minimises the variance, pooled over the problems."""
    deviations = paired - paired.mean(axis=1, keepdims=True)
    slope = np.sum(deviations * labels) / np.square(deviations).sum()
    return slope * UNLABELLED_COUNT / (LABELLED_COUNT + UNLABELLED_COUNT)


def power_tuned(labels, paired, unpaired):
    return classical(labels) + fit_weight(labels, paired) * (unpaired.mean(axis=1) - paired.mean(axis=1))


def adaptive_shrinkage(labels, paired, unpaired):
    """Shrink `power_tuned` toward the mean prediction, by the weight of least estimated risk."""
    weight = fit_weight(labels, paired)
    estimates = power_tuned(labels, paired, unpaired)
    gaps = estimates - unpaired.mean(axis=1)
    # The covariance of each estimate with its gap, which includes the noise that they share.
    covariances = (labels - weight * paired).var(axis=1, ddof=1) / LABELLED_COUNT
    covariances += weight * (weight - 1) * unpaired.var(axis=1, ddof=1) / UNLABELLED_COUNT
    return estimates - np.clip(covariances.sum() / np.square(gaps).sum(), 0, 1) * gaps


def improved_share(estimate, theta, labels):
    """Return the proportion of the problems in which the estimate beats the mean of the labels."""
    return np.mean(abs(estimate - theta) < abs(classical(labels) - theta))
