"""Estimators that stand for another one, which depends on the model and the number of units."""

from collections.abc import Hashable
from dataclasses import dataclass

from riskmc.estimators.base import ConfiguredEstimator, Estimator, EstimatorOutput
from riskmc.models.base import Batch, Model
lazy from riskmc.jit.parallel_compilation import CompileTask


@dataclass(frozen=True, eq=False, kw_only=True)
class DelegatingEstimator(Estimator):
    """An estimator that applies `ConfiguredEstimator.delegate`, which does not depend on the values."""

    def compute_output(self, configured: ConfiguredEstimator, batch: Batch) -> EstimatorOutput:
        delegate = configured.resolved
        return delegate.estimator.compute_output(delegate, batch)

    def get_compile_tasks(self, configured: ConfiguredEstimator, model: Model) -> dict[Hashable, CompileTask]:
        delegate = configured.resolved
        return delegate.estimator.get_compile_tasks(delegate, model)

    @property
    def has_interval(self) -> bool:
        return True

    @property
    def supports_unequal_sizes(self) -> bool:
        return True
