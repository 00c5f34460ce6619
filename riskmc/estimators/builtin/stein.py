"""The normal-model estimators of Stigler (1990).

All but `bayes` have the form (1 − φ/S²)X, where S² = ΣX² in units of σ, and their functions return φ. Those
that shrink toward the mean apply the same form to X − X̄, whose sum of squares is S′². The argument `s2` is
S² or S′², and `cross` is X·(X − θ), which only an oracle knows. An estimated σ has df degrees of freedom.
The tag `dominance_offset` is the d for which the estimator dominates X if 0 < c < 2(k − d).
"""

import math
from dataclasses import replace

import numpy as np

from riskmc.estimators.base import Bounds, ConfiguredEstimator, EstimatorOutput, Parameter, Tags
from riskmc.estimators.builtin.linear import compute_adm_interval
from riskmc.estimators.fitted_priors import FittedPriors
from riskmc.estimators.forms.phi import OrdinaryEstimator, PhiEstimator
from riskmc.estimators.forms.rule import RuleEstimator
from riskmc.estimators.linear_priors import EfronMorrisPriors
from riskmc.models.base import Batch
from riskmc.priors.prior import Prior, build_single_component


def ordinary(s2: float) -> float:
    """Return φ for the estimate X."""
    return 0.0


def james_stein(s2: float, c: float) -> float:
    """Return φ for the estimate (1 − c/S²)X."""
    return c


def james_stein_plus(s2: float, c: float) -> float:
    """Return φ for the positive-part estimate max(0, 1 − c/S²)X."""
    return min(c, s2)


def least_squares(s2: float, cross: float) -> float:
    """Return φ for the estimate bX, where b = θ·X/S² = 1 − X·(X − θ)/S² is the slope of θ on X."""
    return cross


def pretest(s2: float, threshold: float) -> float:
    """Return φ for the estimate that is X if the test S² > threshold rejects θ = 0, and 0 otherwise."""
    return s2 if s2 <= threshold else 0.0


def norm_matching(s2: float, k: float) -> float:
    """Return φ for the estimate √max(0, 1 − k/S²)·X, whose squared norm is max(0, S² − k)."""
    return s2 if s2 <= k else k / (1.0 + math.sqrt(1.0 - k / s2))


def bayes(x: float, sigma: float, tau: float, mean: float) -> float:
    """Return the posterior mean of θ, for x ~ N(θ, σ²) and the prior θ ~ N(mean, τ²).

    Args:
        x, sigma: One observation and its standard deviation.
        tau, mean: The standard deviation and the mean of the prior.
    """
    return x - sigma**2 / (sigma**2 + tau**2) * (x - mean)


def _compute_ordinary_interval(
    configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput
) -> Bounds | None:
    """Compute the model's standard confidence intervals, if it has any."""
    return batch.model.compute_interval(batch, configured.level)


def _compute_bayes_interval(configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput) -> Bounds:
    """Compute central intervals for the posterior variance σ²τ²/(σ² + τ²), widened if σ is estimated."""
    tau = configured.parameter_values["tau"]
    critical_value = batch.model.compute_critical_value(configured.level)
    half_widths = critical_value * batch.sigma * tau / np.hypot(batch.sigma, tau)
    return output.estimate - half_widths, output.estimate + half_widths


class StatedPriors(FittedPriors):
    """The normal prior that the user gives to `bayes`."""

    def build_estimation_prior(self) -> Prior:
        values = self.configured.parameter_values
        components = build_single_component(values["tau"])
        return Prior(family=self.family, components=components, coefficients=np.array([values["mean"]]))

    def fit_sign_prior(self) -> Prior | None:
        return self.uncertainty


def _define_shrinkage_constant(default: str) -> Parameter:
    """Define c, whose default is multiplied by df/(df + 2) if σ is estimated (James and Stein 1961)."""
    return Parameter(default, default_with_df=f"{default}*df/(df+2)")


def _add_covariate_specialization(estimator: PhiEstimator) -> PhiEstimator:
    """Add the specialization that shrinks toward a regression, in which each covariate reduces c by 1."""
    specialization = replace(
        estimator, parameters={"c": _define_shrinkage_constant("max(0, k-3-covariates)")}
    )
    specialization = specialization.with_tags(uses_covariates=True, dominance_offset=None)
    return replace(estimator, specializations={"covariates": specialization})


JAMES_STEIN_PARAMETERS = {"c": _define_shrinkage_constant("max(0, k-2)")}
EFRON_MORRIS_PARAMETERS = {"c": _define_shrinkage_constant("max(0, k-3)")}

ESTIMATORS = [
    OrdinaryEstimator(
        name="ordinary",
        title="Ordinary",
        function=ordinary,
        formula="X",
        citation="Stigler (1990), section 1",
        interval=_compute_ordinary_interval,
        # `models=()` means every model.
        tags=Tags(models=(), supports_unequal_variances=True, is_ordinary=True, has_constant_phi=True),
    ),
    PhiEstimator(
        name="james_stein",
        title="James-Stein",
        function=james_stein,
        formula="(1 - c/S^2) X",
        citation="James and Stein (1961)",
        parameters=JAMES_STEIN_PARAMETERS,
        tags=Tags(
            supports_unequal_variances=True,
            dominance_offset=2,
            assumes_zero_centre=True,
            has_constant_phi=True,
        ),
    ),
    PhiEstimator(
        name="james_stein_plus",
        title="James-Stein+",
        function=james_stein_plus,
        formula="max(0, 1 - c/S^2) X",
        citation="Baranchik (1964)",
        parameters=JAMES_STEIN_PARAMETERS,
        tags=Tags(supports_unequal_variances=True, dominance_offset=2, assumes_zero_centre=True),
    ),
    _add_covariate_specialization(
        PhiEstimator(
            name="efron_morris",
            title="Efron-Morris",
            function=james_stein,
            formula="mean + (1 - c/S'^2)(X - mean)",
            citation="Efron and Morris (1973)",
            parameters=EFRON_MORRIS_PARAMETERS,
            tags=Tags(
                target="mean", supports_unequal_variances=True, dominance_offset=3, has_constant_phi=True
            ),
        )
    ),
    _add_covariate_specialization(
        PhiEstimator(
            name="efron_morris_plus",
            title="Efron-Morris+",
            function=james_stein_plus,
            formula="mean + max(0, 1 - c/S'^2)(X - mean)",
            interval=compute_adm_interval,
            priors=EfronMorrisPriors,
            citation="Efron and Morris (1973)",
            parameters=EFRON_MORRIS_PARAMETERS,
            tags=Tags(target="mean", supports_unequal_variances=True, dominance_offset=3),
        )
    ),
    PhiEstimator(
        name="oracle_origin",
        title="Oracle (line through 0)",
        function=least_squares,
        formula="the least-squares line of theta on X through 0",
        citation="Stigler (1990), section 2",
        tags=Tags(is_least_squares=True),
    ),
    PhiEstimator(
        name="oracle_intercept",
        title="Oracle (line)",
        function=least_squares,
        formula="the least-squares line of theta on X",
        citation="Stigler (1990), section 2",
        tags=Tags(target="true_mean", is_least_squares=True),
    ),
    PhiEstimator(
        name="pretest",
        title="Pretest",
        function=pretest,
        formula="0 if S^2 <= threshold, else X",
        citation="Stigler (1990), section 1",
        parameters={
            "threshold": Parameter(
                "chi2_quantile(0.95, k)", low=0, default_with_df="k*f_quantile(0.95, k, df)"
            )
        },
        tags=Tags(supports_unequal_variances=True, assumes_zero_centre=True),
    ),
    PhiEstimator(
        name="norm_matching",
        title="Norm matching",
        function=norm_matching,
        formula="sqrt(max(0, 1 - k/S^2)) X",
        citation="Stein (1956)",
        tags=Tags(assumes_zero_centre=True),
    ),
    RuleEstimator(  # A rule estimates one coordinate at a time.
        name="bayes",
        title="Bayes",
        function=bayes,
        formula="mean + tau^2/(sigma^2 + tau^2) (X - mean)",
        citation="Kelley (1923)",
        parameters={"tau": Parameter(1, low=0), "mean": Parameter(0)},
        interval=_compute_bayes_interval,
        priors=StatedPriors,
        tags=Tags(supports_unequal_variances=True, has_fixed_prior=True),
    ),
]
