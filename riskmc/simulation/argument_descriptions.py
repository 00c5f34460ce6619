"""Describes the value that each parameter of the user's functions is bound to, for `--dry-run`."""

from collections.abc import Iterator

import numpy as np

from riskmc.config.study import Problem, Study
from riskmc.estimators.base import EstimatorOutput
from riskmc.estimators.forms.user import is_user_function
from riskmc.kernels.sampling import draw_batch
from riskmc.metrics.losses import UserLoss
from riskmc.user_functions.argument_binding import BoundFunction

type _TitledFunction = tuple[str, BoundFunction]
"""A function's title, such as 'loss "huber"', and the source of each of its arguments."""


def _bind_loss_and_metrics(problem: Problem, seed: int) -> Iterator[_TitledFunction]:
    """Yield the user-defined loss and metrics, bound for each estimator that has the outputs they read."""
    functions = [problem.loss.user_function] if isinstance(problem.loss, UserLoss) else []
    functions += [metric.user_function for metric in problem.metrics if metric.user_function]
    if not functions:
        return
    titles = problem.user_function_roles
    batch = draw_batch(problem, theta_index=0, seed=seed, count=1)
    placeholder = np.empty(0)  # Only the names of the outputs affect the binding.
    for configured in problem.configured_estimators:
        output = EstimatorOutput(placeholder, fitted=dict.fromkeys(configured.requested_outputs, placeholder))
        # An argument `level` receives the confidence level of the estimator's intervals, if it has one.
        context = problem.get_scoring_context(configured, batch, output).with_estimator_level()
        for function in functions:
            bound_function = context.bind(function)
            if not bound_function.missing:
                yield titles[function], bound_function


def _list_bound_functions(problem: Problem, seed: int) -> Iterator[_TitledFunction]:
    """Yield the problem's user-defined data function, estimators, loss and metrics, each with a title."""
    if data_function := problem.data_function:
        yield problem.user_function_roles[data_function.user_function], data_function.binding
    for configured in problem.configured_estimators:
        if is_user_function(configured) and configured.estimator.binding:
            mode = "compiled" if configured.estimator.compile else "not compiled"
            yield f'estimator "{configured.label}", {mode}', configured.estimator.binding
    yield from _bind_loss_and_metrics(problem, seed)


def _format_paragraph(title: str, bound_function: BoundFunction) -> str:
    """Format a blank line, a heading, and one aligned line for each parameter."""
    sources = bound_function.describe_sources()
    name_width = max(map(len, sources), default=0)
    lines = [f"  {name:{name_width}}  {source}" for name, source in sources.items()]
    return "\n".join([f"\nArguments of {title}:", *lines])


def describe_arguments(study: Study) -> list[str]:
    """Return one paragraph for each distinct binding of a user's function."""
    paragraphs = (
        _format_paragraph(title, bound_function)
        for problem in study.problems
        for title, bound_function in _list_bound_functions(problem, study.seed)
    )
    return list(dict.fromkeys(paragraphs))
