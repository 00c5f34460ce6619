"""The accuracy of the single-precision Box-Muller transform."""

import math

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from riskmc.jit.linker import compile_function
from riskmc.jit.options import NO_ALLOCATION_OPTIONS
from riskmc.numerics.normal import box_muller
from riskmc.numerics.tile_sampling import allocate_rng_workspace, transform_bits_to_normals
from support.helpers import MAX_STANDARD_ERRORS


def transform_words(words):
    """Return the compiled, vectorised transform of `words`, of shape (2, words.size)."""
    workspace = allocate_rng_workspace(words.size)
    workspace.bits[0] = words
    normals = np.empty((2, words.size))
    compile_function(transform_bits_to_normals, NO_ALLOCATION_OPTIONS)(workspace, 0, *normals, words.size)
    return normals


def test_box_muller_radius_is_accurate_over_its_whole_range():
    radius_bits = np.unique(np.append(np.geomspace(1, 2**40 - 1, 10_000).astype(np.uint64), np.uint64(0)))
    squared_radii = np.square(transform_words(radius_bits << np.uint64(24) | np.uint64(12345))).sum(axis=0)
    assert_allclose(squared_radii, -2 * np.log((radius_bits + 0.5) / 2**40), rtol=6e-7, atol=2e-7)
    assert squared_radii.min() > 0


def test_box_muller_has_no_bias_and_no_ties():
    """The reference is the double-precision transform of the same bits, which cancels the sampling error."""
    words = np.random.default_rng(1).integers(0, 2**64, 2_000_000, np.uint64)
    radius = np.sqrt(-2 * np.log(((words >> 24) + 0.5) / 2**40)) * np.where(words & 1 << 22, -1, 1)
    angle = (((words & 2**22 - 1) + ((words >> 24 & 255) + 0.5) / 256) / 2**22 - 0.5) * math.pi / 2
    direction = np.where(words & 1 << 23, [np.sin(angle), np.cos(angle)], [np.cos(angle), np.sin(angle)])
    expected = radius * direction
    actual = transform_words(words)
    assert abs((actual**2).mean() - (expected**2).mean()) < 3e-8
    assert abs((actual**4).mean() - (expected**4).mean()) < 3 * 6e-8
    assert np.unique(actual).size == actual.size


def test_box_muller_has_the_normal_density_near_zero():
    """Only angles next to an axis can give |x| < threshold, so only those are sampled."""
    word_count = 400_000
    angle_half_width = 4
    threshold = 3e-8
    rng = np.random.default_rng(3)
    angles = rng.integers(2**21 - angle_half_width, 2**21 + angle_half_width, word_count, np.uint64)
    words = rng.integers(0, 2**42, word_count, np.uint64) << 22 | angles
    observed_count = (abs(transform_words(words)) < threshold).sum()
    expected_count = word_count * 2**21 / angle_half_width * 2 * (2 * threshold * stats.norm.pdf(0))
    assert abs(observed_count - expected_count) < MAX_STANDARD_ERRORS * math.sqrt(expected_count)


def test_box_muller_gives_the_same_bits_compiled_and_interpreted():
    words = np.random.default_rng(2).integers(0, 2**64, 1001, np.uint64)
    with np.errstate(over="ignore"):
        assert ([box_muller(word) for word in words] == transform_words(words).T).all()
