"""Reads and writes saved priors as JSON. docs/prior.md specifies the format."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError, add_error_context, truncate_text
from riskmc.io.names import normalize_name
from riskmc.io.writing.output_policy import OutputKind, open_output
from riskmc.priors.families import FAMILIES, NORMAL, Family
from riskmc.priors.inference import FixedPriorSet
from riskmc.priors.prior import Components, Prior
from riskmc.priors.size import VARIANCE_FUNCTIONS, SizeTrend
from riskmc.priors.variances import MAX_TREND, VariancePrior
from riskmc.real_data.covariate_encoding import CovariateEncoding, FittedCovariate
from riskmc.real_data.fitted_model import DataKind, FittedModel

FORMAT_NAME = "riskmc prior"
FORMAT_VERSION = 3
PRIOR_OUTPUT = OutputKind("a saved prior", (".json",))
MAX_FILE_BYTES = 2**30
WEIGHT_SUM_TOLERANCE = 1e-6
PRIOR_ROLES = tuple(field.name for field in fields(FixedPriorSet))
SCALAR_FIELDS = (
    "residual_variance",
    "variance_factor",
    "noise_error",
    "noise_error_limit",
    "null_weight",
    "total_size",
)

type JsonObject = Mapping[str, Any]


class GroupModel(NamedTuple):
    """The fit of one group of --by."""

    labels: Mapping[str, str]
    """The group's label in each column of --by. It is empty without --by."""
    model: FittedModel


type GroupKey = frozenset[tuple[str, str]]


def normalize_labels(labels: Mapping[str, str]) -> GroupKey:
    """Return a key for a group that does not depend on the order or the letter case of the columns."""
    return frozenset((normalize_name(column), label) for column, label in labels.items())


def index_models(groups: Sequence[GroupModel]) -> dict[GroupKey, FittedModel]:
    """Return the models by the `normalize_labels` of their groups."""
    return {normalize_labels(labels): model for labels, model in groups}


def _encode_prior(prior: Prior) -> JsonObject:
    trend = prior.trend
    return {
        **{name: values.tolist() for name, values in prior.components._asdict().items()},
        "coefficients": prior.coefficients.tolist(),
        "covariance": prior.covariance.tolist(),
        "variance_function": trend.variance_function.name,
        "size_limits": list(trend.limits),
        "knots": trend.knots.tolist(),
        "scale_exponent": trend.scale_exponent,
        "reweights_outliers": prior.reweights_outliers,
        **{name: getattr(prior, name) for name in SCALAR_FIELDS},
    }


def _encode_group(group: GroupModel) -> JsonObject:
    model = group.model
    priors = {role: getattr(model.priors, role) for role in PRIOR_ROLES}
    return {
        "group": group.labels,
        "estimator": model.estimator,
        # JSON has no infinity, which is the shape of a gamma prior without variance.
        "fitted": {
            name: value if math.isfinite(value) else str(value) for name, value in model.fitted.items()
        },
        "model": model.data_kind.model_name,
        "has_sizes": model.data_kind.has_sizes,
        "scale": model.scale_name,
        "covariates": [covariate._asdict() for covariate in model.encoding.covariates],
        "covariate_means": model.encoding.means.tolist(),
        "covariate_matrix": model.encoding.matrix.tolist(),
        "max_residual": model.max_residual,
        "variance_prior": model.variance_prior and model.variance_prior._asdict(),
        "priors": {role: prior and _encode_prior(prior) for role, prior in priors.items()},
    }


def write_prior_file(path: Path, groups: Sequence[GroupModel], input_paths: Collection[Path]) -> None:
    """Save fits, under the output policy.

    Args:
        path: The output path, which ends in .json.
        groups: One fit, or one for each group.
        input_paths: The files that the fits were computed from.
    """
    document = {
        "format": FORMAT_NAME,
        "format_version": FORMAT_VERSION,
        "fits": list(map(_encode_group, groups)),
    }
    with open_output(path, PRIOR_OUTPUT, input_paths) as file:
        file.write(json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")


def _require(condition: object, key: str) -> None:
    if not condition:
        raise ValueError(f'"{key}" is invalid')


def _read_array(fields: JsonObject, key: str, *shape: int) -> FloatArray:
    """Return an array of finite numbers that has the given shape, in which −1 is any length."""
    values = np.array(fields[key])
    if 0 in shape and not values.size:
        return np.empty(shape)
    has_shape = values.ndim == len(shape) and all(
        n in (-1, m) for n, m in zip(shape, values.shape, strict=True)
    )
    _require(has_shape and values.dtype.kind in "if" and np.isfinite(values).all(), key)
    return values.astype(float)


def _read_typed[Value](fields: JsonObject, key: str, value_type: type[Value]) -> Value:
    value: Value = fields[key]
    _require(isinstance(value, value_type), key)
    return value


def _decode_trend(fields: JsonObject) -> SizeTrend:
    lower, upper = _read_array(fields, "size_limits", 2).tolist()
    knots = _read_array(fields, "knots", -1)
    _require(lower <= upper, "size_limits")
    _require(knots.size != 1 and (np.diff(knots) > 0).all(), "knots")
    _require(_read_typed(fields, "variance_function", str) in VARIANCE_FUNCTIONS, "variance_function")
    return SizeTrend(
        variance_function=VARIANCE_FUNCTIONS[fields["variance_function"]],
        limits=(lower, upper),
        knots=knots,
        scale_exponent=float(_read_array(fields, "scale_exponent")),
    )


def _decode_prior(fields: JsonObject, family: Family, slope_count: int) -> Prior:
    weights = _read_array(fields, "weights", -1)
    spreads = _read_array(fields, "spreads", weights.size)
    _require((weights >= 0).all() and abs(weights.sum() - 1) < WEIGHT_SUM_TOLERANCE, "weights")
    _require((spreads >= 0).all() and (family is NORMAL or spreads.all()), "spreads")
    scalars = {name: float(_read_array(fields, name)) for name in SCALAR_FIELDS}
    for name, value in scalars.items():
        _require(value >= 0, name)
    _require(scalars["null_weight"] <= (1 if family is NORMAL else 0), "null_weight")
    _require(family is not NORMAL or not scalars["total_size"], "total_size")
    trend = _decode_trend(fields)
    coefficient_count = 1 + slope_count + max(trend.knots.size - 1, 0)
    return Prior(
        family=family,
        components=Components(weights, _read_array(fields, "locations", weights.size), spreads),
        coefficients=_read_array(fields, "coefficients", coefficient_count),
        covariance=_read_array(fields, "covariance", coefficient_count, coefficient_count),
        trend=trend,
        reweights_outliers=_read_typed(fields, "reweights_outliers", bool),
        **scalars,
    )


def _decode_covariate(fields: JsonObject) -> FittedCovariate:
    levels = fields["levels"] and list(map(str, fields["levels"]))
    limits = fields["limits"] and _read_array(fields, "limits", 2).tolist()
    return FittedCovariate(_read_typed(fields, "name", str), levels, limits)


def _decode_encoding(fields: JsonObject) -> CovariateEncoding:
    covariates = list(map(_decode_covariate, fields["covariates"]))
    column_count = sum(covariate.column_count for covariate in covariates)
    means = _read_array(fields, "covariate_means", column_count)
    return CovariateEncoding(
        covariates, means, _read_array(fields, "covariate_matrix", column_count, column_count and -1)
    )


def _decode_variance_prior(fields: JsonObject | None) -> VariancePrior | None:
    if fields is None:
        return None
    prior = VariancePrior(*(float(_read_array(fields, name)) for name in VariancePrior._fields))
    _require(prior.variance > 0 and prior.df > 0 and 0 <= prior.trend <= MAX_TREND, "variance_prior")
    return prior


def _decode_group(fields: JsonObject) -> GroupModel:
    _require(_read_typed(fields, "model", str) in FAMILIES, "model")
    encoding = _decode_encoding(fields)
    priors: dict[str, Prior | None] = dict.fromkeys(PRIOR_ROLES)
    for role in PRIOR_ROLES:
        if fields["priors"][role] is not None:
            priors[role] = _decode_prior(
                fields["priors"][role], FAMILIES[fields["model"]], encoding.matrix.shape[1]
            )
    _require(priors["estimation"], "estimation")
    model = FittedModel(
        estimator=_read_typed(fields, "estimator", str),
        fitted={name: float(value) for name, value in _read_typed(fields, "fitted", dict).items()},
        data_kind=DataKind(fields["model"], _read_typed(fields, "has_sizes", bool)),
        scale_name=_read_typed(fields, "scale", str),
        encoding=encoding,
        priors=FixedPriorSet(**priors),
        variance_prior=_decode_variance_prior(fields["variance_prior"]),
        max_residual=float(_read_array(fields, "max_residual")),
    )
    return GroupModel({name: str(label) for name, label in _read_typed(fields, "group", dict).items()}, model)


def _migrate_from_format_1(document: JsonObject) -> None:
    """Add the keys that format 1 lacks, with the values that disable their features."""
    for fit in document["fits"]:
        for covariate in fit["covariates"]:
            covariate["limits"] = None
        for role in PRIOR_ROLES:
            if prior := fit["priors"][role]:
                prior["total_size"] = 0


def _migrate_from_format_2(document: JsonObject) -> None:
    """Add the keys that format 2 lacks, with the values that disable their features."""
    for fit in document["fits"]:
        fit["variance_prior"] = None
        for role in PRIOR_ROLES:
            if prior := fit["priors"][role]:
                prior["noise_error_limit"] = 0
                prior["reweights_outliers"] = False


def _read_document(path: Path) -> JsonObject:
    """Return the JSON object of a saved prior whose version is supported."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise RiskmcError(f"a saved prior is at most {MAX_FILE_BYTES:,} bytes.")
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise RiskmcError(f"cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise RiskmcError(f"is not valid JSON ({error}). Expected a file from --save-prior.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise RiskmcError("is not a saved prior. Expected a file from --save-prior or Fit.save.")
    if document.get("format_version") not in range(1, FORMAT_VERSION + 1):
        version = truncate_text(repr(document.get("format_version")))
        raise RiskmcError(
            f"has format_version {version}; this riskmc reads 1 to {FORMAT_VERSION}. Upgrade riskmc."
        )
    return document


def read_prior_file(path: Path) -> list[GroupModel]:
    """Load and validate the fits of a saved prior."""
    with add_error_context(path):
        document = _read_document(path)
        try:
            for migrate in (_migrate_from_format_1, _migrate_from_format_2)[document["format_version"] - 1 :]:
                migrate(document)
            groups = [_decode_group(fields) for fields in document["fits"]]
            _require(
                groups and all(group.labels.keys() == groups[0].labels.keys() for group in groups), "fits"
            )
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = (
                f"the key {error} is missing" if isinstance(error, KeyError) else truncate_text(str(error))
            )
            raise RiskmcError(f"the saved prior is damaged: {cause}. Save it again.") from None
    return groups
