"""Declares the names and types of a result table's columns. docs/tables.md explains them.

A row holds the risk of one estimator at one θ. The ordinary estimator is X, divided by any exposures or
trials. `_se` is a standard error. "Followed by" marks where undeclared, study-specific columns are inserted.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa

FORMAT_VERSION = 1
METADATA_KEY = b"riskmc"
"""The schema metadata key of the provenance, a JSON object:
format_version, stream_version, config, plugins (digests of user code), formulas, versions, seconds, etc."""

TEXT = pa.string()
NUMBER = pa.float64()
INTEGER = pa.int64()

COLUMNS = {
    "model": TEXT,
    "k": INTEGER,  # the config's k: the dimension of θ, unless the table has `entries`
    "loss": TEXT,
    "sigma": NUMBER,  # the common noise sd; null for count data and for unequal variances
    "sigmas": TEXT,  # a label of the other noise parameters, "trials=20"; followed by NOISE_COLUMNS
    "theta": TEXT,  # a label, as in the config: "spike(norm=2.5)", "sparse(count=k/10, value=3)"
    "theta_shape": TEXT,  # the name of the pattern or prior: "spike", "sparse"
    "theta_draw": TEXT,  # "fixed"; or, for a prior, "redrawn" in each replicate (Bayes risk) or drawn "once"
    "theta_norm": NUMBER,  # null if redrawn
    "theta_total": NUMBER,  # Σθ; null if redrawn; followed by the other theta_<parameter> columns
    "estimator": TEXT,
    "params": TEXT,  # a label, as in the config: "c=k-2", "tau=1, mean=0"
    "c": NUMBER,  # the shrinkage constant, or null; followed by the estimators' other parameters
    "replicates": INTEGER,  # 0 if not simulated
    "seed": INTEGER,
    "method": TEXT,  # "sufficient" (sufficient statistics drawn), "full" (all coordinates drawn) or "exact"
    "stream": INTEGER,  # the version of the random number stream
    "risk": NUMBER,  # may be inf
    "risk_se": NUMBER,  # 0 if not simulated
    "risk_low": NUMBER,  # with risk_high, a 95% confidence interval
    "risk_high": NUMBER,
    "exact_risk": NUMBER,  # null where none is known
    "exact_excess": NUMBER,  # exact_risk − ordinary_risk
    "ordinary_risk": NUMBER,
    "excess": NUMBER,  # risk − ordinary_risk
    "risk_ratio": NUMBER,  # risk / ordinary_risk
    "verdict": TEXT,  # the sign of `excess`: "better", "worse", "tie" (exactly equal) or "unresolved"
    "flags": TEXT,  # the name of the most severe DiagnosticFlag; else empty
}
"""The columns that every table has, in order."""

STRUCTURED_COLUMNS = {
    "sigmas": "structured_sigmas",
    "theta": "structured_theta",
    "params": "structured_params",
    "baseline": "structured_baseline",
}
"""The column that stores the parameters of each label column, as a JSON object: {"c": "k-2", "tau": "1"}.

An Arrow map would break the CSV writers of pyarrow and polars, and `drop_duplicates` in pandas.
"""

INCIDENT_COUNT_COLUMNS = ("failures", "warnings")
INCIDENT_MESSAGE_COLUMNS = ("failure_messages", "warning_messages")
"""The columns of each kind of incident, in the order of `IncidentKind`."""

QUANTILE_COLUMN = "loss_quantiles"
"""The quantiles of the loss. Like a metric, it is undeclared and has a column `<name>_se`."""
QUANTILE_PROBABILITY_COLUMN = "loss_quantile_probabilities"
TIMING_METRIC = "seconds"
"""The one result that the config does not determine."""

OPTIONAL_COLUMNS = {
    "entries": INTEGER,  # the number of entries of θ; present if any θ has several axes
    "builtin": TEXT,  # the name of the built-in estimator, whatever its label; else empty
    "oracle": pa.bool_(),  # whether the estimator reads θ, or its table has oracle = true
    "controls": TEXT,  # the set of control variates used: the name of a ControlLevel, in lower case
    "on_error": TEXT,  # "stop", "skip" or "ordinary"; present with the next four if a row can fail or warn
    "failures": INTEGER,  # the number of replicates that were dropped, or given the ordinary estimate
    "warnings": INTEGER,  # the number of replicates in which the estimator raised a warning
    "failure_messages": TEXT,  # the commonest messages, as a JSON list of `IncidentMessage` objects
    "warning_messages": TEXT,
    "own_data": pa.bool_(),  # whether a user's function generated the data; present with the next three
    "ordinary_risk_se": NUMBER,
    "excess_se": NUMBER,
    "risk_ratio_se": NUMBER,
    "level": NUMBER,  # the nominal level of estimators' intervals; present if the study has metrics
    "baseline": TEXT,  # the label of the estimator that the config selects for paired comparison
    "baseline_excess": NUMBER,  # risk − the risk of that estimator
    "baseline_excess_se": NUMBER,
    "baseline_replicates": INTEGER,  # the replicates that both rows have; present with on_error = "skip"
    "coordinate_risks": pa.list_(NUMBER),
    "max_coordinate_risk": NUMBER,
    QUANTILE_PROBABILITY_COLUMN: pa.list_(NUMBER),  # the config's `quantiles`
    "worst_theta": pa.list_(NUMBER),  # the θ with the largest risk_ratio that `riskmc worst` found
    **dict.fromkeys(STRUCTURED_COLUMNS.values(), TEXT),
}
"""The columns that only some studies need, or that tables from earlier releases lack."""

DECLARED_COLUMNS = COLUMNS | OPTIONAL_COLUMNS

REPLICATE_COLUMNS = ("replicate", "loss_value")
"""The columns, after the identifying ones, of the per-replicate file that the config key `keep` names."""

KEY_COLUMNS = ("model", "k", "loss", "sigma", "sigmas", "theta", "estimator", "params")
"""The columns that together identify a row."""

NOISE_COLUMNS = ("trials", "exposure", "df")
"""Columns for the noise parameters in `sigmas`. A `df` column with no df in `sigmas` is an estimator's."""


def find_metric_columns(column_names: Sequence[str]) -> list[str]:
    """Return the columns that hold a metric's mean: undeclared ones that have a `<name>_se` column."""
    undeclared = [name for name in column_names if name not in DECLARED_COLUMNS]
    return [name for name in undeclared if f"{name}_se" in undeclared]


def get_estimate_column(column: str, metric_columns: Collection[str]) -> str:
    """Return the column whose standard error `column` is, or else itself. A metric's name may end in _se."""
    return column if column in metric_columns else column.removesuffix("_se")


def is_search_table(table: pa.Table) -> bool:
    """Return whether `riskmc worst` produced `table`, so that θ is a result and differs by estimator."""
    return "worst_theta" in table.column_names
