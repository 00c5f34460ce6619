"""Discrete priors, and their compression by Chebyshev moment matching.

A likelihood is nearly a polynomial in θ over one standard deviation. The atoms in such an interval can
therefore be replaced by NODE_COUNT Chebyshev nodes whose signed weights have the same first NODE_COUNT
moments, with a negligible change to any marginal density or posterior mean.

`position` is the model's variance-stabilising transform, which is bound at compile time.
"""

from typing import NamedTuple

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.options import no_inline
from riskmc.models.likelihood import position

LIKELIHOOD_RADIUS = 12.0
"""The distance from x, in σ, beyond which an atom is negligible even with 1e6 times a near atom's weight."""

NODE_COUNT = 16
"""The number of Chebyshev nodes in an interval, and of terms in a Chebyshev series."""

_NODE_ANGLES = np.pi * (np.arange(NODE_COUNT) + 0.5)[::-1] / NODE_COUNT
_DEGREES = np.arange(NODE_COUNT)

CHEBYSHEV_NODES = np.cos(_NODE_ANGLES)
"""The Chebyshev nodes of the first kind on [−1, 1], in ascending order."""

CHEBYSHEV_TRANSFORM = (2.0 * np.cos(np.outer(_NODE_ANGLES, _DEGREES)) - (_DEGREES == 0)) / NODE_COUNT
"""The matrix, indexed by node and degree, that maps a measure's Chebyshev moments to weights at the nodes.

Its transpose maps a function's values at the nodes to its Chebyshev coefficients.
"""


class DiscretePrior(NamedTuple):
    """The measure Σⱼ wⱼδ(aⱼ), with its atoms a in ascending order. The weights need not sum to 1."""

    atoms: FloatArray
    weights: FloatArray


@no_inline
def compress_prior(atoms: FloatArray, weights: FloatArray, max_width: float) -> DiscretePrior:
    """Replace each cluster of more than NODE_COUNT atoms by Chebyshev nodes with the same moments.

    Args:
        atoms: The atoms in ascending order, shape (m,).
        weights: Their weights, shape (m,).
        max_width: The maximum range of `position(atom)` within a cluster.

    Returns:
        A measure with at most m atoms. Its weights may be negative.
    """
    new_atoms = np.empty(atoms.size)
    new_weights = np.empty(atoms.size)
    moments = np.empty(NODE_COUNT)
    start = stop = new_count = 0
    while start < atoms.size:
        while stop < atoms.size and position(atoms[stop]) - position(atoms[start]) <= max_width:
            stop += 1
        if stop - start <= NODE_COUNT:
            new_atoms[new_count] = atoms[start]
            new_weights[new_count] = weights[start]
            start += 1
            new_count += 1
            continue

        radius = 0.5 * (atoms[stop - 1] - atoms[start])
        for degree in range(NODE_COUNT):
            moments[degree] = 0.0
        for j in range(start, stop):
            t = (atoms[j] - atoms[start]) / radius - 1.0  # The cluster is mapped to [−1, 1].
            term = weights[j]
            next_term = weights[j] * t
            for degree in range(NODE_COUNT):  # `term` is wⱼTₙ(t), and Tₙ₊₂(t) = 2t·Tₙ₊₁(t) − Tₙ(t).
                moments[degree] += term
                previous_term = term
                term = next_term
                next_term = 2.0 * t * term - previous_term

        for node in range(NODE_COUNT):
            new_atoms[new_count] = atoms[start] + radius * (1.0 + CHEBYSHEV_NODES[node])
            new_weights[new_count] = 0.0
            for degree in range(NODE_COUNT):
                new_weights[new_count] += CHEBYSHEV_TRANSFORM[node, degree] * moments[degree]
            new_count += 1
        start = stop
    return DiscretePrior(new_atoms[:new_count], new_weights[:new_count])
