"""The index of each series in the sums that a kernel returns.

A *series* is one quantity, summed within each group of consecutive replicates. The groups are the units of
the jackknife. The series form six blocks:

1. One series for each row (one θ with one estimator): its loss minus the ordinary estimator's if the ordinary
   risk is known, and otherwise its loss.
2. The control variates of each sampling variant (rows that share their data), in the order of `models.base`.
3. The ordinary loss, unless its mean is known.
4. The metrics of each row. A metric has `Metric.sum_count` series, one for each element of a mean, and then
   one that counts the replicates in which it is defined.
5. The `IncidentSeries` of each row, if any row counts its failures and warnings.
6. The `PairingSeries` of each row, if any row drops its failed replicates. This block implies the fifth.

A dropped replicate adds 0 to its row's series in blocks 1 and 4.

The SIMD and GPU kernels compute only the first two blocks.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray, IntArray
from riskmc.kernels.incidents import IncidentKind
from riskmc.models.base import CONTROL_COUNT, ORDINARY_LOSS


class MetricSeries(NamedTuple):
    """Views of the series of one metric in one row."""

    sums: FloatArray
    """The metric's sums, of shape (`Metric.sum_count`, groups)."""
    counts: FloatArray
    """The total weight of the replicates in which the metric is defined, of shape (groups,)."""


class IncidentSeries(NamedTuple):
    """Views of the series of one row's failures and warnings, each of shape (kinds, groups)."""

    counts: FloatArray
    """The number of replicates with an incident of each `IncidentKind`."""
    codes: FloatArray
    """The sums of the hashes of their messages."""


class PairingSeries(NamedTuple):
    """Views of the series, of shape (groups,), that pair a row with others despite dropped replicates."""

    ordinary_loss: FloatArray
    """The ordinary loss in the replicates that the row has."""
    baseline_difference: FloatArray
    """The row's loss minus the baseline estimator's, in the replicates that both have."""
    baseline_count: FloatArray
    """The number of those replicates."""


INCIDENT_SERIES_PER_ROW = len(IncidentSeries._fields) * len(IncidentKind)
PAIRING_SERIES_PER_ROW = len(PairingSeries._fields)


@dataclass(frozen=True)
class SeriesLayout:
    """The sizes of the blocks, from which every offset follows."""

    row_count: int
    variant_count: int
    ordinary_series_count: int = 0
    """The size of block 3, the ordinary loss: 0 or 1."""
    metric_sizes: tuple[int, ...] = ()
    """The `Metric.sum_count` of each metric."""
    has_incident_series: bool = False
    has_pairing_series: bool = False

    @property
    def rows(self) -> slice:
        """The block with one series for each row."""
        return slice(0, self.row_count)

    @property
    def controls(self) -> slice:
        """The block of control variates."""
        return slice(self.row_count, self.row_count + CONTROL_COUNT * self.variant_count)

    @property
    def ordinary_loss(self) -> slice:
        """The block of the ordinary loss, which is empty if the ordinary risk is known."""
        start = self.controls.stop
        return slice(start, start + self.ordinary_series_count)

    @cached_property
    def metrics(self) -> slice:
        """The block of metrics."""
        start = self.ordinary_loss.stop
        return slice(start, start + self.row_count * self.metric_series_per_row)

    @cached_property
    def metric_series_per_row(self) -> int:
        return sum(size + 1 for size in self.metric_sizes)

    @cached_property
    def incidents(self) -> slice:
        """The block of failures and warnings, which is empty unless `has_incident_series`."""
        start = self.metrics.stop
        return slice(start, start + self.row_count * INCIDENT_SERIES_PER_ROW * self.has_incident_series)

    @cached_property
    def pairings(self) -> slice:
        """The block of `PairingSeries`, which is empty unless `has_pairing_series`."""
        start = self.incidents.stop
        return slice(start, start + self.row_count * PAIRING_SERIES_PER_ROW * self.has_pairing_series)

    @property
    def series_count(self) -> int:
        return int(self.pairings.stop)

    @cached_property
    def loss_unit_indices(self) -> IntArray:
        """The indices of the series that are in the units of the loss."""
        indices = np.arange(self.series_count)
        ordinary_controls = indices[self.controls][ORDINARY_LOSS::CONTROL_COUNT]
        pairings = PairingSeries(*indices[self.pairings].reshape(-1, PAIRING_SERIES_PER_ROW).T)
        paired_losses = np.concatenate([pairings.ordinary_loss, pairings.baseline_difference]).astype(int)
        return np.concatenate(
            [indices[self.rows], ordinary_controls, indices[self.ordinary_loss], paired_losses]
        )

    def get_controls(self, sums: FloatArray) -> FloatArray:
        """Return a view, of shape (variants, CONTROL_COUNT, groups), of `sums`, of shape (series, groups)."""
        return sums[self.controls].reshape((self.variant_count, CONTROL_COUNT, sums.shape[1]), copy=False)

    def get_metric_series(self, sums: FloatArray, row: int) -> list[MetricSeries]:
        """Return views of each metric of `row` in `sums`, of shape (series, groups)."""
        start = self.metrics.start + row * self.metric_series_per_row
        metric_series = []
        for size in self.metric_sizes:
            metric_series.append(MetricSeries(sums[start : start + size], sums[start + size]))
            start += size + 1
        return metric_series

    def get_incident_series(self, sums: FloatArray, row: int) -> IncidentSeries:
        """Return views of the failures and warnings of `row` in `sums`, of shape (series, groups)."""
        start = self.incidents.start + row * INCIDENT_SERIES_PER_ROW
        middle = start + len(IncidentKind)
        return IncidentSeries(sums[start:middle], sums[middle : start + INCIDENT_SERIES_PER_ROW])

    def get_pairing_series(self, sums: FloatArray, row: int) -> PairingSeries:
        """Return views of the paired comparisons of `row` in `sums`, of shape (series, groups)."""
        start = self.pairings.start + row * PAIRING_SERIES_PER_ROW
        return PairingSeries(*sums[start : start + PAIRING_SERIES_PER_ROW])

    def get_subset_indices(self, rows: IntArray, variants: IntArray) -> IntArray:
        """Return the indices of the series of a row set with only these rows and variants, in its order.

        If that row set lacks block 6, or blocks 5 and 6, its series are a prefix of the result.
        """
        controls = self.controls.start + CONTROL_COUNT * variants[:, None] + np.arange(CONTROL_COUNT)
        ordinary_loss = np.arange(self.ordinary_loss.start, self.ordinary_loss.stop)
        row_blocks = [
            np.arange(block.start, block.stop).reshape(self.row_count, -1)[rows].ravel()
            for block in (self.metrics, self.incidents, self.pairings)
        ]
        return np.concatenate([rows, controls.ravel(), ordinary_loss, *row_blocks])
