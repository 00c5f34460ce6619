"""Checks that the replicates of a user's data function are repeatable and independent.

A data function simulates θ, and optionally x and other arrays, which it returns by key.
Under an additive model x is θ plus noise. Otherwise x holds counts, whose sizes are the exposures or trials.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import chdtrc, ndtr

from riskmc.arrays import REAL_KINDS, FloatArray
from riskmc.errors import FunctionFailureError, RiskmcError
from riskmc.models.data_function import DataArrays, DataFunction
from riskmc.user_functions.checks import (
    RNG_ADVICE,
    BooleanEvidence,
    Check,
    Comparison,
    RepeatabilityCheck,
    check_user_function,
)
from riskmc.user_functions.return_values import flatten_numbers

ROUNDING_TOLERANCE = 1e-9
"""The relative variation below which values count as constant."""

# The test for a function that ignores `rng`, and seeds its own generator identically in every call.
ADDITIVE_SAMPLE_SIZES = (4, 128)
COUNT_SAMPLE_SIZES = (32, 128)
"""The total number of calls at each stage. The second stage runs only if the first suggests a fixed seed."""
MAX_ADDITIVE_COORDINATES = 256
MAX_COUNT_COORDINATES = 16
"""The number of leading coordinates tested for counts.

A count consumes a number of random variates that depends on its mean, so later coordinates receive different
variates even under a fixed seed.
"""
MIN_COUNT_VARIANCE = 0.5
"""A count with less variance than this may repeat by chance."""
MIN_SIGN_AGREEMENT = 0.95
"""The fraction of calls in which a count minus its mean must have one sign, for that sign to be fixed."""
MIN_FIXED_SIGN_FRACTION = 1 / 3
"""The smallest fraction of coordinates with a fixed sign that indicates a fixed seed."""
MAX_DESCENT_FRACTION = 0.12
"""The fraction of descents (decreases between calls sorted by their mean) that a monotone count may have."""
MIN_DESCENT_DEFICIT = 0.2
"""How far that fraction must be below its null expectation. In 128 calls this is over 6 standard errors."""

# The test for a random value that is common to a block: the replicates that one batched call returns.
MIN_BLOCK_COUNT = 4
MAX_BLOCK_COUNT = 32
BLOCK_TEST_TIMEOUT_SECONDS = 1.0
SIGNIFICANCE_LEVEL = 1e-9


@dataclass(frozen=True)
class DataRepeatabilityCheck(RepeatabilityCheck):
    """The property that a data function returns the same first replicates when it is called again."""

    function: DataFunction
    first_arrays: DataArrays
    """The result of an earlier draw of those replicates."""

    def collect_evidence(self) -> list[Comparison]:
        second_arrays = self.function.draw(self.function.seed, 0, len(self.first_arrays["theta"]))
        first_numbers = flatten_numbers(self.first_arrays.values())
        return [Comparison(first_numbers, flatten_numbers(second_arrays.values()), self.TOLERANCE)]


def _get_numeric_arrays(arrays: DataArrays, function: DataFunction) -> dict[str, FloatArray]:
    """Return the numeric arrays with one row per replicate, and "noise", (x − θ)/σ, if they include x."""
    rows = {
        name: array.reshape(len(array), -1).astype(float)
        for name, array in arrays.items()
        if array.dtype.kind in REAL_KINDS and array.size
    }
    if "x" in rows:
        scale = rows["sigma"] if function.scale_key == "sigma" and "sigma" in rows else 1
        rows["noise"] = (rows["x"] - rows["theta"]) / scale
    return rows


def _is_constant(rows: FloatArray) -> bool:
    """Return whether all rows are equal up to rounding, and are not all zero."""
    return bool(rows.any() and np.allclose(rows, rows[0], rtol=ROUNDING_TOLERANCE, atol=0))


def _has_fixed_signs(noise: FloatArray, min_agreement: float, min_fraction: float) -> bool:
    """Return whether at least `min_fraction` of the columns have a fixed sign, and both signs occur.

    `noise` has shape (calls, coordinates). A sign is fixed if a fraction `min_agreement` of calls have it.
    """
    positive_count = ((noise > 0).mean(axis=0) >= min_agreement).sum()
    negative_count = ((noise < 0).mean(axis=0) >= min_agreement).sum()
    return bool(
        positive_count and negative_count and positive_count + negative_count >= min_fraction * noise.shape[1]
    )


def _is_monotone_in_mean(
    counts: FloatArray, means: FloatArray, variances: FloatArray, is_last_stage: bool
) -> bool:
    """Return whether some coordinate's count rises with its mean, as it does under a fixed seed.

    The arrays have shape (calls, coordinates).
    """
    order = np.argsort(means, axis=0)
    counts = np.take_along_axis(counts, order, axis=0)
    means = np.take_along_axis(means, order, axis=0)
    variances = np.take_along_axis(variances, order, axis=0)
    descent_fraction = (np.diff(counts, axis=0) < 0).mean(axis=0)
    is_monotone = (descent_fraction <= MAX_DESCENT_FRACTION) & counts.any(axis=0)
    if is_last_stage:
        # The probability of a descent for independent counts: normal, with a continuity correction.
        z_scores = (np.diff(means, axis=0) + 0.5) / np.sqrt(variances[1:] + variances[:-1])
        null_descent_fraction = ndtr(-z_scores).mean(axis=0)
        is_monotone &= null_descent_fraction >= descent_fraction + MIN_DESCENT_DEFICIT
    return bool(is_monotone.any())


def _has_repeated_noise(
    function: DataFunction, sample: Mapping[str, FloatArray], *, are_sizes_one: bool, is_last_stage: bool
) -> bool:
    """Test a sample of independent calls for the patterns that a fixed seed leaves in x."""
    x = sample["x"]
    theta = sample["theta"]
    if function.model.has_additive_noise:
        return (
            _is_constant(x)
            or _is_constant(sample["noise"])
            or _has_fixed_signs(x - theta, min_agreement=1, min_fraction=1)
        )
    sizes = sample.get(function.scale_key, np.ones(1))
    has_known_sizes = function.scale_key in sample or are_sizes_one
    if not has_known_sizes:  # Estimate them from E[x] = θ · size.
        sizes = np.maximum(x.sum(axis=0), 1) / np.maximum(theta.sum(axis=0), 1e-300)
    means = theta * sizes
    # The model gives the variance of the rate x/size, and represents a size as σ = 1/√size.
    variances = sizes**2 * function.model.compute_variances(theta, sizes**-0.5)
    is_noisy = np.median(variances, axis=0) >= MIN_COUNT_VARIANCE
    if _is_constant(x) and variances.sum(axis=1).mean() >= MIN_COUNT_VARIANCE:
        return True
    noise = (x - means)[:, is_noisy]
    if has_known_sizes and _has_fixed_signs(noise, MIN_SIGN_AGREEMENT, MIN_FIXED_SIGN_FRACTION):
        return True
    return _is_monotone_in_mean(x[:, is_noisy], means[:, is_noisy], variances[:, is_noisy], is_last_stage)


@dataclass(frozen=True)
class FixedSeedCheck(Check[BooleanEvidence]):
    """The property that the noise in x differs from call to call, tested sequentially in two stages."""

    function: DataFunction
    has_stated_size: bool
    """True if the config gives exposures or trials."""

    def collect_evidence(self) -> list[BooleanEvidence]:
        function = self.function
        vector_function = function.select_keys(function.vector_keys)  # Only θ, x and σ or the sizes.
        are_sizes_one = not self.has_stated_size and set(function.keys) == {"theta", "x"}
        if function.model.has_additive_noise:
            sample_sizes = ADDITIVE_SAMPLE_SIZES
            coordinates = slice(None, None, math.ceil(function.k / MAX_ADDITIVE_COORDINATES))
        else:
            sample_sizes = COUNT_SAMPLE_SIZES
            coordinates = slice(MAX_COUNT_COORDINATES)

        draws: list[dict[str, FloatArray]] = []
        for sample_size in sample_sizes:
            while len(draws) < sample_size:  # Each draw is the first replicate of a different call.
                arrays = vector_function.draw(function.seed, len(draws) * max(function.block_size, 1), 1)
                numeric_arrays = _get_numeric_arrays(arrays, function)
                draws.append({name: array[0, coordinates].copy() for name, array in numeric_arrays.items()})
            sample = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
            is_last_stage = sample_size == sample_sizes[-1]
            if not _has_repeated_noise(
                function, sample, are_sizes_one=are_sizes_one, is_last_stage=is_last_stage
            ):
                return [BooleanEvidence(is_violation=False)]
        return [BooleanEvidence(is_violation=True)]

    def create_error(self, subject: str, violation: BooleanEvidence | None) -> RiskmcError:
        return RiskmcError(
            f"{subject} adds the same noise to x in every call, as a fixed seed does. {RNG_ADVICE} "
            "Pass it to a library too, as in random_state=rng."
        )


def _compute_kruskal_wallis_p_value(groups: FloatArray) -> float:
    """Test whether the rows have one distribution. scipy.stats could, but takes half a second to import."""
    ordered = np.sort(groups, axis=None)
    # These are 2 · midrank − 1. The statistic is invariant to that transformation.
    ranks = np.searchsorted(ordered, groups, "left") + np.searchsorted(ordered, groups, "right")
    statistic = (ranks.size - 1) * ranks.mean(axis=1).var() / ranks.var()
    return float(chdtrc(len(groups) - 1, statistic))


def _summarize_replicates(values: FloatArray) -> tuple[FloatArray, ...]:
    """Return the first value, last value, mean and standard deviation of each row."""
    return values[:, 0], values[:, -1], values.mean(axis=1), values.std(axis=1)


def _has_block_effect(statistics: FloatArray) -> bool:
    """Return whether the distribution of a statistic, of shape (blocks, replicates), depends on the block."""
    is_varying = np.ptp(statistics) > ROUNDING_TOLERANCE * np.max(np.abs(statistics))
    return bool(is_varying and _compute_kruskal_wallis_p_value(statistics) < SIGNIFICANCE_LEVEL)


@dataclass(frozen=True)
class SharedDrawCheck(Check[BooleanEvidence]):
    """The property that replicates are no more alike within a batched call than between calls."""

    function: DataFunction

    def collect_evidence(self) -> list[BooleanEvidence]:
        function = self.function
        blocks: list[dict[str, tuple[FloatArray, ...]]] = []
        deadline = time.monotonic() + BLOCK_TEST_TIMEOUT_SECONDS
        while len(blocks) < MIN_BLOCK_COUNT or (
            len(blocks) < MAX_BLOCK_COUNT and time.monotonic() < deadline
        ):
            arrays = function.draw(function.seed, len(blocks) * function.block_size, function.block_size)
            numeric_arrays = _get_numeric_arrays(arrays, function)
            blocks.append({name: _summarize_replicates(array) for name, array in numeric_arrays.items()})
        for name in blocks[0]:
            for statistics in zip(*(block[name] for block in blocks), strict=True):
                if _has_block_effect(np.array(statistics)):
                    return [BooleanEvidence(is_violation=True, key=name)]
        return [BooleanEvidence(is_violation=False)]

    def create_error(self, subject: str, violation: BooleanEvidence | None) -> RiskmcError:
        assert violation is not None
        return RiskmcError(
            f"the n replicates of one call of {subject} share a draw in their {violation.key}, "
            "so they are not independent. Give every draw a leading axis of length n."
        )


def check_draws(function: DataFunction, first_arrays: DataArrays, has_stated_size: bool) -> None:
    """Raise unless the function's replicates are repeatable and independent.

    Args:
        function: The data function, which has recorded the keys that it returns and that the study reads.
        first_arrays: The result of drawing its first few replicates.
        has_stated_size: True if the config gives exposures or trials.
    """
    subject = f'data function "{function.label}"'
    check_user_function(subject, [DataRepeatabilityCheck(function, first_arrays)])
    independence_checks: list[Check[BooleanEvidence]] = []
    if "x" in first_arrays:
        independence_checks.append(FixedSeedCheck(function, has_stated_size))
    if function.block_size > 1:
        independence_checks.append(SharedDrawCheck(function))
    with suppress(FunctionFailureError):  # The run reports a failure on a later replicate, if it reaches it.
        check_user_function(subject, independence_checks)
