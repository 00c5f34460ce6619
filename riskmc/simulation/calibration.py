"""The calibration constants of the error bars and diagnostics.

The statistical constants were tuned on a set of simulated studies, and `make coverage` measures the resulting
coverage. docs/method.md has the formulas. The thresholds that make a row eligible for control variates are
in `riskmc.kernels.controls`, because the kernels need them before any draw.

A *row* is one θ with one configured estimator. Its n replicates are summed in *groups*, and a group's
*influence* is its effect on the estimate in the jackknife. Below, g is the skewness of an estimate, and
kurtosis its excess kurtosis: about 1/m if m similar events account for the variance. A *flag*
(`rare_events` or `heavy_tail`) marks an unreliable standard error. The *ordinary* estimator does not shrink.
"""

from typing import NamedTuple


class KurtosisLimit(NamedTuple):
    """The kurtosis limit `asymptotic + small_sample / n`. Any skewed sample has a kurtosis of order 1/n."""

    asymptotic: float
    small_sample: float


# Standard errors and intervals

SKEW_ERROR_COEFFICIENT = 2
"""The c in the factor 1 + c·g² on the standard error of a risk or a metric."""
SKEW_WIDTH_COEFFICIENT = 30
"""The c in the factor 1 + c·g²/d on the half-width of an interval with d degrees of freedom."""
DIFFERENCE_SKEW_COEFFICIENT = 3
"""The a in the factor 1 + (a + b/n)·g² on the standard error of a paired difference."""
DIFFERENCE_SKEW_SMALL_SAMPLE = 240
"""The b in that factor."""
DIFFERENCE_SMALL_SAMPLE = 1.5
"""The c in the further factor 1 + c/n on the standard error of a paired difference."""
MAX_LEVERAGE = 0.98
"""The cap on a group's leverage h, which bounds the jackknife's factor 1/(1 − h)."""
BRANCH_LOSS_DEVIATIONS = 0.7
"""The assumed effect, in standard deviations of the loss, of an estimator's `if` branch that never ran.

That effect divided by n is a floor on the standard error.
"""

# Error inflation: a term that is added in quadrature to the standard error of a flagged row

LARGEST_INFLUENCE_MULTIPLE = 1.5
"""The inflation, as a multiple of the largest influence, when a few replicates dominate."""
RARE_EVENT_LOSS_DEVIATIONS = 3
"""The effect of one unsampled event, in standard deviations of the ordinary loss. It is divided by n."""
UNOBSERVED_PROPORTION_ERROR = 1.5
"""The standard error, times n, of a proportion of 0 or 1: an unobserved event may have probability 3/n."""

# Samples that a few replicates dominate

SCREENING_KURTOSIS = KurtosisLimit(0.02, 20)
"""The kurtosis above which a row is refitted without control variates, and tested for the flags."""
FEW_EVENTS_KURTOSIS = KurtosisLimit(0.3, 20)
"""The kurtosis above which a row is flagged: about three replicates, or fewer, account for the variance."""
LONG_RUN_KURTOSIS = KurtosisLimit(0.02, 600)
"""The same limit for the fit without control variates: at large n, about fifty replicates or fewer."""
FEW_DIFFERENCES_KURTOSIS = KurtosisLimit(0.25, 12)
"""The counterpart of FEW_EVENTS_KURTOSIS for the difference of two rows."""
MAX_RELATIVE_ERROR = 0.5
"""The limit on standard error / risk. A loss is non-negative, so a larger ratio implies rare events."""
MIN_MODAL_GROUP_FRACTION = 0.5
"""The fraction of groups with the same mean loss above which a flag is `rare_events`, not `heavy_tail`."""
MAX_LOW_COUNT_BIAS_IN_ERRORS = 2
"""The limit, in standard errors, on the bias in a count model from never sampling a higher total count."""
MAX_BASELINE_INFLATION_IN_ERRORS = 0.5
"""A difference is flagged if the inflation of the row that it subtracts exceeds this many standard errors."""

# Overfitting, where the control variates explain all but a few replicates

OVERFIT_MAX_EFFECTIVE_GROUPS = 300
"""A row is overfitted only if the effective sample size of its influences is below this many groups."""
OVERFIT_MAX_EFFECTIVE_FRACTION = 0.15
"""The same bound as a fraction of the groups. The smaller of the two applies."""
OVERFIT_MIN_KURTOSIS = 0.02
"""The kurtosis that such a row also exceeds."""

# The generalised Pareto test of a tail

TAIL_SIZE_COEFFICIENT = 3
"""The c such that the largest c·√G of G values, one for each group, are fitted."""
TAIL_SIZE_DIVISOR = 5
"""The d such that at most G/d of the G values are fitted."""
MIN_EXCEEDANCE_COUNT = 10
"""The number of exceedances below which a tail is not tested."""
MAX_LIGHT_TAIL_SHAPE = 0.25
"""The largest shape parameter of a light tail. It is 0 if exponential; from ½, the variance is infinite."""
TAIL_SHAPE_MARGIN = 1.5
"""The margin for the error of a fitted shape, in units of 1/√(number of exceedances)."""

# Bias from unsampled tails

MAX_PRIOR_TAIL_BIAS_IN_ERRORS = 0.7
"""The bias from a prior's tail, in standard errors, above which an interval loses its coverage."""
NOISE_TAIL_SMALL_SAMPLE = 15
"""The c in the limit, standard error · e^max(g, 0) · (1 + c/n), on the bias from unsampled extreme noise."""
NOISE_TAIL_INFLATION_MULTIPLE = 2
"""The inflation, as a multiple of that bias."""
MAX_MISSED_EVENT_COUNT = 5
"""The expected number of events in a whole run below which a set of units of count data is probed."""
MAX_PROBED_UNIT_COUNT = 3
"""The number of those units that are probed. The effects of the others are interpolated."""
UNIT_SAMPLE_SIZE = 32
"""The number of replicates from which a unit's expected count is estimated, as θ may be redrawn."""
MAX_FINITE_TAIL_BIAS = 1e100
"""The bias from which the estimator is considered to fail (overflow or return NaN) in the tail."""
MAX_PROBED_BUILTIN_K = 10**4
"""The largest k at which a built-in estimator is evaluated at extreme noise, which is slow at a large k."""

# The search for a pole: a set near which an estimate grows like distance⁻ᵖ

MAX_POLE_SEARCH_COUNT = 6
"""The number of rows from which a search starts, for each configured estimator."""
MAX_SHIFT_GROWTH_WITHOUT_POLE = 2
"""The growth of the shift below which a search that exhausts its budget counts as having found no pole."""
MIN_SUSPECTED_POLE_GROWTH = 50
"""The growth of the shift from which a search that exhausts its budget counts as having found a pole.

Two steps toward a pole of order 1 multiply the shift by 100.
"""
MAX_POLE_DISTANCE = 6
"""The distance from a pole, in units of σ, within which a θ is affected."""
POLE_STRENGTH_MARGIN = 0.05
"""The margin added to qp, for a loss of power q, before it is compared with the pole's codimension."""

# Comparison with exact risks. A confirmation run is a longer run on independent draws

SIGNIFICANCE_LEVEL = 1e-7
"""The probability, in each tail and for each row, at which exact and simulated risks are discrepant."""
REPORTED_TAIL_PROBABILITY = 0.025
"""The tail probability of the reported interval. If that lies below the exact risk, a short run is rerun."""
CONFIRMATION_ELEMENT_COUNT = 2**23
"""The budget of a confirmation run, as replicates × k."""
MIN_CONFIRMATION_REPLICATES = 2**10
"""The floor on that budget in replicates, for a large k."""
SHORT_RUN_CONFIRMATION_MULTIPLE = 256
"""The cap on a confirmation run, as a multiple of n, if only the reported interval misses the exact risk."""
MIN_CONFIRMATION_MULTIPLE = 4
"""The multiple of n that a confirmation run must exceed to be more reliable than the original run."""
MAX_CONFIRMATION_DEVIATION_RATIO = 4
"""The ratio of standard deviations, confirmation over original, above which rare losses were missed."""

# Pilot runs, which estimate the replicate count that attains a config's `precision`

PILOT_REPLICATES = 8192
"""The replicate count of a pilot on a SIMD or GPU kernel."""
GENERAL_PILOT_REPLICATES = 1024
"""The replicate count of a pilot on the general kernel, which supports every estimator and model."""
PILOT_VARIANCE_MARGIN = 1.2
"""The factor on the pilot's variance, which is itself an estimate."""

# Tolerances below which a quantity is rounding error

RESIDUAL_RTOL = 1e-9
"""The tolerance on a standard error after subtracting controls or another row, relative to that before."""
MEAN_RTOL = 1e-14
"""The tolerance on a standard error, relative to the mean."""
RISK_RTOL = 1e-12
"""The tolerance on a variation or difference of losses, relative to the risk."""
COLLINEARITY_RTOL = 1e-12
"""The fraction of a control's sum of squares that must remain after projecting out the other controls."""
CONSTANT_CONTROL_RTOL = 1e-24
"""The tolerance on a control's variance, relative to its squared mean."""
EXCEEDANCE_RTOL = 1e-6
"""The tolerance on an exceedance of a tail's threshold, relative to the threshold."""
EXACT_EXCESS_RTOL = 1e-7
"""The tolerance on a discrepancy from an exact excess (risk minus ordinary risk), relative to that excess."""
EXACT_ORDINARY_RTOL = 1e-11
"""The further tolerance on that discrepancy, relative to the ordinary risk."""
MIN_DIVISOR = 1e-300
"""The floor on a non-negative divisor, which prevents division by zero."""
