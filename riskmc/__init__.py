"""The risk of shrinkage estimators, by Monte Carlo."""

from riskmc.errors import RiskmcError

# The imports are lazy, so that `riskmc --help` does not load numba.
lazy from riskmc.api.check import check
lazy from riskmc.api.draw import draw
lazy from riskmc.api.plot import plot
lazy from riskmc.api.replay import replay
lazy from riskmc.api.run import run
lazy from riskmc.api.show import show
lazy from riskmc.api.worst import worst
lazy from riskmc.real_data.compare import compare
lazy from riskmc.real_data.fit import fit, shrink
lazy from riskmc.real_data.fit_result import load_fit

__version__ = "0.3.0.dev0"
__all__ = [
    "RiskmcError",
    "check",
    "compare",
    "draw",
    "fit",
    "load_fit",
    "plot",
    "replay",
    "run",
    "show",
    "shrink",
    "worst",
]
