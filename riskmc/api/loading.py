"""Loads the `config` argument of the public functions into a `Study`."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from riskmc.config import loader
from riskmc.config.study import Study
from riskmc.errors import add_error_context
from riskmc.user_functions.r.source_cache import share_r_sources

type Config = str | os.PathLike[str] | Mapping[str, Any]
"""The path of a TOML file, or a mapping with the same keys."""


@share_r_sources()
def load_study(config: Config, /, **overrides: object) -> Study:
    """Load a config, with `overrides` for its top-level keys. An override of None is ignored."""
    with loader.open_config(config, overrides) as raw_config:
        return loader.build_study(raw_config)


@share_r_sources()
def load_data_study(config: Config, /, **overrides: object) -> Study:
    """Load a config as `load_study` does, but without any estimator, loss or metric."""
    with loader.open_config(config, overrides) as raw_config:
        return loader.build_data_study(raw_config)


def add_config_path_to_errors(study: Study) -> AbstractContextManager[None]:
    """Prefix any RiskmcError raised in the block with the config's path, if the config is a file."""
    return add_error_context(study.config_path) if study.config_path else nullcontext()
