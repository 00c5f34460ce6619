"""The data of Figure 1 of Stigler (1990): one replicate of X, and three lines that estimate θ from it."""

from collections.abc import Mapping

from riskmc.api.loading import load_study
from riskmc.errors import RiskmcError
from riskmc.kernels.sampling import draw_batch
from riskmc.reporting.figures.galton import GaltonSample

LINE_LABELS = {
    "ordinary": "ordinary, θ = X",
    "efron_morris": "Efron-Morris",
    "oracle_intercept": "least squares of θ on X",
}
"""The label of each line, by the name of its estimator."""
MIN_K = 4
"""The smallest k at which the Efron-Morris estimator shrinks."""
MAX_K = 10**6


def simulate_galton_sample(config: Mapping[str, object]) -> GaltonSample:
    """Return the first replicate of a `config` with a single θ, with each line's estimates of θ."""
    study = load_study({**config, "estimator": list(LINE_LABELS)})
    problem = study.problems[0]
    if study.row_count > len(LINE_LABELS):  # Each combination of θ, k and σ gives one result row per line.
        raise RiskmcError(
            f"galton requires a single setting; got a grid of {study.row_count // len(LINE_LABELS):,}. "
            "Give one value for each option."
        )
    if not MIN_K <= problem.k <= MAX_K:
        raise RiskmcError(
            f"k must be from {MIN_K} to {MAX_K:,}; got {problem.k:,}. "
            f"Efron-Morris shrinks only from k = {MIN_K}."
        )
    batch = draw_batch(problem, theta_index=0, seed=study.seed, count=1)
    estimates_by_label = {
        LINE_LABELS[configured.estimator.name]: configured.compute_estimates(batch)[0]
        for configured in problem.configured_estimators
    }
    return GaltonSample(batch.x[0], batch.theta[0], estimates_by_label)
