"""`group_linear`, `ash` and `horseshoe` in NumPy, vectorised over replicates, as benchmark peers.

Each takes x of shape (replicates, k), and sigma and theta of shape (k,). Work that depends only on sigma is
done once for all the replicates.
"""

import numpy as np

LIKELIHOODS_PER_BATCH = 2**17
"""The approximate size of the likelihood array of one batch of replicates, which fits in the cache."""


def group_linear(x, sigma, theta):
    v = sigma**2
    bin_count = int(np.cbrt(x.shape[1]) + 1e-9)
    log_v = np.log(v / v.min())
    labels = np.minimum((log_v * (bin_count / max(log_v.max(), 1e-9))).astype(int), bin_count - 1)
    bin_sizes = np.bincount(labels)
    max_v = np.zeros(bin_sizes.size)
    np.maximum.at(max_v, labels, v)
    noise = np.maximum(0, (bin_sizes - 1) * np.bincount(labels, v) / np.maximum(bin_sizes, 1) - 2 * max_v)
    membership = (labels == np.arange(bin_sizes.size)[:, None]).astype(float)
    residuals = x - (x @ membership.T / np.maximum(bin_sizes, 1))[:, labels]
    residuals *= (noise / np.maximum(residuals**2 @ membership.T, np.maximum(noise, 1e-300)))[:, labels]
    return x - residuals


def _estimate_in_batches(estimate, x, sigma, component_count):
    """Apply `estimate(x, sigma)` to batches of replicates. Equal σ are passed as an array of length 1."""
    batch_size = max(1, LIKELIHOODS_PER_BATCH // (x.shape[1] * component_count))
    if np.ptp(sigma) == 0:
        sigma = sigma[:1]
    starts = range(0, len(x), batch_size)
    return np.concatenate([estimate(x[start : start + batch_size], sigma) for start in starts])


def _compute_likelihoods(x, sigma, variances):
    """Return the likelihoods by replicate, component and coordinate, and the slopes A/(A + σ²)."""
    precision = 1 / (variances[..., None] + sigma**2)
    likelihoods = precision * (-0.5 * x * x)[:, None]
    np.exp(likelihoods, out=likelihoods)
    likelihoods *= np.sqrt(precision)
    return likelihoods, variances[..., None] * precision


def _compute_posterior_means(x, likelihoods, slopes, weights):
    """Return x times the posterior mean of the slope."""
    weights = weights[:, None]
    if slopes.shape[-1] == 1:
        slope_sum = (weights * slopes.swapaxes(-1, -2)) @ likelihoods
    else:
        slope_sum = weights @ (likelihoods * slopes)
    return x * (slope_sum / (weights @ likelihoods))[:, 0]


def _fit_ash_weights(likelihoods, prior_counts, tolerance):
    """Maximise Σ log f + Σ prior_counts·log w − Σw by a primal-dual interior point method.

    Unlike an active-set method, this performs the same operations in every replicate.
    """
    replicates, component_count, k = likelihoods.shape
    weights = np.full((replicates, component_count), (k + 9) / component_count)
    slack = np.ones((replicates, component_count))
    diagonal = np.arange(component_count)
    for _ in range(100):
        ratios = likelihoods / (weights[:, None] @ likelihoods)
        gradient = ratios.sum(axis=2) + prior_counts / weights - 1
        duality_gap = (weights * slack).mean(axis=1, keepdims=True)
        if duality_gap.max() < tolerance and abs(gradient + slack).max() < np.sqrt(tolerance):
            break
        hessian = ratios @ ratios.swapaxes(1, 2)
        hessian[:, diagonal, diagonal] += (slack + prior_counts / weights) / weights
        target_slack = np.maximum(0.05 * duality_gap, 0.1 * tolerance) / weights
        weight_step = np.linalg.solve(hessian, (gradient + target_slack)[..., None])[..., 0]
        slack_step = target_slack - slack * (1 + weight_step / weights)
        weights += weight_step / np.maximum(1, (-weight_step / weights).max(axis=1, keepdims=True) / 0.95)
        slack += slack_step / np.maximum(1, (-slack_step / slack).max(axis=1, keepdims=True) / 0.95)
    return weights


def ash(x, sigma, theta, tolerance=1e-8):
    def estimate_batch(x, sigma):
        max_excess = (x * x - sigma**2).max(axis=1, keepdims=True)
        min_v = sigma.min() ** 2
        max_variance = np.where(max_excess > 0, 4 * max_excess, 0.64 * min_v)
        halvings = np.maximum(0, np.ceil(np.log2(100 * max_variance / min_v)))
        # A replicate with a shorter grid repeats its narrowest component.
        variances = max_variance * 0.5 ** np.minimum(np.arange(halvings.max() + 2), halvings)
        variances[:, -1] = 0
        likelihoods, slopes = _compute_likelihoods(x, sigma, variances)
        weights = _fit_ash_weights(likelihoods, 9.0 * (variances == 0), tolerance)
        return _compute_posterior_means(x, likelihoods, slopes, weights)

    return _estimate_in_batches(estimate_batch, x, sigma, 16)


def horseshoe(x, sigma, theta, step=0.25):
    """Integrate over log λτ by the trapezium rule, to about 1e-4σ. Scan log τ, then use Newton's method."""
    k = x.shape[1]
    max_log_tau = np.log(sigma).mean()
    min_log_tau = max_log_tau - np.log(k)
    first_node = min(min_log_tau, np.log(sigma.min())) - 4.5
    nodes = np.arange(first_node, np.log(max(abs(x).max(), sigma.max())) + 4, step)
    widths = np.ones(nodes.size)
    widths[[0, -1]] = 1 / -np.expm1([-step, -2 * step])  # The tails are geometric series.
    grid = np.linspace(min_log_tau, max_log_tau, int(np.log2(k)) + 2)

    def compute_weights(log_tau):
        return widths / np.cosh(nodes - log_tau[:, None])

    def estimate_batch(x, sigma):
        likelihoods, slopes = _compute_likelihoods(x, sigma, np.exp(2 * nodes))
        best_index = np.log(compute_weights(grid) @ likelihoods).sum(axis=2).argmax(axis=1)
        low, log_tau, high = (grid[np.clip(best_index + shift, 0, grid.size - 1)] for shift in (-1, 0, 1))
        for _ in range(50):
            weights = compute_weights(log_tau)
            tanh = np.tanh(nodes - log_tau[:, None])
            # The marginal density, and its first two derivatives in log τ.
            sums = np.stack([weights, weights * tanh, weights * (2 * tanh**2 - 1)], axis=1) @ likelihoods
            first_ratio = sums[:, 1] / sums[:, 0]
            second_ratio = sums[:, 2] / sums[:, 0]
            score = first_ratio.sum(axis=1)
            information = (first_ratio**2 - second_ratio).sum(axis=1)
            low = np.where(score > 0, log_tau, low)
            high = np.where(score > 0, high, log_tau)
            proposal = log_tau + score / information
            is_valid = (information > 0) & (low <= proposal) & (proposal <= high)
            proposal = np.where(is_valid, proposal, (low + high) / 2)
            max_change = abs(proposal - log_tau).max()
            log_tau = proposal
            if max_change < 1e-6:
                break
        return _compute_posterior_means(x, likelihoods, slopes, compute_weights(log_tau))

    return _estimate_in_batches(estimate_batch, x, sigma, nodes.size // 4)


ESTIMATORS = {function.__name__: function for function in (group_linear, ash, horseshoe)}
