"""The prior that `npmle` fits satisfies Lindsay's condition: no further atom would raise the likelihood."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riskmc.estimators.solvers.npmle.prior import fit_prior
from riskmc.jit.linker import compile_function
from riskmc.jit.options import REASSOCIATION_OPTIONS
from riskmc.models.normal import MODEL


@pytest.mark.slow
@pytest.mark.parametrize("theta_scale", [0, 1, 30])
def test_npmle_satisfies_gradient_condition_with_sigma_over_four_decades(theta_scale):
    rng = np.random.default_rng(theta_scale)
    sigma = 10 ** rng.uniform(-2, 2, 3000)
    x = theta_scale * rng.standard_t(3, sigma.size) + sigma * rng.normal(size=sigma.size)
    compiled_fit_prior = compile_function(fit_prior, REASSOCIATION_OPTIONS, **MODEL.likelihood._asdict())
    atoms, weights = compiled_fit_prior(x, sigma)

    def compute_likelihoods(locations):
        return np.exp(-0.5 * ((x - locations[:, None]) / sigma) ** 2)

    gradient = compute_likelihoods(np.append(x, atoms)) @ (1 / (weights @ compute_likelihoods(atoms)))
    assert gradient.max() < 1 + (1 / 16) ** 2  # Between grid points, it may slightly exceed 1.
    assert_allclose(gradient[x.size :], 1, atol=1e-3)
