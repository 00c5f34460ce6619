"""Conversion of covariates to regressors: an orthonormal basis of the intercept and the covariates.

A regression depends only on the span of its covariates. In an orthonormal basis it can be fitted whatever
their scales and origins. A *term* is one basis vector. Each of the k *units* is one observation.
"""

from collections.abc import Sequence

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import InsufficientDataError, RiskmcError, format_count
from riskmc.user_functions.native_threads import limit_native_threads

MAX_COVARIATE_COUNT = 500
MAX_COVARIATE_VALUE_COUNT = 10**8
COLLINEARITY_TOLERANCE = 1e-7
"""A covariate is linearly dependent if its residual norm is at most this fraction of its centred norm."""
ROUNDING_TOLERANCE = 1e-13
"""A covariate is linearly dependent if its residual norm is at most this fraction of its uncentred norm."""
MIN_RANDOM_LEVEL_COUNT = 4
"""The number of levels from which a category has random effects. As for James-Stein, fewer gain nothing."""
NO_EFFECT_FORMS = np.empty((0, 0, 0))


def _compute_dot_products(first: FloatArray, second: FloatArray) -> FloatArray:
    """Sum the products over the last axis. Unlike BLAS, `einsum` rounds alike for any number of threads."""
    return np.asarray(np.einsum("...k,...k->...", first, second))


def _subtract_projections(vectors: FloatArray, bases: FloatArray) -> None:
    """Subtract from each replicate's vector, in place, its projection on that replicate's basis."""
    vectors -= np.einsum("rj,rjk->rk", _compute_dot_products(bases, vectors[:, None]), bases)


def _orthonormalize_bases(bases: FloatArray) -> None:
    """Apply Gram-Schmidt to each basis in place, and set linearly dependent vectors to 0."""
    for j in range(bases.shape[1]):
        vectors = bases[:, j]
        min_squared_norms = ROUNDING_TOLERANCE**2 * _compute_dot_products(vectors, vectors)
        if j:
            # The first basis vector is the intercept. The last pass removes the rounding error of the others.
            _subtract_projections(vectors, bases[:, :1])
            centred_limits = COLLINEARITY_TOLERANCE**2 * _compute_dot_products(vectors, vectors)
            min_squared_norms = np.maximum(min_squared_norms, centred_limits)
            for _ in range(2):
                _subtract_projections(vectors, bases[:, :j])
        squared_norms = _compute_dot_products(vectors, vectors)
        vectors /= np.sqrt(np.where(squared_norms > min_squared_norms, squared_norms, np.inf))[:, None]


def build_intercept_regressor(k: int) -> FloatArray:
    """Build the regressors of a model with only an intercept, of shape (1, 1, k)."""
    return np.full((1, 1, k), k**-0.5)


def extend_regressors(regressors: FloatArray, covariates: FloatArray) -> FloatArray:
    """Extend an orthonormal basis with further covariates.

    Args:
        regressors: The basis, of shape (replicates or 1, terms, k).
        covariates: The additions, of shape (replicates or 1, covariates, k).

    Returns:
        A basis of shape (replicates or 1, terms + covariates, k). The vector of a covariate that lies in the
        span of the preceding ones is 0.
    """
    replicate_count = max(len(regressors), len(covariates))
    parts = [np.broadcast_to(part, (replicate_count, *part.shape[1:])) for part in (regressors, covariates)]
    bases = np.ascontiguousarray(np.concatenate(parts, axis=1))
    _orthonormalize_bases(bases)
    return bases


def check_covariate_count(k: int, covariate_count: int) -> None:
    """Check that k units can support an intercept and this many covariates, within the size limits."""
    if covariate_count > MAX_COVARIATE_COUNT or covariate_count * k > MAX_COVARIATE_VALUE_COUNT:
        raise RiskmcError(
            f"covariates are limited to {MAX_COVARIATE_COUNT} columns and {MAX_COVARIATE_VALUE_COUNT:g} "
            f"values; got {covariate_count:,} columns for {k:,} units. Use fewer covariates or levels."
        )
    if k <= covariate_count + 1:
        raise InsufficientDataError(
            f"an intercept and {format_count(covariate_count, 'covariate')} require at least "
            f"{covariate_count + 2} units; got {k}."
        )


def build_regressors(covariates: FloatArray, names: Sequence[str]) -> FloatArray:
    """Build an orthonormal basis of the intercept and the covariates.

    Args:
        covariates: An array of shape (replicates, covariates, k). A covariate that is 1 throughout is taken
            to be the intercept.
        names: The name of each covariate, for error messages.

    Returns:
        The basis, of shape (replicates, terms, k), with the intercept first.

    Raises:
        RiskmcError: A covariate is constant or collinear, or there are too many.
    """
    k = covariates.shape[2]
    non_intercept_indices = np.flatnonzero((covariates != 1).any(axis=(0, 2)))
    check_covariate_count(k, non_intercept_indices.size)
    regressors = extend_regressors(build_intercept_regressor(k), covariates[:, non_intercept_indices])
    dependent_terms = np.argwhere(~regressors.any(axis=2))
    if len(dependent_terms):
        replicate, term = dependent_terms[0]
        index = non_intercept_indices[term - 1]
        if np.ptp(covariates[replicate, index]) == 0:
            cause = "is constant"
        else:
            cause = "is collinear with the intercept and the preceding covariates"
        raise RiskmcError(f"{names[index]} {cause}. Remove it.")
    return regressors


def build_effect_forms(
    design: FloatArray, regressors: FloatArray, indicator_masks: Sequence[BoolArray]
) -> FloatArray:
    """Express the variation between the levels of each category in terms of the regressors' slopes.

    Args:
        design: The covariates from which `regressors` were built, of shape (covariates, k).
        regressors: The orthonormal basis, of shape (1 + q, k).
        indicator_masks: For each category, a mask of the covariates that indicate its levels but the first.

    Returns:
        A matrix F for each category of at least MIN_RANDOM_LEVEL_COUNT levels, of shape (categories, q, q).
        If β are the slopes on regressors of variance 1, then βᵀFβ is the sum of the squared deviations of
        the levels' effects from their mean.
    """
    random_masks = [mask for mask in indicator_masks if mask.sum() + 1 >= MIN_RANDOM_LEVEL_COUNT]
    if not random_masks:
        return NO_EFFECT_FORMS
    is_varying = np.ptp(design, axis=1) > 0
    centred = design[is_varying] - design[is_varying].mean(axis=1, keepdims=True)
    with limit_native_threads():  # The number of threads would change the rounding.
        slope_map = np.linalg.inv(regressors[1:] @ centred.T / np.sqrt(design.shape[1]))
    forms = []
    for mask in random_masks:
        effects = np.pad(slope_map[mask[is_varying]], ((1, 0), (0, 0)))  # The first level's effect is 0.
        deviations = effects - effects.mean(axis=0)
        forms.append(np.einsum("li,lj->ij", deviations, deviations))
    return np.array(forms)
