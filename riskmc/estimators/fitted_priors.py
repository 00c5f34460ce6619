"""The priors of an estimator that was applied to one data set."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.estimators.base import DEFAULT_LEVEL, ConfiguredEstimator, EstimatorOutput
from riskmc.jit.interpreter import bind_function, call_interpreted, is_interpreting
from riskmc.jit.options import REASSOCIATION_OPTIONS
from riskmc.models.base import Batch
from riskmc.models.likelihood import Likelihood
from riskmc.numerics.special import normal_upper_quantile
from riskmc.priors.families import FAMILIES, NORMAL, Family
from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT, SizeUsage, fit_prior
from riskmc.priors.fitting.null_weight import add_null_weight
from riskmc.priors.prior import Prior
lazy from riskmc.jit.linker import compile_function

type Solver = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]
"""A compilable function of (x, σ) that returns the components of a prior and their weights."""


@cache
def _load_solver(solver: Solver, likelihood: Likelihood | None, *, is_interpreted: bool) -> Solver:
    """Return `solver`, compiled or as Python, with the bindings of `likelihood`."""
    bindings = likelihood._asdict() if likelihood else {}
    if is_interpreted:
        return bind_function(solver, **bindings)
    return compile_function(solver, REASSOCIATION_OPTIONS, **bindings)


class FittedPriors(ABC):
    """A `PriorSet` whose priors are each computed on first use. An estimator with a prior has a subclass.

    Args:
        configured: The estimator.
        batch: The data, as one replicate.
        output: The estimator's result for those data.
    """

    def __init__(self, configured: ConfiguredEstimator, batch: Batch, output: EstimatorOutput) -> None:
        self.configured = configured
        self.batch = batch
        self.output = output
        self.units = configured.get_units(batch)
        self.family: Family = FAMILIES[batch.model.name]
        self._was_interpreted = is_interpreting()

    @abstractmethod
    def build_estimation_prior(self) -> Prior | None:
        """Return the prior whose posterior means are the estimates, or None if there is none."""

    def fit_uncertainty_prior(self) -> Prior | None:
        """Return a prior whose posterior is calibrated if σ is known, or None if the units are too few."""
        return self.estimation

    def fit_interval_correction(self) -> Prior | None:
        """Return a prior whose intervals extend those of `uncertainty`, if those do not cover."""
        return None

    def fit_sign_prior(self) -> Prior | None:
        """Return the prior for false sign rates."""
        return self.uncertainty and add_null_weight(self.uncertainty, self.units)

    def call_solver(self, solver: Solver) -> tuple[FloatArray, FloatArray]:
        """Apply the part of the estimator that fits its prior, compiled if the estimator was."""
        x = self.batch.ordinary_estimates[0]
        sigma = np.broadcast_to(self.batch.sigma[0], x.shape)

        def solve() -> tuple[FloatArray, FloatArray]:
            function = _load_solver(solver, self.batch.model.likelihood, is_interpreted=is_interpreting())
            return function(x.copy(), sigma.copy())

        return call_interpreted(solve) if self._was_interpreted else solve()

    def fit_flexible_prior(self, size_usage: SizeUsage) -> Prior | None:
        """Fit the prior of `location_scale`, or return None if the units are too few."""
        if self.units.x.size < MIN_SINGLE_UNIT_COUNT:
            return None
        return fit_prior(self.family, self.units, size_usage).prior

    def _allow_for_estimated_sigma(self, prior: Prior | None) -> Prior | None:
        """Widen the posteriors as Student's t widens a 95% interval, and for the error in each σ²."""
        model = self.batch.model
        if prior is None or not model.df:
            return prior
        ratio = model.compute_critical_value(DEFAULT_LEVEL) / normal_upper_quantile((1 - DEFAULT_LEVEL) / 2)
        noise_error = float(np.hypot(prior.noise_error, np.sqrt(2 / model.df)))
        widened_prior = replace(prior, variance_factor=prior.variance_factor * ratio**2)
        return widened_prior.with_noise_error(noise_error, self.units)

    @cached_property
    @np.errstate(all="ignore")
    def estimation(self) -> Prior | None:
        return self.build_estimation_prior()

    @cached_property
    @np.errstate(all="ignore")
    def uncertainty(self) -> Prior | None:
        return self._allow_for_estimated_sigma(self.fit_uncertainty_prior())

    @cached_property
    @np.errstate(all="ignore")
    def interval_correction(self) -> Prior | None:
        return self._allow_for_estimated_sigma(self.fit_interval_correction())

    @cached_property
    @np.errstate(all="ignore")
    def sign(self) -> Prior | None:
        return self.fit_sign_prior() if self.family is NORMAL else None
