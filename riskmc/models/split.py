"""Repeated random splits of one data set into independent training and test parts."""

from typing import NamedTuple

from riskmc.arrays import BoolArray, FloatArray

EXTRA_VARIANCE = 0.1
"""The fraction by which the training part's estimates have more variance than the full data's."""


class Split(NamedTuple):
    """Several splits of one data set of k units (observations). Each part has data on every splittable unit.

    Attributes:
        x: The training data, of shape (splits, k).
        scale: The σ, exposures or trials that estimators receive with the training data, of shape (k,).
        estimate_multiplier: The factor that converts estimates from the training data to estimates of the
            full data's means. It is 1 unless the training data have smaller means.
        differences: The ordinary (unshrunken) estimates of the training part minus those of the test part,
            centred over the splits, of shape (splits, k).
        variances: Unbiased estimates of the variances of the training part's ordinary estimates, of shape
            (k,). They are 0 for units that cannot be split.
        is_splittable: True for each unit that can be split. The other units are used for training only.
    """

    x: FloatArray
    scale: FloatArray
    estimate_multiplier: float
    differences: FloatArray
    variances: FloatArray
    is_splittable: BoolArray


def centre_differences(differences: FloatArray) -> FloatArray:
    """Centre `differences`, of shape (n, k), over its n independent splits, and scale it by n/(n − 1).

    The mean over splits of its product with another quantity is then their unbiased sample covariance.
    """
    split_count = len(differences)
    return (differences - differences.mean(axis=0)) * (split_count / (split_count - 1))
