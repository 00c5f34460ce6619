"""`auto`: `location_scale`, or the model's default estimator if k is too small to show a prior's shape.

The choice depends on the numbers of units, covariates and levels, never on the values or requested outputs.
"""

from collections.abc import Container
from dataclasses import replace

from riskmc.estimators.base import Tags
from riskmc.estimators.builtin.location_scale import INDEPENDENT_SE_KEY, LOCATION_SCALE
from riskmc.estimators.forms.delegating import DelegatingEstimator
from riskmc.priors.fitting.fit import MIN_UNIT_COUNT

MIN_SHRINKING_COUNTS = {"efron_morris_plus": 4, "gamma_eb": 2, "beta_eb": 2}
"""The number of units, in excess of the covariates, below which these estimators return the raw values."""


def select_estimator_name(
    default_name: str, supported_names: Container[str], residual_count: int, has_random_effects: bool = False
) -> str:
    """Return the name of the estimator that `auto` applies.

    Args:
        default_name: The model's default estimator.
        supported_names: The built-in estimators that accept the data, including any covariates.
        residual_count: The number of units less the number of covariates.
        has_random_effects: True if there is a category whose levels only `location_scale` shrinks.
    """
    can_shrink_levels = has_random_effects and LOCATION_SCALE.name in supported_names
    if residual_count < MIN_UNIT_COUNT and default_name in supported_names and not can_shrink_levels:
        return default_name if residual_count >= MIN_SHRINKING_COUNTS.get(default_name, 0) else "ordinary"
    return LOCATION_SCALE.name if LOCATION_SCALE.name in supported_names else "ordinary"


AUTO = DelegatingEstimator(
    name="auto",
    title="Automatic choice",
    formula=f"location_scale, or the usual estimator below {MIN_UNIT_COUNT} units",
    citation=LOCATION_SCALE.citation,
    options=(INDEPENDENT_SE_KEY,),
    tags=Tags(models=("normal", "poisson", "binomial"), supports_unequal_variances=True),
)

ESTIMATORS = [replace(AUTO, specializations={"covariates": AUTO.with_tags(uses_covariates=True, min_k=4)})]
