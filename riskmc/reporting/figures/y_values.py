"""The y values of a risk plot: estimates, confidence bounds, exact values and the reference line.

`excess` is the risk minus that of the ordinary (unshrunk) estimator, and `risk_ratio` is their quotient.
`k` is the dimension, and a column whose name ends in `_se` is a standard error.
"""

from dataclasses import dataclass, replace

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.reporting.rows import ResultRows

ORDINARY_LABEL = "ordinary estimator"
RISK_COLUMNS = ("risk", "risk_ratio", "excess", "risk_per_coordinate")
"""The columns that are affine transforms of the risk."""
RISK_DIVISOR_COLUMNS = {"risk_ratio": "ordinary_risk"}
"""The column that divides the risk, for each quotient in `RISK_COLUMNS` but `risk_per_coordinate`."""
MIN_DIVISOR = 1e-300
NORMAL_CRITICAL_VALUE = 1.96
"""The half-width of a 95% confidence interval, in standard errors."""
ZERO_TOLERANCE = 1e-12
"""The fraction of the reference value up to which a y value is treated as rounding error."""


@dataclass(frozen=True)
class YValues:
    """The y coordinates of one column. Each array has one element per result row, NaN where missing."""

    column_name: str
    estimate: FloatArray
    low: FloatArray
    """The lower 95% confidence bound."""
    high: FloatArray
    """The upper 95% confidence bound."""
    exact: FloatArray
    """The value computed without simulation, which only RISK_COLUMNS have."""
    is_simulated: BoolArray
    reference: FloatArray
    """The value that the estimate is compared with, such as the ordinary risk or the nominal level."""
    reference_label: str

    def is_zero(self, values: FloatArray) -> BoolArray:
        """Return where `values`, of shape (..., row count), is at most zero, up to rounding error."""
        return values <= ZERO_TOLERANCE * np.nan_to_num(self.reference)

    def mask_zeros(self) -> YValues:
        """Return a copy with NaN in the rows whose value is zero, which a log scale cannot show."""
        is_zero = self.is_zero(self.estimate) | self.is_zero(self.exact)
        estimate, low, high, exact = np.where(
            is_zero, np.nan, [self.estimate, self.low, self.high, self.exact]
        )
        return replace(self, estimate=estimate, low=low, high=high, exact=exact)


def _compute_default_reference(rows: ResultRows, column_name: str) -> tuple[FloatArray, str]:
    """Return the values and the label of the default reference line for `column_name`."""
    ordinary_risk = rows.get_numbers("ordinary_risk")
    k = rows.get_numbers(rows.coordinate_count_column)
    match column_name:
        case "risk" | "exact_risk" | "risk_low" | "risk_high":
            return ordinary_risk, ORDINARY_LABEL
        case "excess" | "exact_excess":
            return np.zeros(rows.row_count), ORDINARY_LABEL
        case "risk_ratio":
            return np.ones(rows.row_count), ORDINARY_LABEL
        case "risk_per_coordinate":
            return ordinary_risk / k, ORDINARY_LABEL
        case "mse":  # Under squared loss, mse is risk / k.
            is_squared_loss = np.isclose(rows.get_numbers("mse") * k, rows.get_numbers("risk"), atol=0)
            return np.where(is_squared_loss, ordinary_risk / k, np.nan), ORDINARY_LABEL
        case "coordinate_risks" | "max_coordinate_risk":
            # Coordinates share one ordinary risk if σ is common and the data are not from a user's function
            # (`own_data`). The column `sigma` is null if σ differs between coordinates.
            may_differ = np.isnan(rows.get_numbers("sigma")) | rows.get_booleans("own_data")
            return np.where(may_differ, np.nan, ordinary_risk / k), ORDINARY_LABEL
        case "coverage" if "level" in rows:
            return rows.get_numbers("level"), "nominal level"
        case "baseline_excess":
            return np.zeros(rows.row_count), "baseline"
        case "baseline_ratio":
            return np.ones(rows.row_count), "baseline"
        case "bias":
            return np.zeros(rows.row_count), "no bias"
        case _:
            return np.full(rows.row_count, np.nan), ""


def compute_y_values(rows: ResultRows, column_name: str, reference: float | None = None) -> YValues:
    """Return the y coordinates for one column of a result table.

    Args:
        rows: The rows to plot.
        column_name: The column on the y axis.
        reference: The y value of the reference line, or None for the column's default.
    """
    estimate = rows.get_numbers(column_name)
    errors = rows.get_standard_errors(column_name)
    half_width = np.zeros(rows.row_count) if errors is None else NORMAL_CRITICAL_VALUE * np.nan_to_num(errors)
    low = estimate - half_width
    high = estimate + half_width
    exact = np.full(rows.row_count, np.nan)
    if column_name in RISK_COLUMNS:
        # Transform the table's interval for the risk, which extends further toward the longer tail.
        divisor_column = (RISK_DIVISOR_COLUMNS | {"risk_per_coordinate": rows.coordinate_count_column}).get(
            column_name
        )
        divisor = np.maximum(rows.get_numbers(divisor_column), MIN_DIVISOR) if divisor_column else 1
        with np.errstate(invalid="ignore"):
            transformed_bounds = [
                estimate + (rows.get_numbers(bound) - rows.get_numbers("risk")) / divisor
                for bound in ("risk_low", "risk_high")
            ]
        # If the ordinary risk is simulated too, on the same draws (paired), keep the symmetric interval.
        may_be_paired = column_name in ("risk_ratio", "excess") and "ordinary_risk_se" in rows
        is_paired = may_be_paired and rows.get_numbers("ordinary_risk_se") > 0
        low, high = np.where(is_paired, [low, high], transformed_bounds)
        exact = rows.get_numbers("exact_excess" if column_name == "excess" else "exact_risk") / divisor
    is_simulated = (rows.get_numbers("replicates") > 0) & (not column_name.startswith("exact_"))
    if reference is None:
        reference_values, reference_label = _compute_default_reference(rows, column_name)
    else:
        reference_values = np.full(rows.row_count, reference)
        reference_label = "reference"
    return YValues(column_name, estimate, low, high, exact, is_simulated, reference_values, reference_label)
