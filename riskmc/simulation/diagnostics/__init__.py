"""Diagnostics of what a sample may have missed: a far tail, a pole, or a discrepancy with an exact risk.

Each is a function from a `ProblemResult` to a `Finding`. The runner applies each finding before it calls the
next diagnostic. The *ordinary risk* is that of the unshrunk estimator, with which all others are compared.
"""

from riskmc.kernels.ordinary_risk import (
    AbsentOrdinaryRisk,
    KnownOrdinaryRisk,
    OrdinaryRisk,
    SimulatedOrdinaryRisk,
)
from riskmc.simulation.diagnostics.base import Diagnostic
from riskmc.simulation.diagnostics.exact_comparison import reconcile_exact_and_simulated
from riskmc.simulation.diagnostics.poles import detect_poles
from riskmc.simulation.diagnostics.rare_counts import detect_rare_count_bias, detect_unsampled_units
from riskmc.simulation.diagnostics.tail_bias import (
    detect_coordinate_tail_bias,
    detect_noise_tail_bias,
    detect_prior_tail_bias,
)

# The tail diagnostics require a built-in distribution and loss, which a known ordinary risk implies.
_DIAGNOSTICS: dict[type[OrdinaryRisk], tuple[Diagnostic, ...]] = {
    KnownOrdinaryRisk: (
        detect_prior_tail_bias,
        reconcile_exact_and_simulated,
        detect_coordinate_tail_bias,
        detect_noise_tail_bias,
        detect_unsampled_units,
        detect_poles,
    ),
    SimulatedOrdinaryRisk: (detect_rare_count_bias, detect_unsampled_units, detect_poles),
    AbsentOrdinaryRisk: (detect_rare_count_bias, detect_unsampled_units, detect_poles),
}


def get_diagnostics(ordinary_risk: OrdinaryRisk) -> tuple[Diagnostic, ...]:
    """Return the diagnostics for a known, simulated or absent ordinary risk, in the order of their calls."""
    return _DIAGNOSTICS[type(ordinary_risk)]
