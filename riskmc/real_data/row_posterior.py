"""The posterior summaries of each row of a user's data."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.errors import InsufficientDataError, RiskmcError
from riskmc.estimators.base import ConfiguredEstimator
from riskmc.estimators.forms.user import is_user_function
from riskmc.priors.fitting.fit import MIN_SINGLE_UNIT_COUNT
from riskmc.priors.inference import PriorSet, compute_running_means
from riskmc.priors.posterior import Posterior
from riskmc.priors.ranks import compute_expected_ranks, compute_extreme_probabilities
from riskmc.real_data.fitted_model import RowUnits
from riskmc.threads import count_usable_cores, use_thread_pool
from riskmc.user_functions.native_threads import limit_native_threads

TOO_FEW_UNITS_MESSAGE = (
    f"a posterior requires at least {MIN_SINGLE_UNIT_COUNT} rows, and one more for each covariate and "
    "each further level of a category"
)


@contextmanager
def use_all_cores() -> Iterator[None]:
    """Process blocks of units in parallel, with a serial BLAS, whose threads would change the rounding."""
    with limit_native_threads(), use_thread_pool(count_usable_cores()):
        yield


def configure_threads(configured: ConfiguredEstimator) -> AbstractContextManager[None]:
    """Return `use_all_cores()`, except for a user's function, which may rely on its libraries' threads."""
    return nullcontext() if is_user_function(configured) else use_all_cores()


def count_share_units(share: float, unit_count: int) -> int:
    """Round a `share` of `unit_count` to a whole number of units, from one to all but one."""
    return min(max(int(share * unit_count + 0.5), 1), unit_count - 1)


@dataclass(frozen=True)
class RowPosterior:
    """The posteriors of a data set. Each result has one entry per row, and NaN for a row with no estimate."""

    priors: PriorSet
    row_units: RowUnits
    row_count: int

    def _scatter(self, unit_values: FloatArray) -> FloatArray:
        """Convert an array whose last axis is the units to one whose last axis is the rows."""
        return self.row_units.scatter(unit_values, self.row_count)

    def _gather(self, row_values: FloatArray) -> FloatArray:
        """Return the value of each unit, given one for each row."""
        return row_values[self.row_units.row_indices]

    @cached_property
    def _posterior(self) -> Posterior:
        if self.priors.uncertainty is None:
            raise InsufficientDataError(f"{TOO_FEW_UNITS_MESSAGE}.")
        return Posterior(self.priors.uncertainty, self.row_units.units)

    @cached_property
    def _sign_posterior(self) -> Posterior:
        if self._posterior.prior.family.support[0] >= 0:
            raise RiskmcError(
                "lfsr and svalue are about the sign of a true value, and a rate or proportion is never "
                "negative. Compare it with a threshold instead: --above T, or Fit.prob_above."
            )
        return Posterior(self.priors.sign or self._posterior.prior, self.row_units.units)

    @cached_property
    def _null_posterior(self) -> Posterior:
        prior = self.priors.estimation
        if prior is None or not prior.null_weight:
            raise RiskmcError("lfdr and qvalue require the estimator ash, whose prior has a point mass at 0.")
        return Posterior(prior, self.row_units.units)

    @use_all_cores()
    def compute_sd(self) -> FloatArray:
        return self._scatter(self._posterior.sd)

    @use_all_cores()
    def compute_lfsr(self) -> FloatArray:
        return self._scatter(self._sign_posterior.lfsr)

    @use_all_cores()
    def compute_svalue(self) -> FloatArray:
        return self._scatter(compute_running_means(self._sign_posterior.lfsr))

    @use_all_cores()
    def compute_lfdr(self) -> FloatArray:
        return self._scatter(self._null_posterior.null_probability)

    @use_all_cores()
    def compute_qvalue(self) -> FloatArray:
        return self._scatter(compute_running_means(self._null_posterior.null_probability))

    @use_all_cores()
    def compute_rank(self) -> FloatArray:
        return self._scatter(compute_expected_ranks(self._posterior))

    @use_all_cores()
    def compute_cdf(self, thresholds: FloatArray) -> FloatArray:
        return self._scatter(self._posterior.compute_cdf(self._gather(thresholds)))

    @use_all_cores()
    def compute_sf(self, thresholds: FloatArray) -> FloatArray:
        return self._scatter(self._posterior.compute_sf(self._gather(thresholds)))

    @use_all_cores()
    def compute_quantile(self, probability: float) -> FloatArray:
        return self._scatter(self._posterior.compute_quantile(probability))

    @use_all_cores()
    def draw(self, count: int, rng: np.random.Generator) -> FloatArray:
        return self._scatter(self._posterior.draw(count, rng))

    @use_all_cores()
    def compute_extreme_probabilities(self, share: float, *, is_top: bool) -> FloatArray:
        """Return the probability of being among the `share` of the units with the largest or smallest θ."""
        unit_count = self.row_units.row_indices.size
        if unit_count < 2:
            raise InsufficientDataError("the probability of a top or bottom share requires at least 2 rows.")
        count = count_share_units(share, unit_count)
        return self._scatter(compute_extreme_probabilities(self._posterior, count, is_top=is_top))
