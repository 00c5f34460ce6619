"""Built-in estimators in NumPy, vectorised over replicates, as benchmark peers and as references for tests.

Each takes x of shape (replicates, k), and sigma and theta of shape (k,). For counts, sigma is all zeros. An
estimator that requires equal variances takes x in units of σ. Throughout, v = σ².
"""

import numpy as np
from scipy import optimize, special

BINS_PER_SIGMA = 8
MIN_BINNED_K = 200
"""The smallest k at which binning leaves fewer points than observations."""
MIN_POOLED_SPREAD = 1e-4
"""The minimum standard deviation of a bin's points, in bin widths, which avoids 0/0 for a single x."""


def find_roots(function, low, high, replicates):
    """Find a root of a decreasing function in each replicate, by the Illinois method.

    Args:
        function: A map from points of shape (replicates, 1) to values of the same shape.
        low: The lower bounds, as a scalar or of shape (replicates, 1).
        high: The upper bounds, likewise.
        replicates: The number of replicates.

    Returns:
        The roots clipped to the bounds, shape (replicates, 1).
    """
    previous = np.full((replicates, 1), 1.0) * low
    current = np.full((replicates, 1), 1.0) * high
    previous_value = function(previous)
    current_value = function(current)
    current = np.where(previous_value <= 0, previous, current)
    current_value = np.where((previous_value <= 0) | (current_value >= 0), 0.0, current_value)
    for _ in range(100):
        difference = np.where(current_value == 0, 1.0, current_value - previous_value)
        step = current_value * (current - previous) / difference
        if np.all(np.abs(step) <= 1e-12 * np.abs(current)):
            break
        point = current - step
        value = np.where(current_value == 0, 0.0, function(point))
        has_sign_change = value * current_value < 0
        previous = np.where(has_sign_change, current, previous)
        previous_value = np.where(has_sign_change, current_value, previous_value / 2)
        current = point
        current_value = value
    return current


def sum_rows(x):
    """Return the sum of each row, as a column."""
    return np.einsum("ij->i", x)[:, None]


def dot_rows(a, b):
    """Return the inner products of corresponding rows, as a column."""
    return np.einsum("ij,ij->i", a, b)[:, None]


def _centre_rows(x):
    """Return each row's mean, residuals and residual sum of squares."""
    mean = sum_rows(x) / x.shape[1]
    residuals = x - mean
    return mean, residuals, dot_rows(residuals, residuals)


def limited_translation(x, sigma, theta, cap=1.0, c=None):
    if c is None:
        c = max(0, x.shape[1] - 3)
    _, shift, sum_of_squares = _centre_rows(x)
    shift *= c / np.maximum(sum_of_squares, max(c, 1e-300))
    return x - np.clip(shift, -cap, cap, out=shift)


def sure_soft(x, sigma, theta):
    k = x.shape[1]
    squares = np.sort(x * x, axis=1)
    ranks = np.arange(1, k + 1)
    sure = np.cumsum(squares, axis=1) + (k - ranks) * squares - 2 * ranks
    sure[squares > 2 * np.log(k)] = np.inf
    best_index = sure.argmin(axis=1)[:, None]
    is_improvement = np.take_along_axis(sure, best_index, 1) < 0
    threshold = np.sqrt(np.take_along_axis(squares, best_index, 1)) * is_improvement
    return x - np.clip(x, -threshold, threshold)


def fdr(x, sigma, theta, q=0.1):
    k = x.shape[1]
    critical_values = -special.ndtri(q * np.arange(k, 0, -1) / (2 * k))
    magnitudes = np.abs(x)
    is_significant = np.sort(magnitudes, axis=1) >= critical_values
    threshold = np.where(is_significant.any(axis=1), critical_values[is_significant.argmax(axis=1)], np.inf)
    return x * (magnitudes >= threshold[:, None])


def mills_ratio(z):
    return np.sqrt(np.pi / 2) * special.erfcx(z / np.sqrt(2))


def ebayes_laplace(x, sigma, theta):
    """Return the posterior median at a local maximum of the likelihood in the weight w and the rate a."""
    replicates, k = x.shape
    abs_x = np.abs(x)
    t = np.sqrt(2 * np.log(k))

    def compute_profile(a):
        """Return the best w, β = (Laplace marginal)/φ(x) − 1, and the profile score in log a."""
        near = mills_ratio(np.maximum(a - abs_x, -30))
        far = mills_ratio(a + abs_x)
        beta = a / 2 * (near + far) - 1
        beta_derivative = (near + far + a * ((a - abs_x) * near + (a + abs_x) * far - 2)) / 2
        near_t = mills_ratio(a - t)
        far_t = mills_ratio(a + t)
        min_w = 1 / (1 + a / 2 * (near_t - far_t))
        min_w_derivative = -(min_w**2) * (near_t - far_t + a * ((a - t) * near_t - (a + t) * far_t)) / 2
        inverse_beta = 1 / beta
        w = find_roots(lambda w: w * sum_rows(1 / (w + inverse_beta)), min_w, 1.0, replicates)
        score = sum_rows((w * beta_derivative + (w == min_w) * min_w_derivative * beta) / (1 + w * beta))
        return w, beta, a * score

    a = find_roots(lambda a: compute_profile(a)[2], 0.04, 3.0, replicates)
    w, beta, _ = compute_profile(a)
    tail_probability = np.exp(-0.5 * np.minimum(abs_x - a, 30) ** 2) / np.sqrt(2 * np.pi) * (1 / w + beta) / a
    return np.sign(x) * np.maximum(0, abs_x - a - special.ndtri(np.minimum(tail_probability, 1)))


def _shrink_linearly(x, v, variance, mean=None):
    """Return m + A/(A + v)·(x − m), where m defaults to the weighted mean."""
    weights = 1 / (variance + v)
    if mean is None:
        mean = dot_rows(weights, x) / sum_rows(weights)
    return mean + variance * weights * (x - mean)


def _shrink_residuals(mean, residuals, v, variance):
    """Overwrite `residuals` with m + A/(A + v)·residuals, for a scalar v, and return them."""
    residuals *= variance / (variance + v)
    residuals += mean
    return residuals


def eb_moments(x, sigma, theta):
    mean, residuals, sum_of_squares = _centre_rows(x)
    v = sigma**2
    variance = np.maximum(0, sum_of_squares / (x.shape[1] - 1) - v.mean())
    if np.ptp(v) == 0:
        return _shrink_residuals(mean, residuals, v[0], variance)
    return _shrink_linearly(x, v, variance)


def _shrink_by_likelihood(x, sigma, restricted, power):
    """Shrink at a local maximum of A^(power/2) times the likelihood. `restricted` is 1 for REML, else 0."""
    mean, residuals, sum_of_squares = _centre_rows(x)
    v = sigma**2
    n = x.shape[1] - restricted
    if np.ptp(v) == 0:
        b = sum_of_squares + (2 * power - n) * v[0]
        variance = (b + np.sqrt(b * b + 4 * (n - power) * power * v[0] ** 2)) / (2 * (n - power))
        return _shrink_residuals(mean, residuals, v[0], variance)

    def compute_scoring_step(variance):
        w = 1 / (variance + v)
        sum_w = sum_rows(w)
        sum_w2 = dot_rows(w, w)
        weighted_residuals = w * (residuals - dot_rows(w, residuals) / sum_w)
        score = dot_rows(weighted_residuals, weighted_residuals) - sum_w + restricted * sum_w2 / sum_w
        if power:
            score += power / variance
        return score / sum_w2

    low = power * v.min() / (n - power)
    high = 2 * (sum_of_squares + power * v.max()) / (n - power) + v.max()
    return _shrink_linearly(x, v, find_roots(compute_scoring_step, low, high, len(x)))


def eb_ml(x, sigma, theta):
    return _shrink_by_likelihood(x, sigma, restricted=0, power=0)


def eb_reml(x, sigma, theta):
    return _shrink_by_likelihood(x, sigma, restricted=1, power=0)


def eb_adm(x, sigma, theta):
    return _shrink_by_likelihood(x, sigma, restricted=1, power=2)


def sure_linear(x, sigma, theta):
    """Shrink toward the unweighted mean, at a local minimum of SURE."""
    mean, residuals, sum_of_squares = _centre_rows(x)
    v = sigma**2
    k = x.shape[1]
    if np.ptp(v) == 0:
        return _shrink_residuals(mean, residuals, v[0], np.maximum(0, sum_of_squares / (k - 1) - v[0]))
    squared_residuals = np.square(residuals, out=residuals)

    def compute_step(variance):
        w = 1 / (variance + v)
        squared_shrinkage = (w * v) ** 2
        derivative = dot_rows(squared_shrinkage, w * squared_residuals - (k - 1) / k)
        return derivative / dot_rows(squared_shrinkage, w)

    return _shrink_linearly(x, v, find_roots(compute_step, 0.0, sum_of_squares, len(x)), mean)


def _tabulate_counts(x):
    """Return the frequencies by replicate and count, and the flat index of each x in that array."""
    width = int(x.max()) + 2
    flat_indices = x.astype(np.int64) + width * np.arange(len(x))[:, None]
    return np.bincount(flat_indices.ravel(), minlength=width * len(x)).reshape(-1, width), flat_indices


def robbins(x, sigma, theta):
    frequencies, flat_indices = _tabulate_counts(x)
    next_counts = np.arange(1, frequencies.shape[1])
    estimates = np.zeros(frequencies.shape)
    estimates[:, :-1] = next_counts * frequencies[:, 1:] / np.maximum(frequencies[:, :-1], 1)
    return estimates.take(flat_indices)


def gamma_eb(x, sigma, theta):
    k = x.shape[1]
    frequencies, _ = _tabulate_counts(x)
    j = np.arange(frequencies.shape[1])
    exceedances = k - np.cumsum(frequencies, axis=1)
    mean = np.maximum(sum_rows(exceedances) / k, 1e-100)

    def compute_scaled_score(dispersion):
        t = dispersion * mean
        series = 1 / 2 - t / 3 + t**2 / 4 - t**3 / 5
        log_remainder = np.where(t < 1e-3, series, (t - np.log1p(t)) / np.maximum(t, 1e-3) ** 2)
        return (dot_rows(exceedances, j / (1 + dispersion * j)) - k * mean**2 * log_remainder) * (1 + t) ** 2

    t = mean * find_roots(compute_scaled_score, 0.0, 30.0 * k, len(x))
    return (mean + t * x) / (1 + t)


def peng(x, sigma, theta):
    harmonic_numbers = np.cumsum(np.append(0, 1 / np.arange(1, x.max() + 1)))
    shift = harmonic_numbers.take(x.astype(np.int64))
    shift *= np.maximum(0, np.count_nonzero(x, axis=1)[:, None] - 2) / np.maximum(dot_rows(shift, shift), 1)
    return x - shift


def _compute_log_likelihoods(x, sigma, atoms):
    """Return the log likelihoods by atom and observation, relative to each observation's maximum."""
    atoms = atoms[:, None]
    if np.all(sigma > 0):
        log_likelihoods = -0.5 * ((x - atoms) / sigma) ** 2
    else:
        log_likelihoods = np.maximum(special.xlogy(x, atoms) - atoms, -1e300)
    return log_likelihoods - log_likelihoods.max(axis=0)


def _compute_posterior_means(x, sigma, atoms, weights):
    """Return the posterior mean of each entry of the vector x, under a discrete prior."""
    block_size = max(1, 2**16 // len(atoms))
    sigma = np.broadcast_to(sigma, x.shape)
    moment_weights = np.array([weights, weights * atoms])
    means = np.empty(len(x))
    for start in range(0, len(x), block_size):
        block = slice(start, start + block_size)
        mass, first_moment = moment_weights @ np.exp(_compute_log_likelihoods(x[block], sigma[block], atoms))
        means[block] = first_moment / mass
    return means


def oracle_separable(x, sigma, theta):
    atoms, weights = np.unique(theta, return_counts=True)
    if sigma[0] == 0:
        return _compute_posterior_means(np.arange(x.max() + 1), 0.0, atoms, weights).take(x.astype(np.int64))
    return _compute_posterior_means(x.ravel(), np.tile(sigma, len(x)), atoms, weights).reshape(x.shape)


def fit_mixture_weights(likelihoods, counts, tolerance):
    """Maximise the likelihood by Newton steps, each a non-negative least-squares (NNLS) problem.

    Each step is restricted to the support and the local maxima of the gradient.

    Args:
        likelihoods: The likelihoods by atom and observation, shape (m, n).
        counts: The multiplicity of each observation, shape (n,).
        tolerance: The amount by which the gradient may exceed 1 at convergence.

    Returns:
        The weights, shape (m,), which sum to 1.
    """
    weights = np.zeros(len(likelihoods))
    weights[::8] = weights[-1] = 1.0
    weights /= weights.sum()
    fractions = counts / counts.sum()
    sqrt_fractions = np.sqrt(fractions)
    for _ in range(500):
        density = weights @ likelihoods
        gradient = likelihoods @ (fractions / density)
        if gradient.max() <= 1 + tolerance:
            break
        padded = np.pad(gradient, 1)
        is_active = (weights > 0) | (gradient >= np.maximum(1, np.maximum(padded[2:], padded[:-2])))
        # On the simplex, the quadratic model is |Sw|² with these columns. Its minimiser is a scaled NNLS fit.
        system = np.vstack(
            [((likelihoods[is_active] / density - 2) * sqrt_fractions).T, np.ones(is_active.sum())]
        )
        target = np.zeros(len(weights))
        target[is_active] = optimize.nnls(system, np.append(np.zeros(len(counts)), 1), maxiter=10_000)[0]
        direction = target / target.sum() - weights
        relative_change = direction @ likelihoods / density
        step = 1.0
        while step * relative_change.min() < -0.9 or (
            step * np.abs(relative_change).max() > 0.25
            and fractions @ np.log1p(step * relative_change) < step * fractions @ relative_change / 4
        ):
            step /= 2
        weights += step * direction
    return weights


def _pool_observations(x, bin_width):
    """Replace the x in each bin by the two weighted points that have the same first three moments."""
    origin = x.min()
    indices = ((x - origin) / bin_width).astype(np.int64)
    deviations = x - origin - bin_width * indices
    squares = deviations * deviations
    sums = np.array(
        [np.bincount(indices, power) for power in (None, deviations, squares, squares * deviations)]
    )
    occupied = np.flatnonzero(sums[0])
    counts = sums[0, occupied]
    mean, second_moment, third_moment = sums[1:, occupied] / counts
    variance = np.maximum(second_moment - mean**2, (MIN_POOLED_SPREAD * bin_width) ** 2)
    skew_offset = (third_moment - mean * (3 * second_moment - 2 * mean**2)) / (2 * variance)
    radii = np.sqrt(variance + skew_offset**2) * np.array([[-1], [1]])
    points = origin + bin_width * occupied + mean + skew_offset + radii
    return points.ravel(), (counts * (1 - skew_offset / radii) / 2).ravel()


def _make_normal_grid(x, sigma):
    """Return 16 points per minimum σ over the range of the vector x."""
    spacing = sigma.min() / 16
    origin = x[sigma == sigma.min()].min()
    first_index = np.floor((x.min() - origin) / spacing)
    last_index = np.ceil((x.max() - origin) / spacing)
    return np.clip(origin + spacing * np.arange(first_index, last_index + 1), x.min(), x.max())


def dense_npmle(x, sigma, theta, tolerance=1e-6):
    """Fit each replicate separately, on a uniform grid with 16 points per minimum σ, without binning."""
    estimates = np.empty_like(x)
    for row, row_estimates in zip(x, estimates, strict=True):
        if sigma[0] > 0:
            values = row
            labels = slice(None)
            counts = np.ones(len(row))
            grid = _make_normal_grid(row, sigma)
        else:
            values, labels, counts = np.unique(row, return_inverse=True, return_counts=True)
            roots = np.arange(np.sqrt(row.min()), np.sqrt(row.max()) + 1 / 32, 1 / 32)
            grid = np.clip(roots**2, row.min(), row.max())
        likelihoods = np.exp(_compute_log_likelihoods(values, sigma[: len(values)], grid))
        weights = fit_mixture_weights(likelihoods, counts, tolerance)
        row_estimates[:] = ((weights * grid) @ likelihoods / (weights @ likelihoods))[labels]
    return estimates


def npmle(x, sigma, theta, tolerance=1e-6):
    """Approximate `dense_npmle` to about 1e-4σ, as riskmc does, by binning x if σ is constant and k is large.

    The fit then costs the same at any k. The posterior means need only the atoms that have weight.
    """
    if x.shape[1] < MIN_BINNED_K or sigma[0] == 0 or np.ptp(sigma) > 0:
        return dense_npmle(x, sigma, theta, tolerance)
    estimates = np.empty_like(x)
    for row, row_estimates in zip(x, estimates, strict=True):
        points, counts = _pool_observations(row, sigma[0] / BINS_PER_SIGMA)
        grid = _make_normal_grid(row, sigma)
        weights = fit_mixture_weights(
            np.exp(_compute_log_likelihoods(points, sigma[0], grid)), counts, tolerance
        )
        is_atom = weights > 0
        row_estimates[:] = _compute_posterior_means(row, sigma[0], grid[is_atom], weights[is_atom])
    return estimates


ESTIMATORS = {
    function.__name__: function
    for function in (
        limited_translation,
        sure_soft,
        fdr,
        ebayes_laplace,
        npmle,
        oracle_separable,
        eb_moments,
        eb_ml,
        eb_reml,
        eb_adm,
        sure_linear,
        robbins,
        gamma_eb,
        peng,
    )
}
