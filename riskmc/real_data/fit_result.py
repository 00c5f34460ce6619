"""The results of `riskmc.fit` and `riskmc.load_fit`, and the application of a fit to new rows."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from riskmc.arrays import FloatArray
from riskmc.config import validation
from riskmc.errors import InsufficientDataError, RiskmcError, logger, truncate_text
from riskmc.estimators.base import DEFAULT_LEVEL
from riskmc.priors.inference import PriorSet, compute_intervals
from riskmc.priors.posterior import Posterior
from riskmc.real_data.array_inputs import convert_to_floats
from riskmc.real_data.dataset import Dataset
from riskmc.real_data.fitted_model import FittedModel, find_shifts, select_units
from riskmc.real_data.prior_file import (
    GroupModel,
    index_models,
    normalize_labels,
    read_prior_file,
    write_prior_file,
)
from riskmc.real_data.python_input import broadcast_to_rows, build_dataset
from riskmc.real_data.row_posterior import RowPosterior, use_all_cores
lazy from riskmc.real_data.study_design import StudyDesign, build_study_design
lazy from riskmc.real_data.study_file import write_study

MAX_SAMPLE_VALUE_COUNT = 10**9
"""The limit on the number of draws times the number of rows."""


def parse_optional_level(level: object) -> float | None:
    """Validate the argument `level`."""
    with validation.add_key_context("level", level):
        return None if level is None else validation.parse_level(level)


def parse_fraction(value: object) -> float:
    """Return a probability or a share, which is strictly between 0 and 1."""
    fraction = validation.parse_number(value)
    if not 0 < fraction < 1:
        raise RiskmcError(f"expected a fraction between 0 and 1, such as 0.1 for a tenth; got {fraction:g}.")
    return fraction


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedFit:
    """A fitted prior, which can be applied to new rows. `riskmc.load_fit` returns one."""

    estimator: str
    """The name of the estimator that was applied. For `auto`, this is the one that it selected."""
    _get_fitted: Callable[[], dict[str, float]] = field(repr=False)
    _get_model: Callable[[], FittedModel] = field(repr=False)

    @property
    def fitted(self) -> dict[str, float]:
        """The estimator's parameters and fitted quantities, such as the prior's variance `A`."""
        return self._get_fitted()

    @cached_property
    def _model(self) -> FittedModel:
        """The priors. It is an error if the estimates are not posterior means."""
        return self._get_model()

    def predict(
        self,
        x: ArrayLike,
        sigma: ArrayLike | None = None,
        *,
        level: float | None = DEFAULT_LEVEL,
        sample_size: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
        covariates: object = None,
        scale: str = "linear",
    ) -> Fit:
        """Apply the fitted prior to new rows, without refitting it.

        The arguments that are not listed here are those of `riskmc.fit`, and of the same kind as in the fit.

        Args:
            scale: The scale that `x` and `sigma` are already on. A prior that `riskmc shrink --log` saved
                requires "log", and likewise "logit".
        """
        has_scale = not (sigma is None and exposure is None and trials is None)
        dataset = build_dataset(
            x,
            sigma=sigma,
            sample_size=sample_size,
            exposure=exposure,
            trials=trials,
            covariates=covariates,
            df=None,
            weights=None,
            model_name=None if has_scale else self._model.data_kind.model_name,
            estimator_name=None,
        )
        return apply_model(self._model, dataset, scale, parse_optional_level(level))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the prior to a .json file, for `riskmc.load_fit` or `riskmc shrink --prior`."""
        with use_all_cores():
            write_prior_file(Path(path), [GroupModel({}, self._model)], ())


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(SavedFit):
    """The result of `riskmc.fit`. Each array has one entry per row, and NaN for a row with no estimate.

    The posterior summaries require an estimator that has a prior. θ is a row's true value.
    """

    reason: str
    """Sentences that say what `auto` selected, what `location_scale` fitted, and which categories are small
    or covariates outlying. It is empty if none of those applies."""
    unit_count: int
    """The number of units in the fit: the complete rows, counted with their frequency weights."""
    estimate: FloatArray
    low: FloatArray | None
    """The lower bounds of the intervals, or None if `level` is None."""
    high: FloatArray | None
    """The upper bounds of the intervals, or None if `level` is None."""
    moderated_se: FloatArray | None
    """The standard errors that the estimator received, or None without sample sizes."""
    input_paths: frozenset[Path] = field(default=frozenset(), repr=False)
    """The files that the estimator has read."""
    _get_posterior: Callable[[], RowPosterior] = field(repr=False)

    @cached_property
    def _posterior(self) -> RowPosterior:
        return self._get_posterior()

    @cached_property
    def sd(self) -> FloatArray:
        """The posterior standard deviation of θ."""
        return self._posterior.compute_sd()

    @cached_property
    def lfsr(self) -> FloatArray:
        """The local false sign rate: the probability that θ is 0, or does not have its more probable sign."""
        return self._posterior.compute_lfsr()

    @cached_property
    def svalue(self) -> FloatArray:
        """The mean `lfsr` of the rows whose `lfsr` is at most this row's."""
        return self._posterior.compute_svalue()

    @cached_property
    def lfdr(self) -> FloatArray:
        """The local false discovery rate of `ash`: the probability that θ is 0."""
        return self._posterior.compute_lfdr()

    @cached_property
    def qvalue(self) -> FloatArray:
        """The mean `lfdr` of the rows whose `lfdr` is at most this row's."""
        return self._posterior.compute_qvalue()

    @cached_property
    def rank(self) -> FloatArray:
        """The expected rank of θ, where the largest has the rank 1."""
        return self._posterior.compute_rank()

    def _convert_thresholds(self, t: ArrayLike) -> FloatArray:
        return broadcast_to_rows("t", convert_to_floats("t", t), self.estimate.size)

    def cdf(self, t: ArrayLike) -> FloatArray:
        """Return P(θ ≤ t), where `t` is one number or one for each row."""
        return self._posterior.compute_cdf(self._convert_thresholds(t))

    def prob_above(self, t: ArrayLike) -> FloatArray:
        """Return P(θ > t), where `t` is one number or one for each row."""
        return self._posterior.compute_sf(self._convert_thresholds(t))

    def quantile(self, q: float) -> FloatArray:
        """Return the posterior quantile of θ at the probability `q`."""
        with validation.add_key_context("q", q):
            probability = parse_fraction(q)
        return self._posterior.compute_quantile(probability)

    def prob_top(self, share: float) -> FloatArray:
        """Return the probability that θ is among the largest `share` of the rows, such as 0.1."""
        with validation.add_key_context("share", share):
            fraction = parse_fraction(share)
        return self._posterior.compute_extreme_probabilities(fraction, is_top=True)

    def prob_bottom(self, share: float) -> FloatArray:
        """Return the probability that θ is among the smallest `share` of the rows, such as 0.1."""
        with validation.add_key_context("share", share):
            fraction = parse_fraction(share)
        return self._posterior.compute_extreme_probabilities(fraction, is_top=False)

    def sample(self, count: int, rng: np.random.Generator | int | None = None) -> FloatArray:
        """Return `count` posterior draws of θ, of shape (count, rows). `rng` is a generator or a seed."""
        with validation.add_key_context("count", count):
            max_count = max(MAX_SAMPLE_VALUE_COUNT // max(self.unit_count, self.estimate.size), 1)
            draw_count = validation.check_integer(validation.parse_number(count), 1, max_count)
        return self._posterior.draw(draw_count, np.random.default_rng(rng))

    def save_study(self, path: str | os.PathLike[str]) -> None:
        """Write a study of data like these to a .toml file for `riskmc.run`, with two files beside it."""
        write_study(Path(path), design_study(self), ())


def get_fitted_model(fit: SavedFit) -> FittedModel:
    """Return the priors of a fit. It is not a method, because `FittedModel` is not public."""
    return fit._model


def design_study(fit: Fit) -> StudyDesign:
    """Return the prior, units and estimators of a study of data like those of `fit`."""
    return build_study_design(fit._posterior, lambda: fit._model)


def compute_posterior_columns(priors: PriorSet, posterior: Posterior, level: float | None) -> FloatArray:
    """Return the estimates, followed by the lower and upper bounds if there is a `level`.

    Args:
        priors: The priors of the intervals.
        posterior: The posteriors of n units under `priors.estimation`.
        level: The probability of the intervals, or None.

    Returns:
        An array of shape (1, n) or (3, n).
    """
    if level is None:
        return posterior.mean[None]
    return np.array([posterior.mean, *compute_intervals(priors, posterior.units, posterior.mean, level)])


def apply_model(
    model: FittedModel, dataset: Dataset, scale_name: str, level: float | None, group_name: str = ""
) -> Fit:
    """Apply fitted priors to a data set.

    Args:
        model: The priors.
        dataset: The new rows.
        scale_name: The `Transform.scale_name` of their values.
        level: The probability of the intervals, or None for no intervals.
        group_name: The group of --by that the rows form, if any, for warnings.
    """
    model.check_data(dataset, scale_name)
    dataset = dataset.moderate_sigma(model.variance_prior)
    row_units = select_units(dataset, model.encoding, dataset.is_observed | dataset.is_predictable)
    if not row_units.row_indices.size:
        raise InsufficientDataError("no row is usable: each has a missing value, or a weight of 0.")
    assert model.priors.estimation
    posterior = Posterior(model.priors.estimation, row_units.units)
    with use_all_cores():
        model.check_residuals(dataset, row_units, posterior.residuals)
        shifts = find_shifts(posterior, dataset, row_units.row_indices)
        unit_columns = compute_posterior_columns(model.priors, posterior, level)
    if shifts:  # It is not an error, because the rows may have been selected.
        prefix = f"{group_name}: " if group_name else ""
        logger.warning(
            f"{prefix}{' '.join(shifts)} Unless you selected them for their values, their units of "
            "measurement or their population differ from those of the fit, and the estimates are biased. "
            "Check the units, or fit a new prior."
        )
    columns = row_units.scatter(unit_columns, dataset.row_count)
    return Fit(
        estimator=model.estimator,
        reason="These are the values of the saved prior, which was not refitted.",
        unit_count=int(np.isfinite(row_units.units.x).sum()),
        estimate=columns[0],
        low=None if level is None else columns[1],
        high=None if level is None else columns[2],
        moderated_se=dataset.scale if model.variance_prior else None,
        _get_fitted=lambda: dict(model.fitted),
        _get_model=lambda: model,
        _get_posterior=lambda: RowPosterior(model.priors, row_units, dataset.row_count),
    )


def load_fit(path: str | os.PathLike[str], group: Mapping[str, object] | None = None) -> SavedFit:
    """Read a prior that `Fit.save` or `riskmc shrink --save-prior` wrote.

    Args:
        path: The .json file.
        group: For a file that was saved with --by, the label in each of those columns: {"region": "west"}.
    """
    groups = read_prior_file(Path(path))
    labels = {name: str(label) for name, label in (group or {}).items()}
    if model := index_models(groups).get(normalize_labels(labels)):
        return SavedFit(
            estimator=model.estimator, _get_fitted=lambda: dict(model.fitted), _get_model=lambda: model
        )
    example = truncate_text(repr(groups[0].labels or None))
    raise RiskmcError(
        f"the file has no prior for group={group!r}. Its first is group={example}.", (str(path),)
    )
