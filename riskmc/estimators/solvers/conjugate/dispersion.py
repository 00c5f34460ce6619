"""The search range for the dispersion of a conjugate prior.

The dispersion is 1/α for a gamma prior of shape α and 1/(α + β) for a Beta(α, β), so 0 is a point mass. With
the prior mean profiled out, the likelihood may have several local maxima, so a geometric grid is scanned.
"""

SCAN_RATIO = 2.5
"""The ratio of successive points in the scan."""


def compute_min_dispersion(max_expected_count: float) -> float:
    """Return the dispersion at which the scan starts. A maximum there is treated as one at 0.

    `max_expected_count` is the largest Poisson mean or number of trials. Its product with the dispersion is
    about the largest relative increase in a count's variance. That product is 1e-7 at the result, or up to
    1e-2 if the result would otherwise be below 1e-13.
    """
    return min(max(1e-13, 1e-7 / max_expected_count), 1e-2 / max_expected_count)
