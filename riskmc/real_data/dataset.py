"""A user's data set, its sampling model, and the complete cases that an estimator receives.

A row is a row of the user's input. A unit is one coordinate of the x that an estimator receives: a row with a
missing value gives no unit, and a row with the frequency weight w gives w units. A row's size is its exposure
or its number of trials. Its scale is its size if the model has sizes, and otherwise its standard error σ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.config import validation
from riskmc.config.estimator_context import EstimatorContext
from riskmc.config.noise import check_df, reject_unsupported_noise_keys
from riskmc.config.study import MAX_K
from riskmc.errors import (
    InsufficientDataError,
    RiskmcError,
    add_error_context,
    raise_if_any_invalid,
    truncate_text,
)
from riskmc.estimators.registry import get_builtin_estimators
from riskmc.models import DEFAULT_MODEL, get_models
from riskmc.models.base import EFFECT_FORMS_KEY, NOISE_DF_KEY, REGRESSORS_KEY, Batch, Model
from riskmc.models.counts import check_counts
from riskmc.models.covariates import build_effect_forms, build_regressors
from riskmc.models.data_function import MAX_DATA_MAGNITUDE
from riskmc.models.noise import Noise
from riskmc.models.vector import Vector
from riskmc.priors.variances import VariancePrior, fit_variance_prior
from riskmc.real_data.covariates import Covariate, reject_nested_covariates

type DatasetColumn = Literal["x", "scale", "sample_sizes", "weights"] | Covariate
"""One column of a `Dataset`: the name of a field, or a covariate."""


MIN_RELATIVE_SIGMA = 1e-14
"""The ratio of σ to |x| below which σ is 0, apart from rounding error."""

MAX_SAMPLE_SIZE = 1e15
"""The maximum number of observations behind one standard error."""


def _infer_model_name(scale_names: Sequence[str], estimator_name: object) -> str:
    """Return the model with a size in `scale_names`, else the estimator's first model, else the default."""
    for model in get_models().values():
        if model.exposure_or_trials_key in scale_names:
            return model.name
    estimator = get_builtin_estimators().get(estimator_name) if isinstance(estimator_name, str) else None
    if estimator and estimator.tags.models:
        return estimator.tags.models[0]
    return DEFAULT_MODEL


def resolve_model(
    model_name: str | None,
    *,
    scale_names: Sequence[str],
    df: object,
    has_sample_sizes: bool,
    estimator_name: object,
) -> Model:
    """Return the sampling model of a data set. Raise if it does not accept the given inputs.

    Args:
        model_name: The model that the user requested, or None to infer it.
        scale_names: The inputs that the user gave, among "sigma", "exposure" and "trials".
        df: The unvalidated degrees of freedom of an estimated σ, or None if σ is known.
        has_sample_sizes: True if the user gave the number of observations behind each standard error.
        estimator_name: The estimator's unvalidated `name`. Only the name of a built-in implies a model.
    """
    models = get_models()
    model_name = model_name or _infer_model_name(scale_names, estimator_name)
    model = models[validation.parse_choice("model", model_name, models)]
    if "sigma" in scale_names and not model.has_sigma:
        raise RiskmcError(
            f"the {model.name} model does not accept standard errors, because its mean determines its "
            "variance. Omit them."
        )
    reject_unsupported_noise_keys(model, scale_names if df is None else [*scale_names, "df"])
    if has_sample_sizes and not model.has_sigma:
        raise RiskmcError("sample sizes are for means. Give the sizes of counts as trials or exposures.")
    with add_error_context("df"):
        if has_sample_sizes and df is not None:
            raise RiskmcError("df is for one pooled variance, so it cannot be combined with sample sizes.")
        if (isinstance(df, str) and df.isidentifier()) or np.ndim(cast(ArrayLike, df)):
            raise RiskmcError(
                f'expected one number, for a pooled variance; got "{truncate_text(df)}". If each standard '
                "error comes from its own sample, use --sample-size COLUMN, or sample_size in Python."
            )
        validated_df = None if df is None else check_df(validation.parse_number(df))
        return model.with_inputs(model.exposure_or_trials_key in scale_names, validated_df)


@dataclass(frozen=True)
class CompleteCases:
    """The k units of a data set: its complete rows, each repeated as often as its frequency weight."""

    batch: Batch
    """The units as a batch of one replicate."""
    row_indices: IntArray
    """The row of the `Dataset` that each unit comes from, of shape (k,)."""
    design_columns: dict[str, FloatArray]
    """The numeric covariates and category indicators by name, each of shape (k,)."""

    @property
    def unit_count(self) -> int:
        return self.row_indices.size

    @cached_property
    def context(self) -> EstimatorContext:
        """The description of these data against which an estimator is configured."""
        batch = self.batch
        noise = Noise(batch.model, Vector.from_array(batch.arrays[batch.model.scale_name][0]))
        if not self.design_columns:
            return EstimatorContext(noise, is_real_data=True)
        covariate_count = batch.regressors.shape[1] - 1  # One regressor is the intercept.
        # Offer the covariates to an estimator as if a simulation's data function had returned them.
        return EstimatorContext(
            noise,
            returned_keys=("covariates",),
            covariate_count=covariate_count,
            has_random_effects=batch.has_random_effects,
            is_real_data=True,
        )


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The columns of a user's data. Each array has shape (rows,), with NaN for a missing value."""

    model: Model
    x: FloatArray
    scale: FloatArray
    """The standard errors, exposures or trials. All are 1 if the model takes none of those."""
    sample_sizes: FloatArray | None = None
    """The number of observations behind each standard error, or None if the standard errors are known."""
    noise_df: FloatArray | None = None
    """The degrees of freedom of the standard errors, once `moderate_sigma` has replaced `sample_sizes`."""
    covariates: Sequence[Covariate]
    weights: FloatArray | None
    """The frequency weights, or None if each row is one unit."""
    format_location: Callable[[DatasetColumn, int], str]
    """A function of a column and a row index that locates the cell in the user's input, for messages."""

    @property
    def row_count(self) -> int:
        return self.x.size

    @property
    def has_zero_size(self) -> BoolArray:
        """A mask of the rows whose x is not missing, but whose exposure or number of trials is 0."""
        return np.asarray((self.scale == 0) & self.model.has_exposures_or_trials & ~np.isnan(self.x))

    def validate(self) -> None:
        """Raise if a value is invalid for the model, with the location of the first such cell."""
        locate_x = partial(self.format_location, "x")
        self._check_magnitude(self.x, "x")
        self._check_scale()
        if self.sample_sizes is not None:
            is_invalid = ((self.sample_sizes < 1) | (self.sample_sizes > MAX_SAMPLE_SIZE)) & ~np.isnan(self.x)
            cause = f"is not a valid sample size; it must be from 1 to {MAX_SAMPLE_SIZE:g}. "
            cause += "If the row has no observations, leave its value blank, or exclude it with --where"
            raise_if_any_invalid(
                is_invalid, self.sample_sizes, cause, partial(self.format_location, "sample_sizes")
            )
        self.model.check_data(self.x, self.scale, locate_x)
        raise_if_any_invalid(
            self.has_zero_size & (self.x > 0), self.x, "is not a valid count for an exposure of 0", locate_x
        )
        for covariate in self.covariates:
            self._check_magnitude(covariate.values, covariate)
        if self.weights is not None:
            check_counts(self.weights, partial(self.format_location, "weights"))
            total_weight = np.nansum(self.weights)
            if total_weight > MAX_K:
                raise RiskmcError(f"the weights must sum to at most {MAX_K:,}; got {total_weight:,.0f}.")

    @property
    def _has_zero_sigma(self) -> BoolArray:
        """A mask of the rows whose standard error is 0, apart from rounding error."""
        return (self.scale >= 0) & (self.scale <= MIN_RELATIVE_SIGMA * abs(self.x)) & self.model.has_sigma

    def _check_scale(self) -> None:
        """Raise for an invalid scale. A σ of 0 is valid if there are sample sizes to moderate it."""
        locate_scale = partial(self.format_location, "scale")
        has_zero_sigma = self._has_zero_sigma
        if self.sample_sizes is None:
            cause = (
                "cannot be a standard error: it must be greater than 0, by more than rounding error. If it "
                "comes from a few equal observations, give their number with --sample-size, or sample_size "
                "in Python"
            )
            raise_if_any_invalid(has_zero_sigma, self.scale, cause, locate_scale)
        is_exempt = has_zero_sigma | self.has_zero_size | np.isnan(self.x)
        self.model.check_scale(np.where(is_exempt, np.nan, self.scale), locate_scale)

    def _check_magnitude(self, values: FloatArray, column: DatasetColumn) -> None:
        """Raise if the magnitude of a value in `column` exceeds MAX_DATA_MAGNITUDE."""
        cause = f"exceeds the maximum magnitude of {MAX_DATA_MAGNITUDE:g}"
        locate_row = partial(self.format_location, column)
        raise_if_any_invalid(abs(values) > MAX_DATA_MAGNITUDE, values, cause, locate_row)

    def select_rows(self, row_indices: IntArray) -> Dataset:
        """Return the rows at `row_indices`. Messages still locate each row in the original input."""
        return Dataset(
            model=self.model,
            x=self.x[row_indices],
            scale=self.scale[row_indices],
            sample_sizes=None if self.sample_sizes is None else self.sample_sizes[row_indices],
            noise_df=None if self.noise_df is None else self.noise_df[row_indices],
            covariates=[covariate.select_rows(row_indices) for covariate in self.covariates],
            weights=None if self.weights is None else self.weights[row_indices],
            format_location=lambda column, index: self.format_location(column, row_indices[index]),
        )

    @property
    def is_observed(self) -> BoolArray:
        """A mask of the rows that have a value, and a standard error or a positive size."""
        return np.asarray(~np.isnan(self.x) & ~np.isnan(self.scale) & ~self.has_zero_size)

    @property
    def is_predictable(self) -> BoolArray:
        """A mask of the rows that get their prior's mean: a size of 0, or covariates and no value."""
        return np.asarray(self.has_zero_size | (np.isnan(self.x) & bool(self.covariates)))

    def expand_rows(self, is_selected: BoolArray) -> IntArray:
        """Return the index of each selected row, as often as its frequency weight."""
        frequencies = 1 if self.weights is None else np.nan_to_num(self.weights).astype(np.int64)
        return np.repeat(np.arange(self.row_count), np.where(is_selected, frequencies, 0))

    def fit_variance_prior(self) -> VariancePrior | None:
        """Fit the distribution of the variances within rows, or return None if there are no sample sizes."""
        if self.sample_sizes is None:
            return None
        row_indices = self.expand_rows(self.is_observed & ~np.isnan(self.sample_sizes))
        sigma = np.where(self._has_zero_sigma, 0, self.scale)[row_indices]
        return fit_variance_prior(sigma, self.sample_sizes[row_indices])

    def moderate_sigma(self, prior: VariancePrior | None) -> Dataset:
        """Return the data set with the standard errors that `prior` moderates, or unchanged without one."""
        if prior is None or self.sample_sizes is None:
            return self
        sample_sizes = np.where(np.isnan(self.x), np.nan, self.sample_sizes)
        sigma = np.where(sample_sizes == 1, 0, self.scale)  # One observation has no standard error.
        return replace(
            self,
            scale=prior.moderate_sigma(sigma, sample_sizes),
            sample_sizes=None,
            noise_df=prior.compute_noise_df(sample_sizes),
        )

    def build_complete_cases(self) -> CompleteCases:
        """Drop the rows with a missing value or a size of 0, and expand the frequency weights."""
        is_complete = self.is_observed
        for covariate in self.covariates:
            is_complete &= ~np.isnan(covariate.values)
        row_indices = self.expand_rows(is_complete)
        if not row_indices.size:
            raise InsufficientDataError(
                "no row is usable: each has a missing value, or a size or weight of 0."
            )

        blocks = [covariate.build_design_columns(row_indices) for covariate in self.covariates]
        reject_nested_covariates(self.covariates, row_indices)
        design_columns = {name: column for block in blocks for name, column in block.items()}
        scale_arrays = self.model.build_scale_arrays(self.scale[None, row_indices])
        arrays = {"x": self.x[None, row_indices], **scale_arrays}
        if self.noise_df is not None:
            arrays[NOISE_DF_KEY] = self.noise_df[None, row_indices]
        if design_columns:
            descriptions = [f'covariate "{name}"' for name in design_columns]
            design = np.array([list(design_columns.values())])  # The shape is (1, columns, k).
            arrays[REGRESSORS_KEY] = build_regressors(design, descriptions)
            masks = [np.array([name in block for name in design_columns]) for block in blocks]
            arrays[EFFECT_FORMS_KEY] = build_effect_forms(design[0], arrays[REGRESSORS_KEY][0], masks)[None]
            arrays["covariates"] = design.transpose(0, 2, 1)
        return CompleteCases(Batch(self.model, arrays), row_indices, design_columns)
