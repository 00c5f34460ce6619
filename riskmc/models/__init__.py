"""Sampling models: the base class in `base`, and one module per model, which names its instance MODEL."""

import pkgutil
from collections.abc import Callable
from functools import cache
from importlib import import_module

from riskmc.models.base import Model

__all__ = ["Model", "format_matching_models", "get_models", "get_noise_keys"]

DEFAULT_MODEL = "normal"


@cache
def get_models() -> dict[str, Model]:
    """Return the MODEL of each module in this package, by model name."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.MODEL.name: module.MODEL for module in modules if hasattr(module, "MODEL")}


def get_noise_keys() -> list[str]:
    """Return the top-level config keys that set the noise level of any model."""
    return sorted({key for model in get_models().values() for key in model.noise_config_keys})


def format_matching_models(predicate: Callable[[Model], object]) -> str:
    """Format the names of the models that satisfy `predicate`, as in "the normal or poisson model"."""
    names = [name for name, model in get_models().items() if predicate(model)]
    return f"the {' or '.join(names)} model"
