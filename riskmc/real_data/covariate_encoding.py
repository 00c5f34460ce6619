"""The map from a user's covariates to the orthogonal columns that a fitted prior has slopes for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from riskmc.arrays import BoolArray, FloatArray, IntArray
from riskmc.errors import RiskmcError, truncate_text
from riskmc.io.names import normalize_name
from riskmc.real_data.covariates import Covariate
from riskmc.real_data.dataset import CompleteCases


class FittedCovariate(NamedTuple):
    """A covariate of the data that a prior was fitted to."""

    name: str
    levels: Sequence[str] | None
    """The labels that occurred, of which all but the first have a column. None for a numeric covariate."""
    limits: Sequence[float] | None = None
    """The minimum and maximum of a numeric covariate, if they are known."""

    @classmethod
    def from_rows(cls, covariate: Covariate, row_indices: IntArray) -> Self:
        """Describe the rows of `covariate` that were fitted."""
        if covariate.levels is not None:
            return cls(covariate.name, covariate.list_levels(row_indices))
        values = covariate.values[row_indices]
        return cls(covariate.name, None, (float(values.min()), float(values.max())))

    @property
    def column_count(self) -> int:
        return 1 if self.levels is None else len(self.levels) - 1

    def encode(self, covariate: Covariate) -> FloatArray:
        """Return each row's number, or its index in `levels`. A missing value or an unknown label is NaN."""
        if (self.levels is None) != (covariate.levels is None):
            expected = "numbers" if self.levels is None else "category labels"
            raise RiskmcError(
                f'the covariate "{truncate_text(self.name)}" had {expected} in the fit, and has not here.'
            )
        if self.levels is None or covariate.levels is None:
            return covariate.values
        fitted_indices = {level: index for index, level in enumerate(self.levels)}
        lookup = np.array([*(fitted_indices.get(level, np.nan) for level in covariate.levels), np.nan])
        return np.asarray(lookup[np.nan_to_num(covariate.values, nan=-1).astype(int)])

    def build_columns(self, values: FloatArray) -> FloatArray:
        """Return the design columns for a result of `encode`, of shape (rows, `column_count`)."""
        if self.levels is None:
            return values[:, None]
        return np.asarray(values[:, None] == np.arange(1, len(self.levels)), float)


@dataclass(frozen=True)
class CovariateEncoding:
    """The map (design columns − means) @ matrix."""

    covariates: Sequence[FittedCovariate]
    means: FloatArray
    """The means of the p design columns."""
    matrix: FloatArray
    """The matrix, of shape (p, q), where q is the number of slopes of the prior."""

    @classmethod
    def from_cases(cls, covariates: Sequence[Covariate], cases: CompleteCases, basis: FloatArray) -> Self:
        """Find the map that gives `basis`.

        Args:
            covariates: The covariates of all rows.
            cases: The rows that were fitted.
            basis: Their orthogonal covariates, of shape (k, q).
        """
        fitted_covariates = [
            FittedCovariate.from_rows(covariate, cases.row_indices) for covariate in covariates
        ]
        design = np.reshape([*cases.design_columns.values()], (-1, cases.unit_count)).T
        means = design.mean(axis=0)
        scales = np.where(np.ptp(design, axis=0) > 0, design.std(axis=0), np.inf)
        matrix = np.linalg.lstsq((design - means) / scales, basis)[0] / scales[:, None]
        return cls(fitted_covariates, means, matrix)

    def match_covariates(self, covariates: Sequence[Covariate]) -> list[Covariate]:
        """Return `covariates` in the order of the fit. Raise unless they have the same names."""
        by_name = {normalize_name(covariate.name): covariate for covariate in covariates}
        expected_names = [normalize_name(covariate.name) for covariate in self.covariates]
        if [covariate.name for covariate in covariates] == [covariate.name for covariate in self.covariates]:
            return list(covariates)
        if sorted(by_name) != sorted(expected_names) or len(by_name) != len(covariates):
            raise RiskmcError(
                f"the prior requires the covariates of its fit, {_format_names(self.covariates)}; "
                f"got {_format_names(covariates)}. Give the same --covariate and --category options."
            )
        return [by_name[name] for name in expected_names]

    def encode(self, covariates: Sequence[Covariate], row_count: int) -> tuple[FloatArray, BoolArray]:
        """Return the orthogonal columns of some rows, and a mask of those whose covariates are known."""
        blocks = [np.empty((row_count, 0))]
        is_known = np.ones(row_count, bool)
        for fitted, covariate in zip(self.covariates, self.match_covariates(covariates), strict=True):
            values = fitted.encode(covariate)
            is_known &= ~np.isnan(values)
            blocks.append(fitted.build_columns(values))
        design = np.hstack(blocks)
        return (design - self.means) @ self.matrix, is_known


def _format_names(covariates: Sequence[Covariate | FittedCovariate]) -> str:
    return ", ".join(f'"{truncate_text(covariate.name)}"' for covariate in covariates) or "none"
