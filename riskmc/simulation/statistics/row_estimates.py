"""The record of what a simulation estimates for each row (one θ and one estimator), and its binary form.

The *ordinary* estimator does not shrink; the *baseline* is the one that the user chose for comparison. A
*problem* is the rows with one noise and loss, and a *job* is those of its rows that share their draws.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riskmc.arrays import BoolArray, IntArray
from riskmc.config.study import Problem
from riskmc.kernels.incidents import IncidentKind
from riskmc.kernels.row_set import RowSet
from riskmc.models.base import CONTROL_COUNT

INCIDENT_SAMPLE_SIZE = 6
"""The number of groups of replicates from which the messages of a row's failures or warnings are read."""

type RecordArray = NDArray[np.void]
"""A NumPy structured array with one record per row."""


class DiagnosticFlag(IntEnum):
    """A reason why a row's error bar is unreliable, in increasing severity. A row reports the most severe.

    The names, in lower case, are the values of the `flags` column.
    """

    NONE = 0
    FEW_REPLICATES = 1
    """The run is too short to allow the calls that search a user's function for poles and rare losses."""
    RARE_DIFFERENCES = 2
    """The risk is reliable, but its difference from the baseline's or the ordinary risk is not."""
    HEAVY_METRIC = 3
    """The risk is reliable, but a few replicates dominate a scalar metric."""
    RARE_EVENTS = 4
    """The risk depends on events that were sampled rarely or never."""
    HEAVY_TAIL = 5
    """The variance of the loss may be infinite."""
    INFINITE_RISK = 6
    FAILED_REPLICATES = 7
    """Replicates were dropped, so the row's means are conditional on its estimator's success."""


class _Field[Scalar: np.generic]:
    """A descriptor for one field of `RowEstimates.records`. Reading returns a view; assigning copies in."""

    def __init__(self, dtype: type[Scalar]) -> None:
        self.dtype = dtype

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimates: RowEstimates, owner: type) -> NDArray[Scalar]:
        return estimates.records[self.name]

    def __set__(self, estimates: RowEstimates, values: ArrayLike) -> None:
        estimates.records[self.name] = values


class RowEstimates:
    """The estimates for an array of rows, with losses in units of `Problem.loss_scale_factor`.

    Each field is an array whose leading shape is that of the rows: (rows,) for a job, and (θ, configured
    estimators) for a problem. All are views of one structured array, so that rows are pickled, stored and
    merged in single operations. An *error inflation* is added in quadrature to a flagged standard error.
    """

    __slots__ = ("records",)

    risk = _Field(np.float64)
    """The mean loss."""
    excess = _Field(np.float64)
    """The risk minus the ordinary risk; NaN if there is no ordinary estimator."""
    standard_error = _Field(np.float64)
    """The standard error of the risk."""
    skewness = _Field(np.float64)
    """The skewness of the risk estimate, not of the loss."""
    degrees_of_freedom = _Field(np.float64)
    """The degrees of freedom of `standard_error`."""
    control_level = _Field(np.int64)
    """The set of control variates that adjusts the risk, as a `ControlLevel`."""
    control_slopes = _Field(np.float64)
    """The slopes of the loss on the control variates, of shape (..., controls)."""
    flag = _Field(np.int64)
    """The `DiagnosticFlag` from the sample alone: NONE, RARE_EVENTS or HEAVY_TAIL."""
    error_inflation = _Field(np.float64)
    differs_from_ordinary = _Field(np.bool_)
    """False if the loss equalled the ordinary estimator's in every replicate, as far as the sums show."""
    extreme_groups = _Field(np.int64)
    """For a user's estimator, the groups of replicates with the maximum and minimum sum, shape (..., 2)."""

    baseline_error = _Field(np.float64)
    """The standard error of the difference from the baseline estimator's risk."""
    baseline_error_inflation = _Field(np.float64)
    """The inflation of `baseline_error`, which is positive if a few replicates dominate the difference."""
    baseline_ratio_residual_error = _Field(np.float64)
    """The standard error of the ratio to the baseline estimator's risk, multiplied by that risk."""

    has_ordinary = _Field(np.bool_)
    """True if the row is compared with the ordinary estimator."""
    ordinary_risk = _Field(np.float64)
    """The known or simulated ordinary risk; NaN if there is no ordinary estimator."""

    # The standard errors and flag of the ordinary risk, the excess and the ratio risk / ordinary risk. These
    # seven fields are 0 unless the ordinary risk is simulated, as it is for a row with dropped replicates.
    ordinary_error = _Field(np.float64)
    ordinary_flag = _Field(np.int64)
    ordinary_error_inflation = _Field(np.float64)
    paired_excess_error = _Field(np.float64)
    paired_excess_error_inflation = _Field(np.float64)
    paired_excess_skewness = _Field(np.float64)
    paired_ratio_error = _Field(np.float64)

    incident_counts = _Field(np.int64)
    """The number of replicates with an incident of each `IncidentKind`, of shape (..., kinds)."""
    incident_groups = _Field(np.int16)
    """Groups of replicates that have distinct messages, of shape (..., kinds, INCIDENT_SAMPLE_SIZE)."""
    incident_group_weights = _Field(np.float64)
    """The number of the row's incidents that are in groups like each of `incident_groups`; 0 for padding."""
    dropped_count = _Field(np.int64)
    """The number of replicates that are excluded from the risk."""
    unpaired_count = _Field(np.int64)
    """The number of replicates that are dropped from the row or from its baseline."""
    paired_baseline_excess = _Field(np.float64)
    """If `unpaired_count` is positive, the mean difference from the baseline in the other replicates."""

    coordinate_risks = _Field(np.float64)
    """The risk of each coordinate, of shape (..., k); or (..., 0) if it is not requested."""
    metric_means = _Field(np.float64)
    """The means of the concatenated elements of all metrics, of shape (..., elements), in their units."""
    metric_errors = _Field(np.float64)
    """The standard errors of `metric_means`."""
    has_heavy_metric = _Field(np.bool_)
    """True if a few replicates dominate a scalar metric."""
    kept_values = _Field(np.float64)
    """The per-replicate loss and metrics, if requested, of shape (..., kept values, replicates)."""

    def __init__(self, records: RecordArray) -> None:
        self.records = records

    @classmethod
    def allocate(cls, shape: int | tuple[int, int], dtype: np.dtype[np.void]) -> Self:
        """Return zero-filled estimates with a `dtype` from `build_record_dtype`. `has_ordinary` is True."""
        estimates = cls(np.zeros(shape, dtype))
        estimates.has_ordinary = True
        return estimates

    @classmethod
    def from_row_bytes(cls, row_set: RowSet, rows: Sequence[bytes | None]) -> Self:
        """Rebuild read-only estimates from `get_row_bytes`. A row given as None is zero-filled."""
        dtype = build_record_dtype(row_set.problem, row_set.reports_coordinates, row_set.replicate_count)
        empty_row = bytes(dtype.itemsize)
        return cls(np.frombuffer(b"".join(row or empty_row for row in rows), dtype))

    def get_row_bytes(self, row: int | np.integer) -> bytes:
        """Return the binary form of one row, which only the same version of riskmc can read."""
        return bytes(self.records[row].tobytes())

    def select_rows(self, rows: slice | IntArray | BoolArray) -> RowEstimates:
        """Return the estimates of the given rows."""
        return RowEstimates(self.records[rows])

    def assign_rows(self, flat_indices: IntArray, source: RowEstimates) -> None:
        """Copy `source` to the rows at `flat_indices`, except `kept_values`, whose shape varies by job."""
        self.records.ravel()[_MERGED_FIELD_NAMES][flat_indices] = source.records[_MERGED_FIELD_NAMES]


_FIELDS = [field for field in vars(RowEstimates).values() if isinstance(field, _Field)]
_MERGED_FIELD_NAMES = [field.name for field in _FIELDS if field.name != "kept_values"]


@lru_cache(maxsize=64)
def _build_dtype(
    coordinate_count: int, metric_element_count: int, kept_shape: tuple[int, int]
) -> np.dtype[np.void]:
    """Return the structured dtype with these sizes of the array-valued fields."""
    shapes = {
        "control_slopes": (CONTROL_COUNT,),
        "extreme_groups": (2,),
        "incident_counts": (len(IncidentKind),),
        "incident_groups": (len(IncidentKind), INCIDENT_SAMPLE_SIZE),
        "incident_group_weights": (len(IncidentKind), INCIDENT_SAMPLE_SIZE),
        "coordinate_risks": (coordinate_count,),
        "metric_means": (metric_element_count,),
        "metric_errors": (metric_element_count,),
        "kept_values": kept_shape,
    }
    return np.dtype([(field.name, field.dtype, shapes.get(field.name, ())) for field in _FIELDS])


def build_record_dtype(
    problem: Problem, has_coordinate_risks: bool, replicate_count: int = 0
) -> np.dtype[np.void]:
    """Return the dtype of `RowEstimates.records`.

    Args:
        problem: The problem, which determines k, the metrics and whether per-replicate values are kept.
        has_coordinate_risks: Whether the risk of each coordinate is requested.
        replicate_count: The number of replicates in `kept_values`, if the problem keeps any.
    """
    return _build_dtype(
        problem.k if has_coordinate_risks else 0,
        sum(metric.size for metric in problem.metrics),
        (problem.kept_value_count, replicate_count if problem.keeps_replicates else 0),
    )
