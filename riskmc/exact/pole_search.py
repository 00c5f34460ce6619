"""A local search for a pole of an estimator: a set near which its shift, estimate − x, grows like r⁻ᵖ.

The search starts from a replicate with a large shift. At distance r from a pole, log|shift| has the slope p/r
and the curvature p/r², so their ratio is r. `riskmc.exact.poles` states the effect of a pole on the risk.
All lengths are in units of σ.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray

MAX_SEARCH_COORDINATES = 8
"""The number of coordinates that the search varies: those with the largest shifts.

Squared loss has a finite variance if a pole's codimension exceeds 4p, as any above 8 does for p ≤ 2.
"""
MAX_STEP_COUNT = 25
MIN_STEP_COUNT = 2
"""The number of steps before convergence is accepted."""
CONVERGED_DISTANCE = 1e-4
"""The search ends at this estimated distance from the pole."""
MAX_DISTANCE = 1e4
"""The search fails if the estimated distance to the pole is at least this."""
STEP_FRACTION = 0.9
"""The fraction of the estimated distance that each step covers."""
MIN_LOG_NORM_INCREASE = 0.1
"""The search fails unless each step increases the log norm of the shift by more than this."""
INITIAL_SPACING = 1e-3
"""The finite-difference spacing of the first step, unless the shift is large."""
RELATIVE_SPACING = 1e-4
"""The spacing of later steps, as a fraction of min(previous distance to the pole, MAX_SPACING_DISTANCE)."""
MAX_SPACING_DISTANCE = 10
MIN_ORDER = 0.01
"""The floor on the estimate of p, which is rounded to two decimal places."""
HESSIAN_SPACING = 30 * CONVERGED_DISTANCE
MIN_RELATIVE_EIGENVALUE = 0.05
"""A Hessian eigenvector is normal to the pole if its eigenvalue exceeds this share of the largest."""

GRADIENT_SEARCH_CALL_COUNT = 1 + (MIN_STEP_COUNT + 1) * (MAX_SEARCH_COORDINATES + 3)
"""The calls after which a search along the gradient has usually ended, unless it is finding a pole."""

type _RowFunction = Callable[[FloatArray], FloatArray]
"""A function that is applied to each row of its argument."""


class PoleLocation(NamedTuple):
    """A linear approximation of the set on which an estimator is infinite.

    Attributes:
        point: A point of the set, of shape (k,).
        order: The p for which the shift grows like r⁻ᵖ at distance r from the set.
        coordinates: The indices of the coordinates that the search varied.
        normal_vectors: An orthonormal basis of the directions normal to the set, of shape
            (codimension, coordinates).
    """

    point: FloatArray
    order: float
    coordinates: IntArray
    normal_vectors: FloatArray

    def compute_distance(self, theta: FloatArray) -> float:
        """Compute the distance from θ/σ, of shape (k,), to the set."""
        return float(np.linalg.norm(self.normal_vectors @ (theta - self.point)[self.coordinates]))


def _compute_normal_vectors(compute_log_norms: _RowFunction, point: FloatArray, order: float) -> FloatArray:
    """Find the normal directions from the Hessian of |shift|^(−2/p), a squared distance to the pole."""
    steps = HESSIAN_SPACING * np.eye(point.size)
    two_steps = (point + steps[:, None] + steps).reshape(-1, point.size)
    after_two_steps = np.exp(-2 / order * compute_log_norms(two_steps)).reshape(steps.shape)
    after_one_step = np.exp(-2 / order * compute_log_norms(point + steps))
    # These are second differences, in which the value at `point`, on the pole, is 0.
    hessian = np.nan_to_num(after_two_steps - after_one_step - after_one_step[:, None])
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    return np.asarray(eigenvectors.T[eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues.max()])


def search_for_pole(
    compute_shifts: _RowFunction, start: FloatArray, *, follows_gradient: bool = True
) -> PoleLocation | None:
    """Search for a pole by increasing the shift's log norm.

    Args:
        compute_shifts: A function from x to estimate − x, both of shape (points, k).
        start: The initial x, of shape (k,).
        follows_gradient: True steps along the gradient, which takes a call for each coordinate. False steps
            along the shift, as that of a shrinkage estimator points at its pole or away from it.

    Returns:
        The pole, or None if the shift does not grow as it would near one.
    """
    (shifts,) = compute_shifts(start[None])
    coordinates = np.argsort(-abs(shifts), kind="stable")[:MAX_SEARCH_COORDINATES]

    def expand_points(points: FloatArray) -> FloatArray:
        x = np.tile(start, (len(points), 1))
        x[:, coordinates] = points
        return x

    def compute_log_norms(points: FloatArray) -> FloatArray:
        return np.log(np.linalg.norm(compute_shifts(expand_points(points)), axis=1))

    point = start[coordinates]
    log_norm = np.log(np.linalg.norm(shifts))
    spacing = INITIAL_SPACING * min(1.0, np.exp(-log_norm))  # A large shift may mean that the pole is near.
    for step in range(MAX_STEP_COUNT):
        direction = shifts[coordinates]
        if follows_gradient:
            direction = compute_log_norms(point + spacing * np.eye(point.size)) - log_norm
        direction = direction / np.linalg.norm(direction)
        if not np.isfinite(direction).all():
            return None
        forward, backward = compute_log_norms(point + spacing * np.array([direction, -direction]))
        if backward > forward and not follows_gradient:
            direction = -direction
            forward, backward = backward, forward
        slope = (forward - backward) / (2 * spacing)
        curvature = (forward + backward - 2 * log_norm) / spacing**2
        if not 0 < slope < MAX_DISTANCE * curvature:
            return None
        distance = slope / curvature
        if distance < CONVERGED_DISTANCE and step >= MIN_STEP_COUNT:
            order = max(round(slope * distance, 2), MIN_ORDER)
            pole_point = point + distance * direction
            normal_vectors = _compute_normal_vectors(compute_log_norms, pole_point, order)
            return PoleLocation(expand_points(pole_point[None])[0], order, coordinates, normal_vectors)
        point = point + STEP_FRACTION * distance * direction
        spacing = RELATIVE_SPACING * min(distance, MAX_SPACING_DISTANCE)
        previous_log_norm = log_norm
        (shifts,) = compute_shifts(expand_points(point[None]))
        log_norm = np.log(np.linalg.norm(shifts))
        if not log_norm > previous_log_norm + MIN_LOG_NORM_INCREASE:
            return None
    return None
