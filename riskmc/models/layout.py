"""The shape in which users' functions exchange θ, x, the scale, estimates and interval bounds.

Everywhere else, each of these is *flat*: one axis of coordinates, which are its entries in row-major order.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from riskmc.user_functions.return_values import to_exact_shape, to_vectors


class Layout(ABC):
    """The conversion between flat arrays and the shape of θ."""

    is_flat: ClassVar[bool]
    """True if θ is a vector of the config's k values, so that no conversion is needed."""

    @abstractmethod
    def get_shape(self, coordinate_count: int) -> tuple[int, ...]:
        """Return the shape of θ in one replicate."""

    @abstractmethod
    def count_coordinates(self, stated_k: int) -> int:
        """Return the number of entries of θ, given the value of `k` in the config."""

    @abstractmethod
    def get_stated_k(self, coordinate_count: int) -> int:
        """Return the value of `k` in the config, given the number of entries of θ."""

    @abstractmethod
    def restore_shape(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return a view of a flat array, of shape (replicates or 1, coordinates), with θ's shape in a row."""

    @abstractmethod
    def flatten_value(
        self,
        value: object,
        flat_shape: tuple[int, ...],
        name: str = "",
        ordered_inputs: Iterable[object] = (),
    ) -> NDArray[Any]:
        """Convert a return value that must have θ's shape, or raise InvalidReturnValueError.

        Args:
            value: An array-like, or one number for all coordinates.
            flat_shape: (coordinates,), or (replicates, coordinates) for a batched function.
            name, ordered_inputs: As in `to_vectors`.

        Returns:
            An array that broadcasts to `flat_shape`.
        """


@dataclass(frozen=True)
class VectorLayout(Layout):
    """θ is a vector of k values."""

    is_flat = True

    def get_shape(self, coordinate_count: int) -> tuple[int, ...]:
        return (coordinate_count,)

    def count_coordinates(self, stated_k: int) -> int:
        return stated_k

    def get_stated_k(self, coordinate_count: int) -> int:
        return coordinate_count

    def restore_shape(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def flatten_value(
        self,
        value: object,
        flat_shape: tuple[int, ...],
        name: str = "",
        ordered_inputs: Iterable[object] = (),
    ) -> NDArray[Any]:
        return to_vectors(value, flat_shape, name, ordered_inputs)


@dataclass(frozen=True)
class ArrayLayout(Layout):
    """θ has two or more axes. Its size need not be related to `stated_k`, the value of `k` in the config."""

    shape: tuple[int, ...]
    stated_k: int
    is_flat = False

    def get_shape(self, coordinate_count: int) -> tuple[int, ...]:
        return self.shape

    def count_coordinates(self, stated_k: int) -> int:
        return math.prod(self.shape)

    def get_stated_k(self, coordinate_count: int) -> int:
        return self.stated_k

    def restore_shape(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.reshape(len(array), *self.shape)

    def flatten_value(
        self,
        value: object,
        flat_shape: tuple[int, ...],
        name: str = "",
        ordered_inputs: Iterable[object] = (),
    ) -> NDArray[Any]:
        array = to_exact_shape(value, (*flat_shape[:-1], *self.shape), name, ordered_inputs)
        return array.reshape(flat_shape) if array.ndim else array


VECTOR_LAYOUT = VectorLayout()


def infer_layout(theta_shape: tuple[int, ...], stated_k: int) -> Layout:
    """Return the layout of one replicate's θ. A column or row of `stated_k` values is a vector."""
    if len(theta_shape) < 2 or theta_shape in ((stated_k, 1), (1, stated_k)):
        return VECTOR_LAYOUT
    return ArrayLayout(theta_shape, stated_k)
