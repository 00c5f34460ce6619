"""The tests of `riskmc check` for rows whose random draws differ between two result tables, old and new.

The old table is `pairs.baseline`. In column names such as `baseline_excess`, the baseline is an estimator.

An estimate may change by a threshold times its standard error. A faulty row can have a very large standard
error, which would hide any change, so the standard errors (`_se`) and the diagnostic flags are tested too.
A verdict says whether an estimator is better than the ordinary one, x itself, whose risk is the *ordinary
risk*. Missing text, such as no flag, is "".
"""

from collections.abc import Iterator

import numpy as np

from riskmc.arrays import BoolArray, FloatArray
from riskmc.metrics.losses import LOSSES
from riskmc.results.paired_rows import NON_NULL_COLUMNS, ColumnCheck, PairedRows, is_close, to_vector
from riskmc.results.schema import INCIDENT_COUNT_COLUMNS, QUANTILE_COLUMN, QUANTILE_PROBABILITY_COLUMN
from riskmc.simulation.statistics.control_levels import CONTROL_LEVEL_NAMES

DETERMINISTIC_COLUMNS = ("exact_risk", "exact_excess", "baseline", "level", QUANTILE_PROBABILITY_COLUMN)
"""The columns that do not depend on the random draws."""
FINITE_COLUMNS = (
    "excess",
    "risk_low",
    "risk_high",
    "risk_ratio",
    "baseline_excess_se",
    "max_coordinate_risk",
)
"""The columns that are finite under every seed if they are finite under one."""
RARE_EVENT_FLAGS = ("rare_events", "rare_differences", "heavy_metric")
DECISIVE_VERDICTS = ("better", "worse")

BASE_ERROR_RATIO = 2
SMALL_SAMPLE_ERROR_RATIO = 40
"""At n replicates, the allowed ratio of new to old `risk_se` is BASE_ERROR_RATIO + this / √n."""
FLAGGED_ERROR_FACTOR = 10
"""The further factor by which the `risk_se` of a flagged row may grow."""
INCIDENT_RATE_MARGIN = 1.5
"""The addition to the threshold for a rate of failures or warnings, whose statistic is not normal near 0."""
COORDINATE_SD_FACTOR = 10
"""A loose bound on the sd of a coordinate's loss, as a multiple of its risk plus its ordinary risk."""


def _get_replicate_counts(pairs: PairedRows) -> tuple[FloatArray, FloatArray]:
    """Return the old and new replicate counts, with 1 in place of 0 for a row that is not simulated."""
    old_count, new_count = pairs.get_numbers("replicates")
    return np.maximum(old_count, 1), np.maximum(new_count, 1)


def _find_error_increases(pairs: PairedRows) -> BoolArray:
    """Return the rows whose `risk_se` grew by more than a change of seed and replicate count explains."""
    old_count, new_count = _get_replicate_counts(pairs)
    old_error, new_error = pairs.get_numbers("risk_se")
    flag_factor = np.where(pairs.get_objects("flags").new == "", 1, FLAGGED_ERROR_FACTOR)
    expected_error = old_error * np.sqrt(old_count / new_count) * flag_factor
    max_ratio = BASE_ERROR_RATIO + SMALL_SAMPLE_ERROR_RATIO / np.sqrt(np.minimum(old_count, new_count))
    return np.asarray(new_error > max_ratio * expected_error + pairs.risk_tolerance)


def _check_flags(pairs: PairedRows, has_error_increase: BoolArray) -> ColumnCheck:
    """Fail the rows that have a new flag, unless it is milder, due to chance, or absent from old releases."""
    old, new = pairs.get_objects("flags")
    old_count, new_count = pairs.get_numbers("replicates")
    has_rare_event_flag = np.isin(new, RARE_EVENT_FLAGS)
    # `few_replicates` describes the length of the run, and not the estimator.
    is_milder = np.isin(new, ("", "few_replicates")) | (has_rare_event_flag & (old == "heavy_tail"))

    # Events become rarer along a parameter sweep, or with fewer replicates. The grid point at which a flag
    # first appears varies with the seed. A sweep is the set of rows with one k, loss and estimator.
    sweeps = list(zip(*(pairs.get_objects(name).old for name in ("k", "loss", "estimator")), strict=True))
    flagged_sweeps = {sweep for sweep, flag in zip(sweeps, old, strict=True) if flag in RARE_EVENT_FLAGS}
    is_in_flagged_sweep = [sweep in flagged_sweeps for sweep in sweeps]
    is_by_chance = has_rare_event_flag & ((new_count < old_count) | is_in_flagged_sweep)

    # `excess_se` implies user-defined data or loss. Flags then come from the sample, not from an analysis of
    # the tails, and a heavy tail appears only in some samples.
    if "excess_se" in pairs.baseline.column_names:
        is_by_chance |= (pairs.get_objects("exact_risk").old == "") & ~has_error_increase

    # A rare failure occurs only under some seeds, and its flag hides others. Its rate is tested instead.
    is_by_chance |= (pairs.get_objects("on_error").old == "skip") & np.any(pairs.is_conditional, axis=0)

    # Old releases, whose random number stream has version 1, had no `rare_differences` flag and did not flag
    # the tails of built-in estimators.
    is_builtin = pairs.get_objects("builtin").new != ""
    is_flag_added_since_version_1 = (is_builtin & ~has_error_increase) | (new == "rare_differences")
    is_flag_added_since_version_1 &= pairs.get_numbers("stream").old == 1
    return ColumnCheck(
        "flags", (new != old) & ~(is_milder | is_by_chance | is_flag_added_since_version_1), old, new
    )


def _check_metric(pairs: PairedRows, column: str, thresholds: FloatArray) -> ColumnCheck:
    """Test each element of a metric, and report a vector by its element with the largest z-score."""
    old, new = pairs.get_objects(column)
    old_errors, new_errors = pairs.get_objects(f"{column}_se")
    tolerances = pairs.get_absolute_tolerance(column)
    is_changed = np.ones(old.size, bool)
    z_scores = np.full(old.size, np.nan)
    for row in range(old.size):
        old_vector = to_vector(old[row])
        new_vector = to_vector(new[row])
        reported_index = 0
        if old_vector.size == new_vector.size:
            standard_error = np.hypot(to_vector(old_errors[row]), to_vector(new_errors[row]))
            is_consistent = is_close(
                old_vector, new_vector, tolerances[row] + thresholds[row] * standard_error
            )
            if column == QUANTILE_COLUMN:  # A quantile too extreme for its sample has no error to test by.
                is_consistent |= np.isnan(standard_error) & np.isfinite(old_vector + new_vector)
            element_z_scores = (new_vector - old_vector) / standard_error
            magnitudes = np.nan_to_num(abs(element_z_scores), nan=np.inf)
            reported_index = int(np.where(is_consistent, -1, magnitudes).argmax())  # Failed elements first.
            is_changed[row] = not is_consistent.all()
            z_scores[row] = element_z_scores[reported_index]
        old[row] = old_vector[reported_index]
        new[row] = new_vector[reported_index]
    return ColumnCheck(column, is_changed, old, new, z_scores)


def _find_undefined_comparisons(pairs: PairedRows, column: str) -> BoolArray:
    """Return the rows in which `column` depends on an ordinary risk that only one table has.

    The ordinary risk is missing if a user-defined loss is undefined at the data x of some replicate.
    """
    old, new = pairs.get_numbers("ordinary_risk")
    is_user_loss = ~np.isin(pairs.get_objects("loss").old, list(LOSSES))
    is_comparison = column in ("ordinary_risk", "excess", "risk_ratio")
    return np.asarray((np.isnan(old) != np.isnan(new)) & is_user_loss & is_comparison)


def _check_estimate(pairs: PairedRows, column: str, thresholds: FloatArray) -> ColumnCheck:
    """Test the change in an estimate against the combined standard error."""
    old, new = pairs.get_numbers(column)
    standard_error = np.hypot(*pairs.get_numbers(f"{column}_se"))
    is_consistent = is_close(old, new, pairs.risk_tolerance + thresholds * standard_error)
    is_invalid = np.isnan(old + new + standard_error) & (column in NON_NULL_COLUMNS)
    is_changed = (~is_consistent | is_invalid) & ~_find_undefined_comparisons(pairs, column)
    return ColumnCheck(column, is_changed, old, new, (new - old) / standard_error)


def _check_standard_error(pairs: PairedRows, has_error_increase: BoolArray) -> ColumnCheck:
    """Fail the rows whose `risk_se` increased, unless they use fewer control variates than before."""
    # CONTROL_LEVEL_NAMES is ordered from fewest to most control variates. A missing value counts as "all".
    old_controls, new_controls = (
        np.array(
            [CONTROL_LEVEL_NAMES.index(level if level in CONTROL_LEVEL_NAMES else "all") for level in levels]
        )
        for levels in pairs.get_objects("controls")
    )
    old, new = pairs.get_numbers("risk_se")
    return ColumnCheck("risk_se", has_error_increase & (new_controls >= old_controls) & (old > 0), old, new)


def _check_verdict(pairs: PairedRows) -> ColumnCheck:
    """Fail the rows whose verdict changed from better to worse, or from worse to better."""
    old, new = pairs.get_objects("verdict")
    is_reversed = np.isin(old, DECISIVE_VERDICTS) & np.isin(new, DECISIVE_VERDICTS) & (old != new)
    return ColumnCheck("verdict", is_reversed, old, new)


def _check_coordinate_risks(pairs: PairedRows, thresholds: FloatArray) -> ColumnCheck:
    """Test the coordinates' risks in unflagged rows. They have no standard errors, so a bound is used."""
    old, new = pairs.get_objects("coordinate_risks")
    old_count, new_count = _get_replicate_counts(pairs)
    standard_errors_per_sd = np.sqrt(1 / old_count + 1 / new_count)
    is_changed = np.zeros(old.size, bool)
    for row in np.flatnonzero([bool(risks) for risks in old]):
        old_risks = np.array(old[row])
        new_risks = np.array(new[row] or [np.nan] * old_risks.size, float)
        sd_bounds = COORDINATE_SD_FACTOR * (old_risks + pairs.reference_risk[row] / old_risks.size) + 1e-300
        scaled_changes = np.nan_to_num(abs(new_risks - old_risks) / sd_bounds, nan=np.inf)
        is_changed[row] = scaled_changes.max() > thresholds[row] * standard_errors_per_sd[row]
        old[row] = old_risks[scaled_changes.argmax()]
        new[row] = new_risks[scaled_changes.argmax()]
    return ColumnCheck("coordinate_risks", is_changed & (pairs.get_objects("flags").old == ""), old, new)


def _check_finite(pairs: PairedRows, column: str) -> ColumnCheck:
    """Fail the rows in which `column` is no longer finite."""
    old, new = pairs.get_numbers(column)
    is_changed = np.isfinite(old) & ~np.isfinite(new) & ~_find_undefined_comparisons(pairs, column)
    return ColumnCheck(column, is_changed, old, new)


def _check_deterministic(pairs: PairedRows, column: str) -> ColumnCheck:
    """Check that `column` is equal in both tables. An exact value that the baseline lacks is not a change."""
    check = pairs.check_equal(column)
    if column.startswith("exact"):
        return check._replace(is_changed=check.is_changed & ~np.isnan(check.old))
    return check


def _check_incident_rate(pairs: PairedRows, column: str, thresholds: FloatArray) -> ColumnCheck:
    """Test the proportion of replicates with a failure or a warning, on a variance-stabilising scale."""
    old, new = pairs.get_numbers(column)
    old_count, new_count = _get_replicate_counts(pairs)
    change = np.arcsin(np.sqrt(np.nan_to_num(new) / new_count)) - np.arcsin(np.sqrt(old / old_count))
    standard_error = np.sqrt(1 / old_count + 1 / new_count) / 2
    z_scores = change / standard_error
    return ColumnCheck(column, abs(z_scores) > thresholds + INCIDENT_RATE_MARGIN, old, new, z_scores)


def _find_inestimable_rows(pairs: PairedRows, column: str) -> BoolArray:
    """Return the rows in which either table lacks `column` because too many replicates were dropped."""
    is_inestimable = np.zeros(pairs.risk_tolerance.size, bool)
    for risks, is_conditional in zip(pairs.get_numbers("risk"), pairs.is_conditional, strict=True):
        is_inestimable |= np.isnan(risks) & is_conditional
    if column.startswith("baseline_excess"):
        for differences, pair_counts, counts in zip(
            *map(pairs.get_numbers, ("baseline_excess", "baseline_replicates", "replicates")), strict=True
        ):
            is_inestimable |= np.isnan(differences) & (pair_counts < counts)
    if column.startswith("exact"):  # One failure, which may occur by chance, removes an exact risk.
        is_inestimable |= pairs.get_numbers("failures").new > 0
    return is_inestimable


def run_statistical_checks(pairs: PairedRows, thresholds: FloatArray) -> Iterator[ColumnCheck]:
    """Yield each check, in reporting order. `thresholds` is each row's allowed change in standard errors."""
    for column in INCIDENT_COUNT_COLUMNS:
        yield _check_incident_rate(pairs, column, thresholds)
    for check in _run_estimate_checks(pairs, thresholds):
        yield check._replace(is_changed=check.is_changed & ~_find_inestimable_rows(pairs, check.column))


def _run_estimate_checks(pairs: PairedRows, thresholds: FloatArray) -> Iterator[ColumnCheck]:
    """Yield the checks of every column but the counts of failures and warnings."""
    has_error_increase = _find_error_increases(pairs)
    yield _check_flags(pairs, has_error_increase)
    for column in pairs.metric_columns:
        yield _check_metric(pairs, column, thresholds)
    for column in pairs.estimate_columns:
        yield _check_estimate(pairs, column, thresholds)
    yield _check_standard_error(pairs, has_error_increase)
    yield _check_verdict(pairs)
    yield _check_coordinate_risks(pairs, thresholds)
    for column in FINITE_COLUMNS:
        yield _check_finite(pairs, column)
    for column in DETERMINISTIC_COLUMNS:
        if column in pairs.baseline.column_names:
            yield _check_deterministic(pairs, column)
    if "ordinary_risk" not in pairs.estimate_columns:
        yield pairs.check_equal("ordinary_risk")
