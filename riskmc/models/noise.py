"""A sampling model and its inputs (σ, exposures, trials or df), which with θ determine the law of x."""

from dataclasses import dataclass, replace
from functools import cached_property

from riskmc.errors import RiskmcError
from riskmc.models.base import Model
from riskmc.models.theta import ThetaSpec
from riskmc.models.vector import Vector
from riskmc.parameters import ParameterLabels, format_noise_parameters


@dataclass(frozen=True, eq=False)
class Noise:
    """A model with the *scale* of each coordinate: its σ, exposure or number of trials."""

    model: Model
    scale: Vector
    """All ones if the model has no scale, or if a data function (the user's generator) returns the scale."""
    scale_label: str = ""
    """The pattern of `scale` in the config, such as "linear(low=1, high=2)"; empty if it has none."""
    is_scale_from_data_function: bool = False
    """True if a data function returns the scale of each replicate."""
    is_scale_unknown: bool = False
    """True if the scale is unspecified and has no default. `scale` is then a placeholder."""

    @cached_property
    def sigma(self) -> Vector:
        """The σ of each coordinate. An exposure or a trial count n corresponds to σ = 1/√n."""
        if not self.model.has_exposures_or_trials:
            return self.scale
        if self.scale.is_constant:
            return Vector(self.scale.k, rest=self.scale.min**-0.5)
        return Vector.from_array(self.scale.to_array() ** -0.5)

    @property
    def scalar_inputs(self) -> dict[str, float]:
        """The model's inputs that have the same value for all coordinates, by name."""
        inputs: dict[str, float] = {}
        is_fixed = not (self.is_scale_from_data_function or self.is_scale_unknown)
        accepts_scale = self.model.scale_name in self.model.noise_config_keys
        if accepts_scale and self.scale.is_constant and is_fixed:
            inputs[self.model.scale_name] = self.scale.min
        if self.model.df:
            inputs["df"] = self.model.df
        return inputs

    @property
    def parameter_labels(self) -> ParameterLabels:
        """The label of each input, by name. A common σ is omitted, as it has its own result column."""
        labels = {self.model.scale_name: self.scale_label} if self.scale_label else {}
        for name, value in self.scalar_inputs.items():
            if name != "sigma":
                labels.setdefault(name, f"{value:.15g}")
        return labels

    @property
    def label(self) -> str:
        """The text of the result column `sigmas`, such as "trials=20"."""
        return format_noise_parameters(self.parameter_labels)

    def resolve_for_theta(self, theta_spec: ThetaSpec) -> Noise:
        """Return the noise of `theta_spec`. A scale that its data function returns replaces this one."""
        function = theta_spec.function
        if function and theta_spec.data_function_scale:
            model = function.model if function.model.has_exposures_or_trials else self.model
            return Noise(model, Vector(function.k, rest=1), is_scale_from_data_function=True)
        if function is None or function.layout.is_flat:
            return self
        if not self.scale.is_constant:
            key = self.model.scale_name
            raise RiskmcError(
                f'{key} lists k values, but data function "{function.label}" returns a theta of shape '
                f"{function.layout.get_shape(function.k)}. Return {key} from the function, in that shape."
            )
        return replace(self, scale=Vector(function.k, rest=self.scale.min))

    def with_first_replicate_scale(self, theta_spec: ThetaSpec) -> Noise:
        """Return the noise with the scale of the first replicate, if a data function returns the scale."""
        if not theta_spec.data_function_scale:
            return self
        concatenated_replicate_scales = theta_spec.data_function_scale.to_array()
        return Noise(self.model, Vector.from_array(concatenated_replicate_scales[: self.scale.k]))
