"""Numeric and categorical covariates of real data, and their columns in a design matrix."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from riskmc.arrays import FloatArray, IntArray
from riskmc.errors import RiskmcError, add_error_context, truncate_text
from riskmc.io.names import normalize_spelling
from riskmc.models.covariates import check_covariate_count


@dataclass(frozen=True)
class Covariate:
    """A named column of numbers or of category labels."""

    name: str
    values: FloatArray
    """The number in each row, or for a category the index into `levels`. NaN is a missing value."""
    levels: Sequence[str] | None = None
    """The distinct labels of a category, or None for a numeric covariate."""

    def select_rows(self, row_indices: IntArray) -> Self:
        """Return a copy that has only the rows at `row_indices`."""
        return replace(self, values=self.values[row_indices])

    def list_levels(self, row_indices: IntArray) -> list[str] | None:
        """Return the labels that occur at `row_indices`, in the order of `levels`, or None for numbers."""
        if self.levels is None:
            return None
        return [self.levels[index] for index in np.unique(self.values[row_indices]).astype(int)]

    def build_design_columns(self, row_indices: IntArray) -> dict[str, FloatArray]:
        """Return the columns of the design matrix by name. No value at `row_indices` may be missing.

        A category has an indicator for each level that occurs in those rows, except the first.
        """
        values = self.values[row_indices]
        if self.levels is None:
            return {self.name: values}
        level_indices = np.unique(values).astype(int)
        with add_error_context(f'"{self.name}" is a category of {level_indices.size:,} levels'):
            check_covariate_count(row_indices.size, level_indices.size - 1)
        return {
            f"{self.name}={self.levels[index]}": (values == index).astype(float)
            for index in level_indices[1:]
        }


def reject_nested_covariates(covariates: Sequence[Covariate], row_indices: IntArray) -> None:
    """Raise if a category determines another covariate in the given rows, as a town determines its region."""
    for category, other in permutations(covariates, 2):
        if category.levels is None:
            continue
        level_indices = category.values[row_indices].astype(int)
        values = other.values[row_indices]
        level_values = np.empty(len(category.levels))
        level_values[level_indices] = values
        if np.ptp(values) and (level_values[level_indices] == values).all():
            raise RiskmcError(
                f'"{truncate_text(other.name)}" is constant within each level of '
                f'"{truncate_text(category.name)}", so the two cannot both be covariates. Remove one of them.'
            )


def _reject_spelling_variants(name: str, levels: Sequence[str]) -> None:
    """Raise if two levels differ only in case, spaces, character width or a final full stop."""
    first_spellings: dict[str, str] = {}
    for level in levels:
        first_spelling = first_spellings.setdefault(normalize_spelling(level), level)
        if first_spelling != level:
            raise RiskmcError(
                f'"{name}" has both "{truncate_text(first_spelling)}" and "{truncate_text(level)}", which '
                "are probably one label. Use one spelling."
            )


def encode_category(name: str, labels: pa.Array) -> Covariate:
    """Encode text labels as a category, with levels in order of appearance. An empty label is missing."""
    trimmed = pc.utf8_trim_whitespace(labels).dictionary_encode()
    # Composed and decomposed accents look identical, so they must give the same level.
    normalized = [unicodedata.normalize("NFC", label) or None for label in trimmed.dictionary.to_pylist()]
    encoded = pa.array(normalized, pa.string()).dictionary_encode()
    levels = encoded.dictionary.to_pylist()
    _reject_spelling_variants(name, levels)
    level_indices = encoded.indices.take(trimmed.indices)
    return Covariate(name, np.array(level_indices.cast(pa.float64())), levels)
