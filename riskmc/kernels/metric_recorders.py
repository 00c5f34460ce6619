"""The recorders that write a row's metrics to its series and kept values, for `GeneralKernel`.

A *row* is one θ with one estimator. A *series* is summed over replicates, and a *kept value* is stored for
each replicate. The *reference* is the row's first scored replicate, which is evaluated once more in advance.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, override

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.kernels.failure_policy import ScoredPart, get_failure_policy
from riskmc.kernels.incidents import Evaluation, Timings, evaluate_estimator
from riskmc.kernels.row_set import RowSet
from riskmc.kernels.sampling import VariantSampler
from riskmc.kernels.scoring import compute_losses, report_scoring_failure
from riskmc.kernels.series_layout import MetricSeries
from riskmc.kernels.timing import evaluate_timed_estimator
from riskmc.metrics.metric import Metric
from riskmc.metrics.scoring_context import ScoringContext
from riskmc.metrics.special import EmpiricalSeMetric, SecondsMetric
from riskmc.models.base import Batch
from riskmc.numerics.stream import RandomStream

MAX_REFERENCE_ATTEMPTS = 64
"""The limit on the replicates that are tried for a reference, if failed ones are dropped."""


class MetricInputs(NamedTuple):
    """The scored replicates of a batch."""

    indices: IntArray | slice
    """Their indices in the batch."""
    context: ScoringContext
    timings: Timings | None
    """The timings of the whole batch, if the estimator was timed."""


class MeanRecorder:
    """The recorder of a metric that is a mean. Subclasses record the other metrics."""

    needs_reference: ClassVar[bool] = False
    needs_timings: ClassVar[bool] = False

    def __init__(self, metric: Metric, reference: ScoringContext | None) -> None:
        """Prepare to record `metric`. `reference` is None if it is not needed, or if none was found."""
        self.metric = metric

    def _compute_summands(self, values: FloatArray) -> FloatArray:
        """Convert values, of shape (replicates, elements), to shape (replicates, `Metric.sum_count`)."""
        return values

    def record(self, inputs: MetricInputs, series: MetricSeries) -> FloatArray:
        """Write to zero-filled `series`, and return the values, which broadcast to (replicates, elements)."""
        metric = self.metric
        replicate_count = len(inputs.context.batch)
        if metric.find_missing(inputs.context):  # The estimator lacks an output, such as intervals.
            return np.full((replicate_count, 1), np.nan)
        values = metric.evaluate(inputs.context, metric.shape).reshape(replicate_count, -1)
        is_defined = ~np.isnan(values[:, 0])  # NaN marks a replicate in which the metric is undefined.
        series.sums[:, inputs.indices] = np.where(is_defined, self._compute_summands(values).T, 0)
        series.counts[inputs.indices] = is_defined
        return values


class MomentRecorder(MeanRecorder):
    """The recorder of the first two moments about the reference's value.

    About 0, the variance would be lost to cancellation wherever the mean is far larger than the spread.
    """

    needs_reference = True

    def __init__(self, metric: Metric, reference: ScoringContext | None) -> None:
        super().__init__(metric, reference)
        self._origin = 0.0 if reference is None else metric.evaluate(reference, metric.shape).reshape(1, -1)

    @override
    def _compute_summands(self, values: FloatArray) -> FloatArray:
        deviations = values - self._origin
        return np.hstack([deviations, np.square(deviations)])


class SecondsRecorder(MeanRecorder):
    """The recorder of the estimator's time."""

    needs_reference = True  # That untimed call absorbs compilation, imports and the start of R.
    needs_timings = True

    @override
    def record(self, inputs: MetricInputs, series: MetricSeries) -> FloatArray:
        assert inputs.timings is not None
        seconds = inputs.timings.seconds[inputs.indices]
        if inputs.timings.is_batch_mean:
            # A batch is one measurement, so it must be in one group for the standard error to hold.
            first_index = np.arange(series.counts.size)[inputs.indices][0]
            series.sums[0, first_index] = seconds.sum()
            series.counts[first_index] = seconds.size
        else:
            series.sums[0, inputs.indices] = seconds
            series.counts[inputs.indices] = 1
        return seconds[:, None]


_RECORDER_TYPES: dict[type[Metric], type[MeanRecorder]] = {
    Metric: MeanRecorder,
    EmpiricalSeMetric: MomentRecorder,
    SecondsMetric: SecondsRecorder,
}


class RowRecorder:
    """The evaluation of one row's estimator, and the recording of its metrics and kept values."""

    def __init__(self, row_set: RowSet, row: int, sampler: VariantSampler) -> None:
        self._problem = row_set.problem
        self._configured = row_set.problem.configured_estimators[row_set.estimator_indices[row]]
        self._seed = row_set.seed
        self._sampler = sampler
        self._recorder_types = [_RECORDER_TYPES[type(metric)] for metric in row_set.problem.metrics]

    def _select_parts(self, batch: Batch, evaluation: Evaluation) -> list[ScoredPart]:
        """Return the parts of a batch that the row's failure policy scores."""
        policy = get_failure_policy(self._configured)
        return policy.select_scored_parts(self._problem, self._configured, batch, evaluation)

    def _evaluate_reference(self) -> ScoringContext | None:
        """Evaluate the first scored replicate of the random stream, which is the same on every worker."""
        for replicate in range(MAX_REFERENCE_ATTEMPTS):
            batch = self._sampler.draw_batch(RandomStream(self._seed, replicate, 1, self._problem.k))
            if parts := self._select_parts(batch, evaluate_estimator(self._configured, batch)):
                return self._problem.get_scoring_context(self._configured, batch, parts[0].output)
        return None

    @cached_property
    def _recorders(self) -> list[MeanRecorder]:
        """The recorder of each metric. It is lazy, as a kernel is built under a lock that others wait for."""
        needs_reference = any(recorder_type.needs_reference for recorder_type in self._recorder_types)
        reference = self._evaluate_reference() if needs_reference else None
        pairs = zip(self._recorder_types, self._problem.metrics, strict=True)
        return [recorder_type(metric, reference) for recorder_type, metric in pairs]

    def evaluate_batch(self, batch: Batch) -> tuple[Evaluation, list[ScoredPart]]:
        """Apply the estimator, and return its evaluation with the parts that its failure policy scores."""
        is_timed = any(recorder.needs_timings for recorder in self._recorders)
        evaluation = (evaluate_timed_estimator if is_timed else evaluate_estimator)(self._configured, batch)
        return evaluation, self._select_parts(batch, evaluation)

    def record_part(
        self,
        part: ScoredPart,
        timings: Timings | None,
        metric_series: Sequence[MetricSeries],
        kept_values: FloatArray,
    ) -> None:
        """Record the metrics and the kept values of some replicates, none of which has failed.

        Args:
            part: The replicates, with the estimator's output.
            timings: The timings from `evaluate_batch`.
            metric_series: The zero-filled series of each metric, with a group for each replicate.
            kept_values: The destination of shape (`Problem.kept_value_count`, replicates of the batch).
        """
        problem = self._problem
        configured = self._configured
        indices, batch, output = part
        if problem.keeps_replicates:
            kept_values[0, indices] = compute_losses(problem, configured, batch, output)
        inputs = MetricInputs(indices, problem.get_scoring_context(configured, batch, output), timings)
        offset = 1
        for recorder, series in zip(self._recorders, metric_series, strict=True):
            metric = recorder.metric
            with report_scoring_failure(f'metric "{metric.name}"', problem, configured):
                values = recorder.record(inputs, series)
            if metric.kept_size:
                kept_values[offset : offset + metric.kept_size, indices] = values.T
                offset += metric.kept_size
