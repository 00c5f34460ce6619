"""Writes a `StudyDesign` as a config, a data function, and a .json file of the numbers that it reads.

The only text from the user in any of them is the data function's file name, in one TOML string.
"""

import inspect
import json
import os
import re
import textwrap
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from riskmc.errors import RiskmcError
from riskmc.estimators.builtin.location_scale import INDEPENDENT_SE_KEY
from riskmc.io.writing.output_policy import OutputKind, open_output
from riskmc.priors import standalone_sampler
from riskmc.priors.size import CONSTANT_VARIANCE
from riskmc.real_data.study_design import StudyDesign, StudyEstimator
from riskmc.real_data.transforms import LOG, LOGIT

CONFIG_OUTPUT = OutputKind("a saved study", (".toml",))
FUNCTION_OUTPUT = OutputKind("the data function of a saved study")
DESIGN_OUTPUT = OutputKind("the design of a saved study")
COMMENT_WIDTH = 100
SCALE_DESCRIPTIONS = {"sigma": "standard errors", "exposure": "exposures", "trials": "numbers of trials"}

# A file that is read on import is part of the function's digest, so an edit to it invalidates a checkpoint.
DATA_FUNCTION_SOURCE = '''

DESIGN = load_design(Path(__file__).with_suffix(".json"))


def fitted_prior(rng, k):
    """Return the true values of one replicate. riskmc adds the noise."""
    return draw_replicate(DESIGN, k, rng)
'''


def list_study_outputs(path: Path) -> list[tuple[Path, OutputKind]]:
    """Return the config at `path`, its data function and its design, each with its kind."""
    if os.fsencode(path.stem).decode(errors="replace") != path.stem:
        raise RiskmcError(f"the file name of a study must be valid UTF-8; got {path.name!a}.")
    return [
        (path, CONFIG_OUTPUT),
        (path.parent / f"{path.stem}_data.py", FUNCTION_OUTPUT),
        (path.parent / f"{path.stem}_data.json", DESIGN_OUTPUT),
    ]


def _format_value(value: float | str | bool) -> str:
    """Format a TOML value."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return '"' + re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\u{ord(match[0]):04x}", value) + '"'
    return repr(float(value)).removesuffix(".0")


def _list_notes(design: StudyDesign) -> list[str]:
    """Return the paragraphs that say what the study simulates, and how it differs from the data."""
    description = SCALE_DESCRIPTIONS[design.model.scale_name] if design.has_scale else ""
    if design.covariates.size:
        description = f"{description} and covariates" if description else "covariates"
    condition = f", at your {description}" if description else ""
    notes = [
        (
            "A study of data like yours, for `riskmc run`. Each replicate draws new true values from the "
            f"fitted prior{condition}, adds noise, and fits every estimator again. The study assumes that "
            "prior, which favours the estimator of the fit. `riskmc compare` assumes none."
        )
    ]
    if design.scale_name in (LOG.scale_name, LOGIT.scale_name):
        notes.append(f"The true values, losses and widths are on the {design.scale_name} scale.")
    if design.is_prior_substituted:
        notes.append(
            "The estimates imply no prior with a positive variance, so the true values come from a prior "
            "that averages over the variances that your data allow."
        )
    if design.is_prior_fixed:
        notes.append("The saved prior gives the true values. No estimator below receives it.")
    if design.prior.trend.variance_function is not CONSTANT_VARIANCE:
        notes.append(
            "Your standard errors may be computed from the values. Here they are fixed and exact, so the "
            "study omits the effect of that dependence."
        )
    if design.has_random_effects:
        notes.append(
            "Your categories are numeric covariates here. So location_scale does not shrink the effects of "
            "their levels, as it does on your data, and the study overstates its risk with small levels."
        )
    if design.k < design.source_unit_count:
        notes.append(
            f"For speed, the study has {design.k:,} of your {design.source_unit_count:,} units, evenly "
            "spaced in order of size. A larger k repeats them, and makes the prior easier to learn."
        )
    return notes


def _format_estimator(estimator: StudyEstimator, design: StudyDesign) -> list[str]:
    """Return the lines of an [[estimator]] table."""
    roles = []
    if estimator.name == design.fit_estimator_name:
        roles.append("the estimator of your fit")
    if estimator.name == design.auto_estimator_name and estimator.settings.keys() <= {INDEPENDENT_SE_KEY}:
        roles.append("the choice of auto")
    comment = ", and ".join(roles)
    return [
        "",
        f"[[estimator]]  # {comment}" if comment else "[[estimator]]",
        f"name = {_format_value(estimator.name)}",
        *(f"{key} = {_format_value(value)}" for key, value in estimator.settings.items()),
    ]


def _format_config(design: StudyDesign, function_path: Path) -> str:
    """Return the text of the .toml file."""
    paragraphs = [
        textwrap.fill(note, COMMENT_WIDTH, initial_indent="# ", subsequent_indent="# ")
        for note in _list_notes(design)
    ]
    lines = [
        "\n#\n".join(paragraphs),
        "",
        f"model = {_format_value(design.model.name)}",
        f"k = {design.k}",
        *([f"df = {_format_value(design.model.df)}"] if design.model.df else []),
        f"replicates = {design.replicate_count}  # about half a minute on two cores",
        "seed = 1",
        'loss = "squared"',
        'metric = ["coverage", "width"]',
        f"level = {_format_value(design.level)}",
        f"baseline = {_format_value(design.estimators[0].name)}  # the others are compared with it, in pairs",
        "",
        "[[data]]  # It reads the .json file of the same name. Move both with this file.",
        f"name = {_format_value(f'{function_path.name}:fitted_prior')}",
    ]
    for estimator in design.estimators:
        lines += _format_estimator(estimator, design)
    return "\n".join(lines) + "\n"


def _format_design(design: StudyDesign) -> str:
    """Return the .json text that `standalone_sampler.load_design` reads."""
    units = {"centres": design.centres, "multipliers": design.multipliers}
    if design.has_scale:
        units[design.model.scale_name] = design.scale
    if design.covariates.size:
        units["covariates"] = design.covariates
    document = {
        "model": design.model.name,
        "null_weight": design.prior.null_weight,
        "mixture": {name: values.tolist() for name, values in design.prior.components._asdict().items()},
        "units": {name: values.tolist() for name, values in units.items()},
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def write_study(path: Path, design: StudyDesign, input_paths: Collection[Path]) -> None:
    """Write the files of `list_study_outputs`, under the output policy. An invalid path leaves all unchanged.

    Args:
        path: The path of the config, which ends in .toml.
        design: The study.
        input_paths: The files that the fit was computed from.
    """
    outputs = list_study_outputs(path)
    function_path, _ = outputs[1]
    texts = [
        _format_config(design, function_path),
        inspect.getsource(standalone_sampler) + DATA_FUNCTION_SOURCE,
        _format_design(design),
    ]
    with ExitStack() as stack:
        for (output_path, kind), text in zip(outputs, texts, strict=True):
            stack.enter_context(open_output(output_path, kind, input_paths)).write(text.encode())
