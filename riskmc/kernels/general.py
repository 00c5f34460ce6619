"""The general kernel, which runs any study: it draws a batch, evaluates the estimators and scores them.

Each step is a compiled loop or a NumPy call over the whole batch, so the interpreter's overhead is small. A
*row* is one θ with one estimator. A sampling *variant* is one θ, centred or not, importance-sampled or not;
its rows share their data. A *series* is one quantity that is summed within each *group* of consecutive
replicates: see `SeriesLayout`. The *ordinary* estimator is the unshrunk one. An *oracle* knows θ, and its
loss is a control variate.
"""

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.errors import RiskmcError
from riskmc.estimators.forms.user import UserEstimator
from riskmc.kernels.controls import select_oracle_controls
from riskmc.kernels.failure_policy import ScoredPart
from riskmc.kernels.incidents import IncidentKind, Timings, record_incidents
from riskmc.kernels.metric_recorders import RowRecorder
from riskmc.kernels.ordinary_risk import ScoringBatch
from riskmc.kernels.row_set import RowSet, Sums
from riskmc.kernels.sampling import VariantSampler
from riskmc.kernels.scoring import find_failed_replicates
from riskmc.kernels.series_layout import MetricSeries
from riskmc.models.base import ORACLE_LOSS, TOTAL_WEIGHT, Batch
from riskmc.numerics.stream import RandomStream

MALLOC_WARMUP_SIZE = 2**22 - 2**10
"""The length of a float64 array, just under 32 MiB, that is allocated and freed once.

After glibc has freed a block this large, it retains the memory of batches instead of paging it in each time.
"""


class GeneralKernel:
    """A `Kernel` for any row set."""

    def __init__(self, row_set: RowSet) -> None:
        self._row_set = row_set
        self._samplers = [VariantSampler.from_row(row_set, row) for row in row_set.variant_first_rows]
        self._row_estimators = [
            row_set.problem.configured_estimators[index] for index in row_set.estimator_indices
        ]
        self._recorders = [
            RowRecorder(row_set, row, self._samplers[variant])
            for row, variant in enumerate(row_set.variant_indices.tolist())
        ]
        self._variant_oracles = {
            row_set.variant_indices[row]: oracle for row, oracle in select_oracle_controls(row_set).items()
        }
        self._compile_estimators()
        np.empty(MALLOC_WARMUP_SIZE)

    def _compile_estimators(self) -> None:
        """Compile the estimators. Raise if a user's fails, unless the row set expects interpreted code."""
        row_set = self._row_set
        for configured in dict.fromkeys(self._row_estimators):
            estimator = configured.estimator
            for task in estimator.get_compile_tasks(configured, row_set.problem.model).values():
                task()
            error = estimator.compilation.error if isinstance(estimator, UserEstimator) else ""
            if error and not row_set.has_unbatched_python_function:
                raise RiskmcError(f"a worker cannot compile {estimator.name}: {error}.")

    def _score_parts(self, row: int, scoring: ScoringBatch, parts: list[ScoredPart], out: FloatArray) -> None:
        """Write a row's series to `out`, of shape (replicates,), except at dropped replicates."""
        for indices, batch, output in parts:
            part_scoring = scoring if batch is scoring.batch else scoring.detach_part(batch)
            out[indices] = self._row_set.ordinary_risk.score_row(
                part_scoring, self._row_estimators[row], output
            )

    def _record_coordinates(self, row: int, part: ScoredPart, weights: FloatArray | None, out: Sums) -> None:
        """Add the loss of each coordinate to the row's sums in `out`."""
        losses = self._row_set.problem.loss.compute_coordinate_losses(part.batch, part.output.estimate)
        if weights is not None:
            losses = losses * weights[part.indices, None]
        out.coordinate_sums[row] += losses.sum(axis=0)

    def _record_metrics(self, row: int, part: ScoredPart, timings: Timings | None, out: Sums) -> None:
        """Write a row's metrics and any kept values to `out`, or NaN to its series where it has failed."""
        has_failed = find_failed_replicates(part.output)
        if has_failed.any():
            out.group_sums[row, part.indices] = np.where(
                has_failed, np.nan, out.group_sums[row, part.indices]
            )
            return
        metric_series = self._row_set.layout.get_metric_series(out.group_sums, row)
        self._recorders[row].record_part(part, timings, metric_series, out.kept_values[row])

    def _record_controls(self, variant: int, batch: Batch, controls: FloatArray) -> None:
        """Write the control variates to `controls`, of shape (CONTROL_COUNT, replicates)."""
        problem = self._row_set.problem
        if problem.is_x_drawn_by_model:  # False if a user's function draws x.
            for control, values in problem.model.compute_controls(
                batch, self._samplers[variant].is_centred
            ).items():
                controls[control] = values
        if oracle := self._variant_oracles.get(variant):
            controls[ORACLE_LOSS] = oracle.compute_losses(batch.x, batch.theta[0])

    def _find_retained_replicates(self, row: int, out: Sums) -> BoolArray:
        """Return a mask of the replicates in `out` that are not dropped from the row."""
        counts = self._row_set.layout.get_incident_series(out.group_sums, row).counts
        return np.asarray((counts[IncidentKind.FAILURE] == 0) | ~self._row_set.drops_replicates[row])

    def _record_baseline_pairs(self, unweighted_series: FloatArray, out: Sums) -> None:
        """Write each row's difference from its baseline, in the replicates that both retain."""
        row_set = self._row_set
        assert row_set.baseline_rows is not None
        for row, baseline_row in enumerate(row_set.baseline_rows.tolist()):
            is_paired = self._find_retained_replicates(row, out)
            is_paired &= self._find_retained_replicates(baseline_row, out)
            pairing = row_set.layout.get_pairing_series(out.group_sums, row)
            differences = unweighted_series[row] - unweighted_series[baseline_row]
            pairing.baseline_difference[:] = np.where(is_paired, differences, 0)
            pairing.baseline_count[:] = is_paired

    def _record_unweighted_draws(
        self, row: int, scoring: ScoringBatch, out: Sums, unweighted_series: FloatArray | None
    ) -> None:
        """Evaluate an importance-sampled row again without it, if its pairs or kept values need that."""
        keeps_replicates = self._row_set.problem.keeps_replicates
        if unweighted_series is None and not keeps_replicates:
            return
        evaluation, (part,) = self._recorders[row].evaluate_batch(scoring.batch)  # No failure is tolerated.
        has_failed = find_failed_replicates(part.output)
        if has_failed.any():
            out.group_sums[row, has_failed] = np.nan
            return
        if unweighted_series is not None:
            self._score_parts(row, scoring, [part], unweighted_series[row])
        if keeps_replicates:
            metric_series = self._row_set.layout.get_metric_series(out.group_sums, row)
            unused_series = [MetricSeries(*map(np.zeros_like, series)) for series in metric_series]
            self._recorders[row].record_part(part, evaluation.timings, unused_series, out.kept_values[row])

    def _score_variant(
        self, stream: RandomStream, variant: int, out: Sums, unweighted_series: FloatArray | None
    ) -> None:
        """Write the series of one variant to `out`, which has one group for each replicate of `stream`.

        `unweighted_series`, of shape (rows, replicates), receives the rows' series without importance
        sampling, which any two rows of one θ can pair.
        """
        row_set = self._row_set
        problem = row_set.problem
        layout = row_set.layout
        sampler = self._samplers[variant]
        unweighted_batch = sampler.draw_batch(stream)
        batch, weights = sampler.apply_importance_sampling(stream, unweighted_batch)
        controls = layout.get_controls(out.group_sums)[variant]
        ordinary_series = out.group_sums[layout.ordinary_loss]
        scoring = ScoringBatch(batch, batch.ordinary_estimates, controls, ordinary_series)
        records_metrics = bool(problem.metrics) or problem.keeps_replicates

        rows = np.flatnonzero(row_set.variant_indices == variant)
        for row in rows.tolist():
            evaluation, parts = self._recorders[row].evaluate_batch(batch)
            if any(evaluation.messages):
                record_incidents(evaluation, *layout.get_incident_series(out.group_sums, row))
            self._score_parts(row, scoring, parts, out.group_sums[row])
            for part in parts if row_set.reports_coordinates else ():
                self._record_coordinates(row, part, weights, out)

            for part in parts if records_metrics else ():
                self._record_metrics(row, part, evaluation.timings, out)
            if weights is not None:
                self._record_unweighted_draws(
                    row, scoring.detach_part(unweighted_batch), out, unweighted_series
                )
            elif unweighted_series is not None:
                unweighted_series[row] = out.group_sums[row]

        row_set.ordinary_risk.score_ordinary(scoring)
        for row in rows[row_set.drops_replicates[rows]].tolist():
            layout.get_pairing_series(out.group_sums, row).ordinary_loss[:] = np.where(
                self._find_retained_replicates(row, out),
                row_set.ordinary_risk.get_ordinary_losses(scoring),
                0,
            )
        self._record_controls(variant, batch, controls)
        if weights is not None:
            controls[TOTAL_WEIGHT] = 1
            controls *= weights
            ordinary_series *= weights
            out.group_sums[rows] *= weights
            for row in rows.tolist():
                for sums, counts in layout.get_metric_series(out.group_sums, row):
                    sums *= weights
                    counts *= weights

    def run(self, start: int, count: int, log2_group_size: int) -> Sums:
        """Simulate `count` replicates, as `Kernel.run` specifies."""
        row_set = self._row_set
        problem = row_set.problem
        variant_count = len(self._samplers)
        series, coordinate_sums, kept_values = row_set.allocate_sums(count, count)
        kept_values[:] = np.nan  # This remains at dropped replicates.
        with np.errstate(all="ignore"):  # A failing estimator leaves NaN, which the caller detects.
            for offset in range(0, count, row_set.batch_size):
                size = min(row_set.batch_size, count - offset)
                is_shared = variant_count > 1  # Several variants read the same random numbers.
                stream = RandomStream(
                    row_set.seed, row_set.first_replicate + start + offset, size, problem.k, is_shared
                )
                replicates = slice(offset, offset + size)
                out = Sums(series[:, replicates], coordinate_sums, kept_values[..., replicates])
                unweighted_series = np.zeros((row_set.row_count, size)) if row_set.pairs_replicates else None
                for variant in range(variant_count):
                    self._score_variant(stream, variant, out, unweighted_series)
                if unweighted_series is not None:
                    self._record_baseline_pairs(unweighted_series, out)
            if log2_group_size:
                series = np.add.reduceat(series, np.arange(0, count, 1 << log2_group_size), axis=1)
            # `Sums` holds losses for data measured in units of the minimum σ.
            if problem.loss_scale_factor != 1:
                series[row_set.layout.loss_unit_indices] /= problem.loss_scale_factor
        return Sums(series, coordinate_sums / problem.loss_scale_factor, kept_values)
