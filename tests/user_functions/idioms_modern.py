"""Functions that use the syntax and built-ins of Python 3.15."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import numpy as np
lazy from scipy import ndimage
lazy from scipy.stats import norm

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.random import Generator
    from numpy.typing import NDArray

type Vector = NDArray[np.float64]

WEIGHTS = frozendict(light=0.9, heavy=0.4)
AUTOMATIC = sentinel("AUTOMATIC")


def filter_with_lazy_import(x, width=1.5):
    return ndimage.gaussian_filter1d(x, width)


def shrink_with_deferred_annotations(x: NDArray[np.float64], sigma: Vector, passes: int) -> NDArray:
    for _ in range(passes):
        x = x - 0.1 * sigma * np.tanh(x / sigma)
    return x


def scale_generically[T: (float, NDArray)](x: T, factor: float = 0.8) -> T:
    return factor * x


def shrink_toward_center(x, center: str):
    match center.split(":"):
        case ["mean"]:
            target = x.mean()
        case ["quantile", probability]:
            target = np.quantile(x, float(probability))
        case _:
            raise ValueError(f"center must be 'mean' or 'quantile:<p>', not {center!r}")
    return (x + target) / 2


def shrink_blocks(x: Sequence[float], block_size: int = 4):
    blocks = map(np.array, itertools.batched(x, block_size, strict=False))
    return [*max(0, 1 - 2 / (block @ block)) * block for block in blocks]


def shrink_with_frozendict(x, strength="light", weights=WEIGHTS):
    estimate = weights[strength] * x
    return frozendict(estimate=estimate, low=estimate - norm.ppf(0.9), high=estimate + norm.ppf(0.9))


def threshold_with_sentinel(x, threshold=AUTOMATIC):
    if threshold is AUTOMATIC:
        threshold = np.median(np.abs(x))
    return np.where(np.abs(x) > threshold, x, 0)


@dataclass(slots=True, kw_only=True)
class Fit[T]:
    estimate: T
    weights: NDArray


def return_generic_dataclass(x: Vector) -> Fit[Vector]:
    weights = x**2 / (1 + x**2)
    return Fit(estimate=weights * x, weights=weights)


class Draw(TypedDict, closed=True):
    theta: Sequence[float]
    sigma: float


def draw_clusters(rng: Generator, k: int, cluster_count: int) -> Draw:
    centers = rng.normal(0, 3, cluster_count)
    return Draw(theta=[*rng.normal(center, 0.3, k // cluster_count) for center in centers], sigma=0.5)


def draw_by_family(rng: Generator, k: int, family: str):
    match family:
        case "normal":
            theta = rng.normal(size=k)
        case "uniform" | "flat":
            theta = rng.uniform(-2, 2, k)
    parts = [{"theta": theta}, {"x": rng.normal(theta), "sigma": 1.0}]
    return frozendict({**part for part in parts})
