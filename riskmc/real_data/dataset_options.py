"""The command-line options that state which columns of a file form a data set, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass

from riskmc.errors import RiskmcError
from riskmc.models.base import SIZE_NAMES, Model
from riskmc.real_data.dataset import resolve_model
from riskmc.real_data.transforms import IDENTITY, LOG, LOGIT, LOGIT_PERCENT, Transform


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The unparsed options of `shrink` and `compare` that describe the data. None means not given.

    The field names are public: they are the command-line flags. Each field that has no docstring refers to
    columns. A column is given by name or by number from 1.
    """

    value: str | None
    """The column of estimates or counts to shrink."""
    se: str | None
    variance: str | None
    sd: str | None
    """The column of standard deviations of the observations of which each value is the mean."""
    sample_size: str | None
    """The column of the numbers of those observations."""
    sigma: str | None
    """One standard error for all rows, as a number or an expression."""
    low: str | None
    high: str | None
    margin: str | None
    """The column of margins of error: the half-widths of confidence intervals, in the units of `value`."""
    level: str | None
    """The confidence level of `low` and `high`, or of `margin`, which replace standard errors."""
    p_value: str | None
    """The column of two-sided p-values, for the null that the transformed value is 0."""
    log: bool | None
    """True for --log, and False for --no-log."""
    logit: bool
    """True if the values are proportions to be shrunk as logits."""
    logit_percent: bool
    """True if the values are percentages to be shrunk as logits."""
    df: str | None
    """The degrees of freedom of the pooled variance estimate, if σ is not known."""
    exposure: str | None
    trials: str | None
    weight: str | None
    """The column of frequency weights."""
    covariate: Sequence[str]
    category: Sequence[str]
    """The covariate columns to treat as categorical, even if they contain numbers."""
    by: Sequence[str]
    """The columns whose labels divide the rows into groups that are fitted separately."""
    model: str | None
    """The name of the sampling model."""

    @property
    def scale_column(self) -> str | None:
        """The column from which each row's σ, exposure or trials are read. For bounds, it is `low`."""
        sigma_column = self.se or self.variance or self.sd or self.low or self.margin or self.p_value
        return sigma_column or self.exposure or self.trials

    @property
    def auxiliary_numeric_columns(self) -> list[str]:
        """The columns that must contain numbers, other than `value`."""
        sigma_columns = (self.se, self.variance, self.sd, self.low, self.high, self.margin, self.p_value)
        columns = (*sigma_columns, self.sample_size, self.exposure, self.trials, self.weight)
        return [column for column in columns if column]

    @property
    def label_columns(self) -> list[str]:
        """The columns that may contain text."""
        return [*self.covariate, *self.category, *self.by]

    def get_stated_transform(self) -> Transform | None:
        """Return the transform that the flags state, or None if they state none."""
        flags = {LOG: self.log, LOGIT: self.logit, LOGIT_PERCENT: self.logit_percent}
        transforms = [transform for transform, is_set in flags.items() if is_set]
        if len(transforms) > 1:
            raise RiskmcError("--log, --logit and --logit-percent are mutually exclusive. Specify only one.")
        if transforms:
            return transforms[0]
        return IDENTITY if self.log is False else None

    def get_transform(self) -> Transform:
        """Return the stated transform, or else the identity."""
        return self.get_stated_transform() or IDENTITY

    def _list_scale_names(self) -> list[str]:
        """Return the inputs among "sigma", "exposure" and "trials" that the options provide."""
        other_options = (self.sigma, self.low or self.high, self.margin, self.p_value)
        sigma_sources = [text for text in (self.se, self.variance, self.sd, *other_options) if text]
        if len(sigma_sources) > 1:
            raise RiskmcError(
                "--se, --variance, --sd, --sigma, --margin, --p-value and --low with --high are mutually "
                "exclusive. Specify only one."
            )
        if self.sd and not self.sample_size:
            raise RiskmcError("--sd requires --sample-size COLUMN. For standard errors, use --se.")
        if self.sample_size and any(other_options):
            raise RiskmcError("--sample-size requires --sd, --se or --variance.")
        if bool(self.low) != bool(self.high):
            raise RiskmcError("--low and --high must be specified together.")
        if self.level and not (self.low or self.margin):
            raise RiskmcError("--level requires --low and --high, or --margin.")
        size_names = [name for name in SIZE_NAMES if getattr(self, name)]
        return ["sigma", *size_names] if sigma_sources else size_names

    def _reject_unsupported_transform(self, transform: Transform) -> None:
        """Raise if --margin or --p-value does not determine a standard error on the scale of `transform`."""
        if self.margin and transform is not IDENTITY:
            raise RiskmcError(
                f"--margin is not supported with {transform.flag}: a margin of error describes an interval "
                f"that is symmetric on the linear scale, not the {transform.scale_name} scale. Omit "
                f"{transform.flag}, or specify the standard errors of the {transform.scale_name}s with --se."
            )
        if self.p_value and transform not in (IDENTITY, LOG):
            raise RiskmcError(
                f"--p-value is not supported with {transform.flag}, because {transform.data_description} "
                "have no standard null value. Specify --low and --high, or the counts with --trials."
            )

    def resolve_model(self, estimator_name: object) -> Model:
        """Return the model that the options, or a built-in's `estimator_name`, imply. Raise on a conflict."""
        scale_names = self._list_scale_names()
        model = resolve_model(
            self.model,
            scale_names=scale_names,
            df=self.df,
            has_sample_sizes=bool(self.sample_size),
            estimator_name=estimator_name,
        )
        requires_scale = model.scale_name in model.noise_config_keys  # It requires σ, exposures or trials.
        if requires_scale and not scale_names:
            if model.has_sigma:
                raise RiskmcError(
                    "standard errors are required. Specify --se COLUMN, --variance COLUMN, --sd with "
                    "--sample-size, --low and --high, --margin COLUMN, --p-value COLUMN, or --sigma NUMBER "
                    "(1 for z-values). For counts, specify --model poisson, --exposure or --trials."
                )
            raise RiskmcError(f"the {model.name} model requires --{model.scale_name} COLUMN.")
        transform = self.get_transform()
        if transform is not IDENTITY and not model.has_sigma:
            raise RiskmcError(
                f"{transform.flag} requires {transform.data_description} with standard errors or confidence "
                "bounds; it does not apply to counts."
            )
        self._reject_unsupported_transform(transform)
        if not self.value and (self.auxiliary_numeric_columns or self.label_columns):
            raise RiskmcError(
                "--value, the column of estimates or counts, is required when any other column is specified."
            )
        return model
