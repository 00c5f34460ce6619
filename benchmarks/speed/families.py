"""The tuned kernels and the estimators of `numpy_estimators`, against batched NumPy (see `speedups`)."""

from functools import partial

import numpy as np
from numpy_estimators import ESTIMATORS
from speedups import Row, Table, make_riskmc_timer, measure_replicate_seconds, print_table

from riskmc.estimators.registry import get_builtin_estimators

K_VALUES = 3, 7, 300, 10**4, 10**6
VALUES_PER_BATCH = 2**15
SPARSE_THETA = {"shape": "sparse", "count": "max(1, floor(k/10))", "value": 4}
RNG = np.random.Generator(np.random.SFC64(1))


def efron_morris_plus(x, sigma, theta):
    residuals = x - (x @ sigma**-2 / np.sum(sigma**-2))[:, None]
    return x - np.minimum(1, max(0, x.shape[1] - 3) / (residuals**2 @ sigma**-2))[:, None] * residuals


def soft_threshold(x, sigma, theta):
    threshold = np.sqrt(2 * np.log(x.shape[1]))
    return x - np.clip(x, -threshold, threshold)


def clevenson_zidek(z, sigma, theta):
    total = z.sum(1, keepdims=True)
    return z * (total / (total + z.shape[1] - 1))


def make_linear_spec(low, high):
    """Return the config table for values evenly spaced from `low` to `high`."""
    return {"shape": "linear", "low": low, "high": high}


def simulate_losses(estimate, config, replicates):
    """Return the total loss of `estimate(x, sigma, theta)` in the study that `config` describes."""
    k = config["k"]
    theta_spec = config["theta"]
    is_poisson = config.get("model") == "poisson"
    if "sigma" in config:
        sigma = np.linspace(config["sigma"]["low"], config["sigma"]["high"], k)
    else:
        sigma = np.full(k, 0.0 if is_poisson else 1.0)
    theta = np.linspace(theta_spec.get("low", 0), theta_spec.get("high", 0), k)
    if theta_spec["shape"] == "sparse":
        theta[: max(1, k // 10)] = theta_spec["value"]

    total_loss = 0
    batch_size = max(1, VALUES_PER_BATCH // k)
    for start in range(0, replicates, batch_size):
        shape = min(batch_size, replicates - start), k
        if theta_spec["shape"] in ("normal", "gamma"):
            theta = RNG.gamma(theta_spec["alpha"], 1, shape) if is_poisson else RNG.standard_normal(shape)
        if is_poisson:
            x = RNG.poisson(theta, shape).astype(float)
        else:
            x = theta + sigma * RNG.standard_normal(shape)
        errors = estimate(x, sigma, theta) - theta
        total_loss += np.einsum("ij,ij", errors / theta if is_poisson else errors, errors)
    return total_loss


def build_family_table():
    """Return the studies that the tuned kernels run."""
    normal = {"theta": make_linear_spec(0, 3)}
    counts = {"model": "poisson", "estimator": "clevenson_zidek", "method": "full"}
    phi = {"estimator": "efron_morris_plus", "method": "full"}
    cases = {
        "phi, every coordinate": (efron_morris_plus, normal | phi),
        "phi, unequal variances": (efron_morris_plus, normal | phi | {"sigma": make_linear_spec(1, 3)}),
        "phi, normal prior": (efron_morris_plus, phi | {"theta": {"shape": "normal"}}),
        "coordinate rule": (soft_threshold, normal | {"estimator": "soft_threshold"}),
        "counts, means near 1e-4": (clevenson_zidek, counts | {"theta": make_linear_spec(1e-4, 2e-4)}),
        "counts, means from 0.1 to 30": (clevenson_zidek, counts | {"theta": make_linear_spec(0.1, 30)}),
        "counts, means near 1e6": (clevenson_zidek, counts | {"theta": make_linear_spec(5e5, 1e6)}),
        "counts, gamma prior": (clevenson_zidek, counts | {"theta": {"shape": "gamma", "alpha": 4}}),
    }
    rows = [
        Row(title, config, partial(simulate_losses, estimate)) for title, (estimate, config) in cases.items()
    ]
    return Table(rows, K_VALUES)


def compare_families(directory):
    """Print the speedups of the tuned kernels, and the cost of a formula relative to a built-in."""
    print_table(build_family_table())
    print("A formula's time over its built-in's:")
    study = {"k": 100, "theta": make_linear_spec(0, list(range(1, 11)))}
    for name, formula, parameter in (
        ("james_stein_plus", {"phi": "min(c, s2)"}, "c"),
        ("hard_threshold", {"rule": "x if abs(x) > threshold else 0"}, "threshold"),
    ):
        grid = {parameter: [1, 2, 3, 4, 5]}
        builtin_seconds, formula_seconds = measure_replicate_seconds(
            make_riskmc_timer(study | {"estimator": {"name": name} | grid}),
            make_riskmc_timer(study | {"estimator": formula | grid}),
        )
        print(f"  {name:38}{formula_seconds / builtin_seconds:8.2f}")


def build_estimator_table():
    """Return the studies of each estimator in `numpy_estimators`."""
    rows = []
    for name, estimate in ESTIMATORS.items():
        estimator = get_builtin_estimators()[name]
        settings = {}
        if "normal" in estimator.tags.models:
            settings[name] = {"theta": SPARSE_THETA}
        if estimator.tags.supports_unequal_variances and name.startswith(("eb_", "sure_")):
            settings[f"{name}, unequal"] = {"theta": SPARSE_THETA, "sigma": make_linear_spec(0.5, 2)}
        if "poisson" in estimator.tags.models:
            settings[f"{name}, counts"] = {"model": "poisson", "theta": make_linear_spec(0.5, 8)}
        for title, setting in settings.items():
            max_k = 10**4 if name == "npmle" or title == "oracle_separable, counts" else max(K_VALUES)
            config = {"estimator": name, "method": "full"} | setting  # The peers draw every coordinate.
            rows.append(Row(title, config, partial(simulate_losses, estimate), max_k))
    return Table(rows, (4, *K_VALUES[1:]))


def compare_estimators(directory):
    """Print the speedup of each estimator in `numpy_estimators`."""
    print_table(build_estimator_table())
    (seconds,) = measure_replicate_seconds(
        make_riskmc_timer({"k": 1000, "theta": SPARSE_THETA, "estimator": "npmle"})
    )
    print(f"npmle at k = 1000: {seconds * 1e3:.2f} ms a replicate")
