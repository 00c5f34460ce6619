"""Reject a study that depends on a scale (σ, exposure or number of trials) that is not specified.

The default of 1 holds only for data that riskmc generates itself. Once a *data function* (user code that
generates each replicate's data) returns x, or auxiliary data (keys of its own) that other user code reads,
the noise is user-defined. A model's `exposure_or_trials_key` is "exposure", "trials" or "".
"""

from riskmc.config.scoring import ScoringSettings
from riskmc.config.study import Problem
from riskmc.errors import RiskmcError
from riskmc.estimators.forms.user import UserEstimator
from riskmc.metrics.losses import UserLoss
from riskmc.models.base import Model
from riskmc.models.data_function import DataFunction, restore_key
from riskmc.user_functions.argument_binding import BOUND_NAMES


def get_scale_key(model: Model) -> str:
    """Return the key of the model's scale: "sigma", "exposure" or "trials", or "" if it has none."""
    return "sigma" if model.has_sigma else model.exposure_or_trials_key


def explain_unknown_scale(function: DataFunction, model: Model) -> str:
    """Return why the scale has no default under this data function, or "" if it has one."""
    if model.has_sigma and "x" in function.keys:
        return "returns x"
    if model.exposure_or_trials_key in function.user_function.parameters:
        return f'has a parameter "{model.exposure_or_trials_key}" that it does not return'
    if get_scale_key(model) and function.used_auxiliary_keys:
        return f'returns "{restore_key(function.used_auxiliary_keys[0])}"'
    return ""


def _find_scale_dependency(problem: Problem, scoring: ScoringSettings) -> str:
    """Describe the first estimator, loss or other step that depends on the scale, or return ""."""
    is_x_drawn_by_riskmc = problem.is_x_drawn_by_model
    for configured in problem.configured_estimators:
        estimator = configured.estimator
        if is_x_drawn_by_riskmc and estimator.reads_x:
            name = estimator.observations_parameter if isinstance(estimator, UserEstimator) else "x"
            parameter = "" if name == "x" else f' as "{name}"'
            return f'drawing the x that estimator "{configured}" receives{parameter}'
        if estimator.tags.is_ordinary:  # The unshrunk estimate needs no σ, but its interval does.
            if not scoring.requested_names.isdisjoint(BOUND_NAMES):
                return f'the interval of estimator "{configured}"'
        elif problem.model.has_sigma and (
            not estimator.works_in_data_units  # It receives x/σ.
            or "sigma" in estimator.input_names
        ):
            return f'estimator "{configured}"'
    if not (is_x_drawn_by_riskmc or problem.has_auxiliary_x or problem.model.has_sigma):
        return "turning the counts x into rates"
    for loss in scoring.losses:
        reads_interval = isinstance(loss, UserLoss) and not loss.user_function.parameters.keys().isdisjoint(
            BOUND_NAMES
        )
        if loss.is_normalized or reads_interval:  # A normalized loss divides by the noise variance.
            return f'loss "{loss.name}"'
    scale_dependent_names = {get_scale_key(problem.model), "x"} if is_x_drawn_by_riskmc else {"sigma"}
    for function in scoring.user_functions:
        if not scale_dependent_names.isdisjoint(function.parameters):
            return function.name
    return ""


def check_scale_is_unused(problem: Problem, scoring: ScoringSettings) -> None:
    """Raise if anything in a problem whose scale is unknown depends on that scale."""
    if dependency := _find_scale_dependency(problem, scoring):
        function = problem.data_function
        assert function is not None
        key = get_scale_key(problem.model)
        raise RiskmcError(
            f'{dependency} requires "{key}", which has no default because data function "{function.label}" '
            f'{explain_unknown_scale(function, problem.model)}. Return it with the data, as "{key}". '
            f"Or, if it is constant, add a line such as this at the top of the config: {key} = 1"
        )
